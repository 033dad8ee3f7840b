"""How two views of one buffer relate: whether they overlap, and how one lies within the other."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...steps import Step
from ...view import STAY, Array, Buffer, Move, View
from ..ir.nest import Nest


class _Embedding(NamedTuple):
    """How one view's axes walk through another that contains it."""

    shape: list[int]  # the inner view's axes, split where they run on from one outer axis to the next
    splits: list[Move]  # those in terms of the inner view
    moves: list[Move]  # and in terms of the outer one
    origin: list[int]


def _embed(inner: View, outer: View) -> _Embedding | None:
    if inner.shifts or outer.shifts or inner.dtype != outer.dtype:
        return None
    axes = sorted(range(outer.ndim), key=lambda axis: -outer.strides[axis])
    reach = 0
    for axis in reversed(axes):  # the outer view must visit no element twice
        if outer.strides[axis] <= reach:
            return None
        reach += outer.strides[axis] * (outer.shape[axis] - 1)
    found, rest = _Embedding([], [], [], [0] * outer.ndim), inner.offset - outer.offset
    for axis in axes:
        found.origin[axis], rest = divmod(rest, outer.strides[axis])
    low, high = found.origin.copy(), found.origin.copy()
    for old in reversed(range(inner.ndim)):
        size, stride, taken = inner.shape[old], inner.strides[old], 1
        while size > 1:
            part, move = size, STAY
            if stride:
                axis = next((axis for axis in axes if outer.strides[axis] <= abs(stride)), -1)
                if axis < 0 or stride % outer.strides[axis]:
                    return None
                step = stride // outer.strides[axis]
                part, move = min(size, -(-outer.shape[axis] // abs(step))), (axis, step)
                if part < 2 or size % part:
                    return None
                (high if step > 0 else low)[axis] += (part - 1) * step
            found.shape.insert(0, part)
            found.splits.insert(0, (old, taken))
            found.moves.insert(0, move)
            size, stride, taken = size // part, stride * part, taken * part
    inside = min(low, default=0) >= 0 and all(at < size for at, size in zip(high, outer.shape, strict=True))
    return found if inside and not rest else None


def onto_producer_loops(producer: Nest, inner: View, consumer: Nest, outer: View) -> tuple[Nest, Nest] | None:
    """Both nests over the producer's loops, with the consumer's `outer` view moved onto its `inner` one."""
    found = _embed(inner, outer)
    if found is None:
        return None
    output_rank = sum(axis < producer.output_rank for axis, _ in found.splits)
    if tuple(found.shape) != producer.shape:
        producer = producer.remap(found.shape, found.splits, (), output_rank)
    return producer, consumer.remap(found.shape, found.moves, found.origin, output_rank)


def buffer_users(steps: Sequence[Step]) -> defaultdict[Buffer, set[int]]:
    """The positions of the steps that read or write each buffer."""
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for position, step in enumerate(steps):
        for view in step.views():
            users[view.buffer].add(position)
    return users


def overlap(one: View, other: View) -> bool:
    if one.buffer is not other.buffer:
        return False
    (low, high), (start, end) = one.extent(), other.extent()
    if high <= start or end <= low or one.shifts or other.shifts:
        return low < end and start < high
    anchor = np.zeros(1, np.uint8)

    def addresses(view: View) -> Array:  # never read
        first = np.lib.stride_tricks.as_strided(anchor, (2,), (view.offset,))[1:]
        return np.lib.stride_tricks.as_strided(first, (*view.shape, view.dtype.itemsize), (*view.strides, 1))

    return bool(np.may_share_memory(addresses(one), addresses(other), max_work=64))  # type: ignore[arg-type]
