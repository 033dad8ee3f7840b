"""A view as a kernel sees it, with no addresses; and where the lanes of a vector lie in memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ...view import DType, Shape

Shifts: TypeAlias = "tuple[tuple[Access, int], ...]"


class Access(NamedTuple):
    slot: int  # which of the kernel's pointers
    dtype: DType
    offset: int
    strides: Shape
    shifts: Shifts = ()  # by indices that change from cell to cell
    moved: Shifts = ()  # by indices that hold for the whole nest
    weights: bool = False  # constants that may be laid out anew, to suit the schedule
    tile_strides: Shape = ()  # once they are: from tile to tile, while `strides` hold within a tile

    def parts(self) -> Iterator[Access]:
        yield self
        for indices, _ in self.shifts + self.moved:
            yield from indices.parts()

    def at(self, cell: Shape) -> int:
        """The offset of a cell near to where the loops stand."""
        return self.offset + sum([index * stride for index, stride in zip(cell, self.strides, strict=False)])

    def varies(self, axis: int) -> bool:
        return any(part.strides[axis] for part in self.parts())

    def is_gathered(self, block: Shape) -> bool:
        """Whether the lanes of a vector have run-time indices of their own."""
        axes = [axis for axis, lanes in enumerate(block) if lanes > 1]
        return any(indices.varies(axis) for indices, _ in self.shifts for axis in axes)


@functools.lru_cache(maxsize=4096)
def lane_offsets(block: Shape, strides: Shape) -> tuple[int, ...]:
    """A vector holds a small block of the nest's cells, in order. Each one's distance from the first."""
    offsets = [0]
    for lanes, stride in zip(block, strides, strict=True):
        offsets = [offset + lane * stride for offset in offsets for lane in range(lanes)]
    return tuple(offsets)


@functools.lru_cache(maxsize=4096)
def runs(offsets: tuple[int, ...], itemsize: int, storing: bool) -> list[range]:
    """The contiguous stretches that cover the offsets. A load may pass over a few unwanted elements."""
    widest_step = itemsize if storing else 4 * itemsize
    ordered = sorted(set(offsets))
    gaps = [(a, b) for a, b in itertools.pairwise(ordered) if b - a > widest_step or (b - a) % itemsize]
    edges = [ordered[0], *itertools.chain.from_iterable(gaps), ordered[-1]]
    return [
        range(first, last + itemsize, itemsize) for first, last in zip(edges[::2], edges[1::2], strict=True)
    ]


def whole_vector(offsets: tuple[int, ...], itemsize: int) -> tuple[int, ...] | None:
    """A run of lanes, continued to a power of two. Packed weights can be read past their end for that."""
    whole = tuple(range(0, itemsize << (len(offsets) - 1).bit_length(), itemsize))
    return whole if whole[: len(offsets)] == offsets else None


def starts(size: int, step: int) -> list[int]:
    """Where pieces of `step` cells begin. The last overlaps its neighbour, so there is never a remainder."""
    return [min(start, size - step) for start in range(0, size, step)]
