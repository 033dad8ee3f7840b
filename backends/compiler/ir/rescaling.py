"""The recipes for `requantize`. All give the same bits, and each suits some instruction sets."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...scalars import INT32_MAX, INT32_MIN, Value
from ...view import Array
from ..targets import InstructionSet
from .rounding import ROUNDING_DOUBLING, Rounding
from .tracer import Recipes, Tracer

GRID = 2.0**-22  # float32 holds every multiple of this below 4
LARGEST_SUM = 2**23  # larger ones must be clamped, as their product with a factor's low part can pass 2
LARGEST_SHIFT = 15  # with a larger one, that low part has too many bits for a float32


def host_recipes(isa: InstructionSet) -> Recipes:
    """The recipes that suit an instruction set. Where they decline, `requantize` below serves."""
    if isa.has_rounding_multiply:
        return {"requantize": partial(requantize_in_two_steps, rounding_doubling, True)}
    return {"requantize": _requantize_in_floats} if isa.has_directed_rounding else {}


def rounding_doubling(x: Value, multiplier: Array) -> Value:
    return x.apply("multiply_high", multiplier.astype(np.int32), detail=ROUNDING_DOUBLING)


def requantize(
    x: Value,
    multiplier: Value,
    shift: Value,
    zero_point: int = 0,
    low: int = INT32_MIN,
    high: int = INT32_MAX,
) -> Value:
    """Both roundings as one 64-bit multiply-add, of which only the high half is needed."""
    if isinstance(multiplier, Tracer) and isinstance(shift, Tracer):
        return _requantize_by_run_time_factor(x.astype(np.int32), multiplier, shift, zero_point, low, high)
    if isinstance(multiplier, Tracer) or isinstance(shift, Tracer) or np.min(multiplier) < 0:
        return NotImplemented
    multiplier, right = np.asarray(multiplier, np.int32), -np.asarray(shift, np.int32)
    right = np.where(multiplier == 0, 2, right)
    x = x.astype(np.int32)
    # Negative ties round away from zero. That can be skipped when the clamp removes every negative value.
    ties_down = low < zero_point
    if (right == 1).all():
        rounded = x.apply("multiply_high", multiplier, detail=Rounding(3, ties_down))
        return np.clip(rounded + zero_point, low, high)
    if right.min() < 2:  # the offset below needs two bits to spare
        product = (x << np.maximum(-right, 0)).apply("multiply_high", multiplier, detail=ROUNDING_DOUBLING)
        right = np.maximum(right, 0)
        if right.any():
            mask = ((1 << right.astype(np.int64)) - 1).astype(np.int32)
            product = (product >> right) + ((product & mask) > (mask >> 1) - (product >> 31))
        return np.clip(product + zero_point, low, high)
    half = x.apply("multiply_high", multiplier, detail=Rounding(1, ties_down))
    offset = (1 << (right.astype(np.int64) - 2)) + (zero_point << (right.astype(np.int64) - 1))
    if np.abs(offset).max() < 2**30:
        return np.clip((half + np.asarray(offset, np.int32)) >> np.asarray(right - 1), low, high)
    return np.clip(((half + np.asarray(1 << (right - 2))) >> np.asarray(right - 1)) + zero_point, low, high)


def _requantize_by_run_time_factor(
    x: Value, multiplier: Value, shift: Value, zero_point: int, low: int, high: int
) -> Value:
    """The counts are known to be under 32, so the shifts need none of their usual guards."""
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    x = multiplier.trace.lift(x, np.int32).apply("left_shift", left)
    product = x.apply("multiply_high", multiplier, detail=ROUNDING_DOUBLING)
    mask = ~x.trace.lift(-1, np.int32).apply("left_shift", right)
    rounded = product.apply("right_shift", right) + ((product & mask) > (mask >> 1) - (product >> 31))
    return np.clip(rounded + zero_point, low, high)


def requantize_in_two_steps(
    doubled_high_half: Callable[[Value, Array], Value],
    has_rounding_shift: bool,
    x: Value,
    multiplier: Value,
    shift: Value,
    zero_point: int = 0,
    low: int = INT32_MIN,
    high: int = INT32_MAX,
) -> Value:
    """TFLite's own two roundings, for a target where `(x * multiplier + 2**30) >> 31` is cheap by itself."""
    if isinstance(multiplier, Tracer) or isinstance(shift, Tracer):
        return NotImplemented
    multiplier, shift = np.asarray(multiplier, np.int64), np.asarray(shift, np.int32)
    if ((multiplier != 0) & (multiplier < 2**30)).any():
        return NotImplemented
    # A multiplier of 0 becomes a shift that leaves nothing.
    multiplier, shift = np.where(multiplier, multiplier, 2**30), np.where(multiplier, shift, -32)
    product = doubled_high_half(x.astype(np.int32) << np.maximum(shift, 0), multiplier)
    right = np.maximum(-shift, 0)
    if not right.any():
        return np.clip(product + zero_point, low, high)
    if low < zero_point:  # negative ties round away from zero, unless the clamp hides them
        product = product + (product >> 31 if right.all() else (product >> 31) & -np.sign(right))
    if has_rounding_shift and right.all():
        rounded = product.apply("rounding_shift", np.asarray(-right)) + zero_point
    elif right.min() > 1:
        rounded = ((product >> np.asarray(right - 1)) + (1 + 2 * zero_point)) >> 1
    else:
        ahead = product >> np.asarray(np.maximum(right - 1, 0))
        rounded = (ahead >> np.sign(right)) + (ahead & np.sign(right)) + zero_point
    return np.clip(rounded, low, high)


def _requantize_in_floats(
    x: Value,
    multiplier: Value,
    shift: Value,
    zero_point: int = 0,
    low: int = INT32_MIN,
    high: int = INT32_MAX,
) -> Value:
    """The same bits as the integer form, in half the instructions.

    Its two roundings amount to `floor(x * factor + offset)`. The factor has 31 bits, so it is split into a
    high part on a grid and a small low part. Rounding down then carries no sum past a point of that grid,
    and so past no whole number.
    """
    if isinstance(multiplier, Tracer) or isinstance(shift, Tracer) or np.min(multiplier) < 0:
        return NotImplemented
    right = np.where(multiplier == 0, 0, np.maximum(-shift, 0))
    factor = np.ldexp(multiplier, -31 - right, dtype=np.float64)
    largest_result = max(high - zero_point, zero_point - low)
    if right.max() > LARGEST_SHIFT or np.any((factor > 0) & (factor * LARGEST_SUM < largest_result + 1)):
        return NotImplemented
    x = x.astype(np.int32) << np.maximum(shift, 0)
    coarse, half_step = np.floor(factor / GRID) * GRID, np.where(right > 0, np.ldexp(0.5, -right), 0)
    offset = np.asarray(0.5 + half_step, np.float32)
    if low < zero_point:  # negative ties round away from zero, unless the clamp hides them
        offset = np.where(x < 0, np.asarray(0.5 - half_step, np.float32), offset)
    real = x.astype(np.float32)
    small_terms = real.apply("fma_down", np.asarray(factor - coarse), offset)
    rounded = real.apply("fma_down", np.asarray(coarse), small_terms).apply("floor_cast", dtype=np.int32)
    # Added last, the zero point merges with any offset that the next layer adds.
    return np.clip(rounded, low - zero_point, high - zero_point) + zero_point
