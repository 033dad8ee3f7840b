"""The functions that a map's formula may call besides NumPy's. A compiler has its own form of each.

Formulas run on arrays or on tracers, by NumPy's typing rules. Tracers know Python's operators, `astype`,
`np.where`, `np.clip` and the everyday ufuncs (arithmetic, comparisons, bits, rounding, sqrt) on booleans,
integers, float32 and float64; and on float32 also exp, log, tanh, sin, cos, arctan2, power and remainder.
A formula that needs more still works, as a Python step.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .view import Array

Value: TypeAlias = Any
"""An array, a scalar or a tracer."""

Arguments = ParamSpec("Arguments")
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def _primitive(definition: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Let a tracer among the arguments supply its own method of the same name."""

    @functools.wraps(definition)
    def dispatch(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        for argument in args:
            if own := getattr(argument, "__scalar_primitive__", None):
                return own(definition, *args, **kwargs)
        return definition(*args, **kwargs)

    return dispatch


@_primitive
def requantize(
    x: Value,
    multiplier: Value,
    shift: Value,
    zero_point: int = 0,
    low: int = INT32_MIN,
    high: int = INT32_MAX,
) -> Value:
    """Scale int32 values by `multiplier * 2**(shift - 31)`, add `zero_point` and clamp; gives int32.

    It rounds twice, as TFLite Micro does: the product's high half with ties up, then the right shift with
    ties away from zero. The multiplier is not INT32_MIN, and -31 <= shift <= 31.
    """
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0).astype(np.int64)
    x = x.astype(np.int32)
    if not isinstance(left, np.ndarray | np.generic) or left.any():
        x = x << left.astype(np.int32)
    product = (x.astype(np.int64) * multiplier + (1 << 30)) >> 31
    rounded = (product + ((1 << right) >> 1) - ((product < 0) & (right > 0))) >> right
    return np.clip(rounded + zero_point, low, high).astype(np.int32)


@_primitive
def multiply_high(x: Value, y: Value) -> Value:
    """The high half of the product of two int32 values, rounded down."""
    return ((x.astype(np.int64) * y) >> 32).astype(np.int32)


@_primitive
def lookup(table: Array, index: Value) -> Value:
    """`table[index]` for a constant 1-D table, with the index clamped into it."""
    return table.take(index, mode="clip")


@_primitive
def convert(x: Value, dtype: DTypeLike) -> Value:
    """`astype`, except that floats become integers in a defined way: they saturate, and NaN gives 0."""
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    limits: np.iinfo[Any] = np.iinfo(np.dtype(dtype).name)
    if x.dtype == np.float16:
        x = x.astype(np.float32)
    # Both bounds are powers of two, which every float type holds exactly.
    over, inside = x >= float(limits.max + 1), (x >= float(limits.min)) & (x < float(limits.max + 1))
    outside = np.where(x < 0, limits.dtype.type(limits.min), limits.dtype.type(0))
    whole = np.where(inside, x, 0).astype(dtype)
    return np.where(over, limits.dtype.type(limits.max), np.where(inside, whole, outside))


def round_away(x: Value) -> Value:
    """Round floats to the nearest whole number with ties away from zero, as C's `round` does."""
    just_under_half = np.nextafter(x.dtype.type(0.5), x.dtype.type(0))
    return np.trunc(x + np.copysign(just_under_half, x))
