"""The functions that are not one instruction, written as formulas on tracers."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from ...scalars import Value
from ...view import Array, DType, View
from . import float_recipes, rescaling
from .rounding import Rounding
from .tracer import RECIPES, Tracer, recipe, require

RECIPES.update(
    positive=lambda x: x,
    negative=lambda x: 0 - x,
    square=lambda x: x * x,
    fabs=np.absolute,
    absolute=lambda x: np.maximum(x, 0 - x) if x.dtype.kind == "i" else x,
    sign=lambda x: np.where(
        x > 0, 1, np.where(x < 0, ~x.dtype.type(0) if x.dtype.kind != "f" else -1, x + 0)
    ),
    invert=lambda x: x ^ ~x.dtype.type(0),
    logical_not=lambda x: ~x.astype(bool),
    logical_and=lambda x, y: x.astype(bool) & y.astype(bool),
    logical_or=lambda x, y: x.astype(bool) | y.astype(bool),
    logical_xor=lambda x, y: x.astype(bool) ^ y.astype(bool),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == np.inf,
    isfinite=lambda x: abs(x) < np.inf,
    fmax=lambda x, y: np.where((x >= y) | (y != y), x, y),
    fmin=lambda x, y: np.where((x <= y) | (y != y), x, y),
    requantize=rescaling.requantize,
    convert=lambda x, dtype: x.astype(dtype),
)


def _shift(op: str, x: Tracer, count: Value, beyond: Callable[[], Value]) -> Value:
    """LLVM leaves a count outside the width undefined, where NumPy shifts everything out."""
    inside = (count >= 0) & (count < 8 * x.dtype.itemsize)
    if not isinstance(inside, Tracer) and inside.all():
        return x.apply(op, count) if count.any() else x
    return np.where(inside, x.apply(op, np.where(inside, count, 0)), beyond())


@recipe
def left_shift(x: Tracer, count: Value) -> Value:
    return _shift("left_shift", x, count, lambda: 0)


@recipe
def right_shift(x: Tracer, count: Value) -> Value:
    return _shift(
        "right_shift", x, count, lambda: x >> 8 * x.dtype.itemsize - 1 if x.dtype.kind == "i" else 0
    )


def _quotient(x: Tracer, y: Value) -> Value:
    """Rounded towards zero. As in NumPy, dividing by 0 gives 0 and the one overflow wraps."""
    require(x.dtype.kind in "iu")
    if isinstance(y, np.integer) and y > 0:
        return x.apply("quotient", y)
    safe = np.where((y == 0) | (y == -1), 1, y)
    result = x.trace.try_own("quotient", x, safe)
    if result is NotImplemented and np.can_cast(x.dtype, np.int32):
        # CPUs divide only vectors of floats. In float64, that is exact.
        real = x.astype(np.float64) / safe.astype(np.float64)
        result = real.apply("cast", dtype=np.int32).astype(x.dtype)
    elif result is NotImplemented:
        result = x.apply("quotient", safe)
    return np.where(y == 0, 0, np.where(y == -1, 0 - x, result))


@recipe
def fmod(x: Tracer, y: Value) -> Value:
    return np.where(y == 0, 0, x - _quotient(x, y) * y)


@recipe
def floor_divide(x: Tracer, y: Value) -> Value:
    rest = fmod(x, y)
    return _quotient(x, y) - ((rest != 0) & ((rest < 0) != (y < 0))).astype(x.dtype)


@recipe
def remainder(x: Tracer, y: Value) -> Value:
    if x.dtype.kind == "f":
        return float_recipes.remainder(x, y)
    return np.where(y == 0, 0, x - floor_divide(x, y) * y)


@recipe
def power(x: Tracer, y: Value) -> Value:
    """Integers are squared once for each bit of the exponent, which is not negative."""
    if x.dtype.kind == "f":
        return float_recipes.power(x, y)
    result: Value = x.trace.lift(1, x.dtype)
    square = x
    for bit in range(int(np.iinfo(x.dtype).max if isinstance(y, Tracer) else y.max()).bit_length()):
        result, square = np.where(y & (1 << bit) != 0, result * square, result), square * square
    return result


@recipe
def saturate(x: Value, dtype: DType) -> Value:
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if (last := x.trace.instructions[x.position]).op == "trunc":  # the conversion does that by itself
        x = Tracer(x.trace, last.args[0], x.dtype)
    number: Value = np.where(x == x, x, 0)
    if dtype.itemsize < 4:
        return np.clip(number, low, high).apply("cast", dtype=np.int32).astype(dtype)
    below_limit = np.nextafter(x.dtype.type(high + 1), x.dtype.type(0))
    whole = np.clip(number, float(low), below_limit).apply("cast", dtype=dtype)
    return np.where(x > below_limit, dtype.type(high), whole)


@recipe
def multiply_high(x: Value, y: Value) -> Value:
    return x.apply("multiply_high", y, detail=Rounding()) if isinstance(x, Tracer) else NotImplemented


@recipe
def lookup(table: Array, index: Value) -> Value:
    require(index.dtype.kind in "iu")

    def find(op: str, entries: Array, key: Tracer, dtype: DTypeLike) -> Tracer:
        start = View.of(entries, dtype)[0].broadcast_to(index.trace.shape)
        return key.apply(op, dtype=dtype, detail=start)

    if index.dtype != np.uint8 or table.size < 256:
        index = np.clip(index.astype(np.int32) if index.dtype.itemsize < 4 else index, 0, table.size - 1)
    if table.size <= 256 and table.dtype in (np.int8, np.uint8):
        # After the table comes its form for byte shuffles: see X86.lookup_byte.
        rows = np.resize(table, (2, 8, 16))
        changes = np.concatenate([rows[:, :1], rows[:, 1:] ^ rows[:, :-1]], 1).transpose(1, 0, 2)
        return find("lookup_byte", np.append(rows, changes), index.astype(np.uint8), table.dtype)
    wide = np.int32 if table.itemsize < 4 and table.dtype.kind != "f" else table.dtype
    return find("lookup", table, index.astype(np.int32), wide).astype(table.dtype)
