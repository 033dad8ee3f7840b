"""Running a chain of nests band by band, so that only a window of rows need exist between them.

A band is a few rows of a nest. Each runs when a later one first needs it, and none runs twice.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...planner import align
from ...view import Array, Buffer, View
from ..ir.nest import Nest

MOST_BANDS = 255  # so that a byte can name one
FEWEST_PIXELS = 4  # in a band of a contraction, whose tiles need several
SLIDE_ALIGNMENT = 8  # a window moves by multiples of so many bytes
SLIDE_BYTES = 16  # and copies its live bytes in blocks of this size
NEVER = 1 << 60


class ByteRanges(NamedTuple):
    """For each of some events, the first byte of a buffer that it touches and the one after the last."""

    low: Array
    high: Array

    def live(self) -> "ByteRanges":
        """The bytes that have been written by each event, and that it or a later one still touches."""
        return ByteRanges(np.minimum.accumulate(self.low[::-1])[::-1], np.maximum.accumulate(self.high))

    def window(self) -> int:
        low, high = self.live()
        return align(int((high - (low - low % SLIDE_ALIGNMENT)).max()), SLIDE_BYTES)


def in_bands(nest: Nest, least_bytes: float) -> Nest:
    """With a new first axis that counts its bands. Each steps over at least so many bytes of a buffer."""
    size, weights = nest.shape[0], nest.weights
    pitch = max([view.strides[0] for view in nest.inputs + nest.outputs if not view.buffer.constant])
    least = max(least_bytes / pitch, size / MOST_BANDS) if pitch > 0 else size
    if weights and not weights.varies(0) and least_bytes > 1:
        least = max(least, FEWEST_PIXELS / math.prod(nest.shape[1 : nest.output_rank - 1]))
    rows = next((n for n in range(math.ceil(min(least, size)), size // 2 + 1) if size % n == 0), size)
    return nest.split_first_axis(rows)


def touched_bytes(views: Iterable[View], axis: int = 0, step: int = 1) -> dict[Buffer, ByteRanges]:
    """Of views of one shape, as the loop along an axis takes `step` cells a turn."""
    found: dict[Buffer, ByteRanges] = {}
    for view in (part for whole in views for part in whole.parts() if not part.buffer.constant):
        starts = np.arange(0, view.shape[axis], step)
        low, high = _bytes_of_cells(view, axis)
        # Waiting for bands in order needs bounds that never fall.
        ranges = ByteRanges(np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)).live()
        other = found.get(view.buffer, ranges)
        found[view.buffer] = ByteRanges(
            np.minimum(ranges.low, other.low), np.maximum(ranges.high, other.high)
        )
    return found


def _bytes_of_cells(view: View, axis: int) -> ByteRanges:
    """Of each cell along an axis. Constant indices, as of the rows that a resize picks, are followed."""
    known = [shift for shift in view.shifts if shift.indices.is_constant]
    first = dataclasses.replace(view, shifts=tuple(shift for shift in view.shifts if shift not in known))
    low, high = (
        end + np.arange(view.shape[axis]) * view.strides[axis] for end in first.along(axis, slice(1)).extent()
    )
    for indices, stride, _ in known:
        moves = np.moveaxis(indices.compact().array() * stride, axis, 0)
        moves = moves.reshape(len(moves), -1)
        low, high = low + moves.min(1), high + moves.max(1)
    return ByteRanges(low, high)


class Chain:
    """An order of the bands of some nests that gives what running each nest whole would."""

    def __init__(self, nests: Sequence[Nest]) -> None:
        self.nests = nests
        self.events: list[tuple[int, int]] = []  # which nest, and which of its bands
        self._touched = [touched_bytes(nest.inputs + nest.outputs) for nest in nests]
        self._needs = self._dependencies()
        self._done = [0] * len(nests)
        awaited = {earlier for needs in self._needs for earlier, _ in needs}
        ends = [
            (band / nest.shape[0], at, band + 1)
            for at, nest in enumerate(nests)
            if at not in awaited
            for band in range(nest.shape[0])
        ]
        for _, at, count in sorted(ends):
            self._run(at, count)
        for at, nest in enumerate(nests):
            self._run(at, nest.shape[0])

    def touched_bytes(self) -> dict[Buffer, ByteRanges]:
        which, count = np.array([at for at, _ in self.events]), len(self.events)
        found: dict[Buffer, ByteRanges] = {}
        for at, touched in enumerate(self._touched):
            for buffer, (low, high) in touched.items():
                if buffer not in found:
                    found[buffer] = ByteRanges(np.full(count, NEVER), np.full(count, -NEVER))
                found[buffer].low[which == at], found[buffer].high[which == at] = low, high
        return found

    def _dependencies(self) -> list[list[tuple[int, list[int]]]]:
        """For each nest, earlier ones with how many of their bands each of its own must wait for."""
        users: defaultdict[Buffer, list[int]] = defaultdict(list)
        written = [{view.buffer for view in nest.outputs} for nest in self.nests]
        needs: list[list[tuple[int, list[int]]]] = [[] for _ in self.nests]
        for at, touched in enumerate(self._touched):
            for buffer, ranges in touched.items():
                for earlier in users[buffer]:
                    if buffer in written[at] or buffer in written[earlier]:
                        counts = np.searchsorted(self._touched[earlier][buffer].low, ranges.high)
                        needs[at].append((earlier, counts.tolist()))
                users[buffer].append(at)
        return needs

    def _run(self, at: int, count: int) -> None:
        while (band := self._done[at]) < count:
            for earlier, counts in self._needs[at]:
                self._run(earlier, counts[band])
            self.events.append((at, band))
            self._done[at] += 1
