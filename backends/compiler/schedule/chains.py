"""Choosing which nests run as chains. They cost time, so only enough to reach the least peak of memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ...planner import Block, loads
from ...view import Buffer
from ..ir.nest import Nest
from .band_order import Chain

LONGEST = 64  # nests in a chain
CHAIN_BYTES = 64  # of stack, for its loop
SLACK = 1.02  # a peak within this factor of the least counts as the least


def choose_chains(
    nests: Sequence[Nest | None], spans: Mapping[Buffer, tuple[int, int]], overlaps: bool
) -> list[range]:
    """Cut the steps into runs. None is a step that no chain can hold, and the nests are in bands.

    `overlaps` is whether to count on a chain's output taking the place of its input.
    """
    peaks = _Peaks(nests, spans, overlaps)
    options = [list(peaks.from_step(start)) for start in range(len(nests))]
    least = [0.0] + [math.inf] * len(nests)
    for start, ends in enumerate(options):
        for end, peak, _ in ends:
            least[end] = min(least[end], max(least[start], peak))
    cheapest = [(0.0, 0)] + [(math.inf, 0)] * len(nests)  # with where the last run starts
    for start, ends in enumerate(options):
        for end, peak, rolled in ends:
            if peak <= SLACK * least[-1]:
                cheapest[end] = min(cheapest[end], (cheapest[start][0] + rolled, start))
    runs, end = [], len(nests)
    while end:
        runs.append(range(cheapest[end][1], end))
        end = runs[-1].start
    return runs[::-1]


class _Peaks:
    """Estimates, from the window that each buffer has when all its neighbours are chained."""

    def __init__(
        self, nests: Sequence[Nest | None], spans: Mapping[Buffer, tuple[int, int]], overlaps: bool
    ) -> None:
        self._nests, self._spans, self._overlaps = nests, spans, overlaps
        self._born: defaultdict[int, list[Buffer]] = defaultdict(list)
        self._dying: defaultdict[int, list[Buffer]] = defaultdict(list)
        for buffer, (first, last) in spans.items():
            self._born[first].append(buffer)
            self._dying[last].append(buffer)
        changes = loads(Block(buffer.nbytes, first + 1, last) for buffer, (first, last) in spans.items())
        self._entering = [0] * (len(nests) + 1)  # the bytes that are alive just before each step
        for at in range(len(nests)):
            self._entering[at] = changes.get(at, self._entering[at - 1])
        self._windows: dict[Buffer, int] = {}
        run: list[Nest] = []
        for nest in [*nests, None]:
            if run and (nest is None or len(run) == 4 * LONGEST):
                self._windows |= {
                    buffer: ranges.window() for buffer, ranges in Chain(run).touched_bytes().items()
                }
                run = []
            run += [nest] if nest else []

    def from_step(self, start: int) -> Iterator[tuple[int, int, int]]:
        """For each run from there: its end, its peak, and the bytes that pass through its windows."""
        total, rolled, spared = self._entering[start], 0, [(0, 0)]
        leaving: dict[Buffer, int] = {}
        for at in range(start, min(start + LONGEST, len(self._nests))):
            if at > start and not (self._nests[at] and self._nests[start]):
                return
            leaving |= {buffer: buffer.nbytes for buffer in self._born[at]}
            total += sum(buffer.nbytes for buffer in self._born[at])
            for buffer in self._dying[at]:
                window = min(self._windows.get(buffer, buffer.nbytes), buffer.nbytes)
                if leaving.pop(buffer, None) is None:
                    spared.append((buffer.nbytes, window))
                else:
                    total, rolled = total - buffer.nbytes + window, rolled + buffer.nbytes
            largest = max(leaving.values(), default=0)
            saving = max(min(size, largest) - window for size, window in spared) if self._overlaps else 0
            yield at + 1, total - saving + CHAIN_BYTES * (at > start), rolled + CHAIN_BYTES * (at - start)
