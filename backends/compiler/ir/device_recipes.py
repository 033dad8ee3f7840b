"""Recipes that replace the host's on a microcontroller, which has no libm, and may have no FPU."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...scalars import Value, multiply_high
from ...view import Array, DType, View
from ..targets.microcontroller import Core
from .rescaling import requantize_in_two_steps, rounding_doubling
from .tracer import Tracer, UntraceableError


def device_recipes(core: Core) -> dict[str, Callable[..., Value]]:
    """One that gives NotImplemented leaves the case to the usual recipe or instruction."""
    return {
        "requantize": partial(
            requantize_in_two_steps, partial(_doubled_high_half, core), core.vector_bytes > 0
        ),
        "multiply_high": lambda x, y: NotImplemented if core.has_long_multiply else _high_half(x, y),
        "lookup": _lookup,
        "quotient": lambda x, y: x.apply("quotient", y),
        "sqrt": lambda x: NotImplemented if core.float_registers and x.dtype == np.float32 else _sqrt(x),
        "maximum": lambda x, y: NotImplemented if core.float_registers else _rectified(x, y),
        "saturate": _saturate,
        "trunc": _trunc,
        "rint": _rint,
        "floor": lambda x: np.where((whole := _trunc(x)) > x, whole - 1, whole),
        "ceil": lambda x: np.where((whole := _trunc(x)) < x, whole + 1, whole),
    }


def _doubled_high_half(core: Core, x: Value, multiplier: Array) -> Value:
    """`(x * multiplier + 2**30) >> 31`, which is x plus the rounded high half of `x * excess`."""
    if core.vector_bytes:
        return rounding_doubling(x, multiplier)
    excess = np.asarray(2 * multiplier - 2**32, np.int32)
    if not (multiplier > 2**30).any():
        return (x >> 1) + (x & 1)
    if core.has_pair_dot:
        return x.apply("multiply_add_high", excess, x)
    if core.has_long_multiply:
        return x + multiply_high(x, excess) - ((x * excess) >> 31)
    return x + _high_half(x, excess, rounded=True)


def _high_half(x: Value, y: Value, rounded: bool = False) -> Value:
    """Of a 64-bit product, from four of 16 bits by 16. Only a negative y leaves room for rounding."""
    x_high, x_low, high, low = x >> 16, x & 0xFFFF, y >> 16, y & 0xFFFF
    first = x_high * low + ((x_low * low).view(np.uint32) >> 16).view(np.int32)
    second = x_low * high + (first & 0xFFFF)
    return x_high * high + (first >> 16) + (((second >> 15) + 1) >> 1 if rounded else second >> 16)


def _lookup(table: Array, index: Value) -> Value:
    if index.dtype.kind not in "iu":
        raise UntraceableError(index.dtype)
    if index.dtype != np.uint8 or table.size < 256:
        index = np.clip(index.astype(np.int32) if index.dtype.itemsize < 4 else index, 0, table.size - 1)
    entries = View.of(table, narrowest_type(table))
    start = entries[0].broadcast_to(index.trace.shape)
    return index.astype(np.int32).apply("lookup", dtype=entries.dtype, detail=start).astype(table.dtype)


def narrowest_type(values: Array, signed_first: bool = False) -> np.dtype[np.generic]:
    """The smallest type that holds some integers. Other values keep theirs."""
    if values.dtype.kind in "iu":
        low, high = int(values.min()), int(values.max())
        for code in "bBhHi" if signed_first else "BbHhi":
            if np.iinfo(code).min <= low and high <= np.iinfo(code).max:
                return np.dtype(code) if np.dtype(code).itemsize < values.itemsize else values.dtype
    return values.dtype


def _rectified(x: Tracer, y: Tracer) -> Value:
    """Without an FPU, comparing floats is a call. The bits tell as well whether one is below zero."""
    if x.dtype != np.float32 or y.trace.instructions[y.position] != ("constant", x.dtype, (), bytes(4)):
        return NotImplemented
    bits = x.view(np.int32)
    return np.where(bits <= np.float32(-np.inf).view(np.int32), 0, bits).view(np.float32)


def _has_fraction(x: Value) -> Value:
    return abs(x) < 2.0 ** np.finfo(x.dtype).nmant


def _saturate(x: Value, dtype: DType) -> Value:
    """An FPU's conversion to int32 saturates by itself."""
    if not np.can_cast(dtype, np.int32):
        return NotImplemented
    return np.clip(
        x.apply("saturating_cast", dtype=np.int32), np.iinfo(dtype).min, np.iinfo(dtype).max
    ).astype(dtype)


def _trunc(x: Value) -> Value:
    whole = x.apply("saturating_cast", dtype=f"i{x.dtype.itemsize}").apply("cast", dtype=x.dtype)
    return np.where(_has_fraction(x), np.copysign(whole, x), x)


def _rint(x: Value) -> Value:
    magic = 2.0 ** np.finfo(x.dtype).nmant  # adding it leaves no bits for a fraction
    return np.where(_has_fraction(x), np.copysign(abs(x) + magic - magic, x), x)


def _sqrt(x: Value) -> Value:
    """Newton's method, from the guess that halving the exponent gives, and then IEEE's exact rounding."""
    info, integer = np.finfo(x.dtype), f"i{x.dtype.itemsize}"
    subnormal, one = x < info.tiny, 1 << info.nmant
    scaled: Value = np.where(subnormal, x * 2.0**64, x)
    root = ((scaled.view(integer) >> 1) + (x.dtype.type(1).view(integer) >> 1)).view(x.dtype)
    for _ in range(3 if x.dtype == np.float32 else 4):
        root = (root + scaled / root) * 0.5
    # The root is within a last bit, so its square's error is small enough for wrapping integers to give it.
    square, bits = scaled.view(integer), root.view(integer)
    mantissa, shift = bits & one - 1 | one, (square >> info.nmant) - 2 * (bits >> info.nmant)
    error = ((square & one - 1 | one) << shift + info.maxexp - 1 + info.nmant) - mantissa * mantissa
    root = (bits + (error > mantissa) - (error <= -(mantissa >> (mantissa == one)))).view(x.dtype)
    root = np.where(subnormal, root * 2.0**-32, root)
    return np.where((x > 0) & (x < np.inf), root, np.where(x < 0, np.nan, x))
