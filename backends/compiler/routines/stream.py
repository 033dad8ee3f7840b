"""A nest's weights and their channels' parameters, laid out in the order in which its routine reads them.

One pointer then serves them all, and only ever steps forward within a tile.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...planner import align
from ...view import Array, View


@dataclass
class Loop:
    """An open loop whose every turn reads further items."""

    axis: int
    count: int
    step: int
    start: int  # of its first turn's items
    alignment: int = 1  # that any of them needs
    stride: int = 0  # in the stream, once it has been closed


class _Items(NamedTuple):
    source: View
    offsets: Sequence[int | None]  # in the source's buffer, for the loops' first turn; None stands for a zero
    loops: Sequence[Loop]
    position: int
    nibbles: bool


class Stream:
    def __init__(self) -> None:
        self.position = self.nbytes = 0  # positions are those of the open loops' first turns
        self._loops: list[Loop] = []
        self._items: list[_Items] = []

    def add(self, source: View, offsets: Sequence[int | None], alignment: int, nibbles: bool = False) -> int:
        """Append some elements side by side, and give their position."""
        for loop in self._loops:
            loop.alignment = max(loop.alignment, alignment)
        position = align(self.position, alignment)
        self._items.append(_Items(source, offsets, tuple(self._loops), position, nibbles))
        self._reach(position + (-(-len(offsets) // 2) if nibbles else len(offsets) * source.dtype.itemsize))
        return position

    def open(self, axis: int, count: int, step: int) -> None:
        self._loops.append(Loop(axis, count, step, self.position))

    def close(self) -> int:
        """End the innermost loop, and give the bytes from one turn's items to the next's."""
        loop = self._loops.pop()
        loop.stride = align(self.position - loop.start, loop.alignment)
        self._reach(loop.start + loop.count * loop.stride)
        return loop.stride

    def pack(self) -> Array:
        packed, written = np.zeros(self.nbytes, np.uint8), []
        for items in self._items:
            values = _values(items)
            strides = *(loop.stride for loop in items.loops), values.itemsize
            place = np.ndarray(values.shape, values.dtype, packed, items.position, strides)
            place[...] = values
            written.append((place, values))
        # A smaller last tile adds the same items again, and must have put them in the same places.
        assert all(place.tobytes() == values.tobytes() for place, values in written)
        return packed

    def _reach(self, position: int) -> None:
        self.position, self.nbytes = position, max(self.nbytes, position)


def _values(items: _Items) -> Array:
    """By [the loops' turns..., item]."""
    source, offsets, loops, _, nibbles = items
    assert source.buffer.storage is not None
    places = np.array([offset or 0 for offset in offsets])
    for loop in reversed(loops):
        places = np.add.outer(np.arange(loop.count) * loop.step * source.strides[loop.axis], places)
    count = source.buffer.nbytes - source.dtype.itemsize + 1
    values: Array = np.ndarray(count, source.dtype, source.buffer.storage, 0, (1,))[places]  # from any byte
    values[..., [offset is None for offset in offsets]] = 0
    if nibbles:
        packed = (values[..., ::2] & 15).astype(np.uint8)
        packed[..., : len(offsets) // 2] |= values[..., 1::2].astype(np.uint8) << 4
        return packed
    return values
