"""How large the integers of a contraction can get, which decides the arithmetic that is exact for it."""

import math

import numpy as np

from .steps import Contract
from .view import View


def value_range(view: View) -> tuple[int, int]:
    if view.is_constant:
        values = view.compact().array()
        return int(values.min()), int(values.max())
    return int(np.iinfo(view.dtype).min), int(np.iinfo(view.dtype).max)


def largest_sum(step: Contract) -> int:
    """A bound on the magnitude of every partial sum."""
    (out,), (a, b) = step.outputs, step.inputs
    largest_a, largest_b = (max(map(abs, value_range(view))) for view in (a, b))
    bound = largest_a * largest_b * math.prod(b.shape[out.ndim :])
    if bound <= 2**24 or not b.is_constant or b.dtype.itemsize > 2:
        return bound
    weights = b.compact().array()
    totals = np.abs(weights, dtype=np.int32).sum(tuple(range(out.ndim, b.ndim)), np.int64)
    repeats = math.prod(b.shape[out.ndim :]) // math.prod(weights.shape[out.ndim :])
    return largest_a * int(totals.max()) * repeats
