"""A depthwise layer's weights for a dot instruction, whose every lane takes one channel from several rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...view import Array
from .operands import LANE_BYTES


class RowGroups(NamedTuple):
    weights: Array  # [group, ..., element of a lane], as int8 or int16
    rows: Sequence[int]  # of a group, in the order of a lane's elements; the last fills the rest of them
    step: int  # the rows from one group to the next


def as_bytes(weights: Array) -> RowGroups | None:
    """The weights' last axis is the row. Gives None if they are too large.

    Weights that had a zero point can pass the range of int8, but mostly only a few do. If those lie in one
    row, it goes last, and the spare byte that repeats it takes their excess.
    """
    clipped = np.clip(weights.astype(np.int32), -128, 127)
    excess, rows = weights - clipped, range(weights.shape[-1])
    large = [row for row in rows if excess[..., row].any()]
    if not large:
        return in_groups(weights.astype(np.int8))
    if len(large) > 1 or len(rows) >= LANE_BYTES or np.abs(excess).max() > 127:
        return None
    order = [row for row in rows if row not in large] + large
    split = np.concatenate([clipped[..., order], excess[..., large]], -1)
    return in_groups(split.astype(np.int8))._replace(rows=order)


def in_groups(weights: Array) -> RowGroups:
    """The fewest equal groups that end with the last row. Where they overlap, the later one has zeros."""
    rows, most = weights.shape[-1], LANE_BYTES // weights.itemsize
    count, size, step = next(
        (count, size, step)
        for count in range(math.ceil(rows / most), rows + 1)
        for size in range(1, most + 1)
        for step in range(1, size + 1)
        if (count - 1) * step + size == rows
    )
    grouped = np.zeros((count, *weights.shape[:-1], most), weights.dtype)
    for number, start in enumerate(range(0, count * step, step)):
        repeated = size - step if number else 0
        grouped[number, ..., repeated:size] = weights[..., start + repeated : start + size]
    return RowGroups(grouped, range(size), step)
