"""Adding long columns of floats in two rounds, as in a global pooling.

A single running sum would lose more of each term as it grew, and each addition would wait for the last.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...program import Program
from ...steps import Reduce, Step
from ...view import coalesce

FEWEST_TERMS = 256
MOST_PARTS = 64


def split_long_sums(steps: Sequence[Step]) -> list[Step]:
    return [new for step in steps for new in (_in_two_rounds(step) if isinstance(step, Reduce) else [step])]


def _in_two_rounds(step: Reduce) -> list[Step]:
    (out,), (x,) = step.outputs, step.inputs
    terms = math.prod(x.shape[out.ndim :])
    if step.ufunc is not np.add or out.dtype != np.float32 or terms < FEWEST_TERMS:
        return [step]
    (x,), rank = coalesce([x], out.ndim)
    most = min(math.isqrt(terms), MOST_PARTS)
    parts = next(count for count in range(most, 0, -1) if x.shape[-1] % count == 0)
    if parts == 1 or x.strides[-1] == x.dtype.itemsize:  # along a row, each lane has its own sum already
        return [step]
    program = Program(step.origins[0])
    by_part = x.reshape(*x.shape[:-1], -1, parts).move_axis(-1, max(rank - 1, 0))
    sums = program.reduce(np.add, by_part, range(rank + 1, by_part.ndim), out.dtype)
    by_output = sums.move_axis(max(rank - 1, 0), -1).reshape(*out.shape, parts)
    return [*program.steps, Reduce(outputs=(out,), inputs=(by_output,), ufunc=np.add, origins=step.origins)]
