"""Recipes that replace the usual ones on a host whose instruction set allows better."""

import numpy as np

from ...scalars import INT32_MAX, INT32_MIN, Value
from ..targets import InstructionSet
from .tracer import Recipes, Tracer

GRID = 2.0**-22  # float32 holds every multiple of this below 4
LARGEST_SUM = 2**23  # that is not clamped; it keeps the product with the factor's low part below 2
LARGEST_SHIFT = 15  # with which that low part still fits a float32


def host_recipes(isa: InstructionSet) -> Recipes:
    return {"requantize": _requantize_in_floats} if isa.has_directed_rounding else {}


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
    factor, steps = (
        np.ldexp(multiplier, -31 - right, dtype=np.float64),
        max(high - zero_point, zero_point - low),
    )
    if right.max() > LARGEST_SHIFT or np.any((factor > 0) & (factor * LARGEST_SUM < steps + 1)):
        return NotImplemented
    x = x.astype(np.int32) << np.maximum(shift, 0)
    coarse, half_step = np.floor(factor / GRID) * GRID, np.where(right > 0, np.ldexp(0.5, -right), 0)
    offset = np.asarray(0.5 + half_step, np.float32)
    if low < zero_point:  # negative ties round away from zero, unless the clamp hides them
        offset = np.where(x < 0, np.asarray(0.5 - half_step, np.float32), offset)
    real = x.astype(np.float32)
    total = real.apply(
        "fma_down", np.asarray(coarse), real.apply("fma_down", np.asarray(factor - coarse), offset)
    )
    # Added last, the zero point merges with any offset that the next layer adds.
    return (
        np.clip(total.apply("floor_cast", dtype=np.int32), low - zero_point, high - zero_point) + zero_point
    )
