"""Bands: running a chain of nests a few rows at a time, so that what passes between them stays in cache."""

import dataclasses
import math
from collections import Counter
from collections.abc import Collection, Sequence

from ...program import Program
from ...steps import Step
from ...view import Buffer, View
from ..ir.nest import Nest
from .lowering import lower_simple

LARGE_BYTES = 384 << 10  # of a buffer that is worth cutting up
WORTHWHILE_BYTES = 1 << 20
BAND_BYTES = 128 << 10
FEWEST_CELLS = 4096  # of a nest's band: fewer would cost more in calls than they save


def band(steps: Sequence[Step], live_out: Collection[Buffer]) -> list[Step]:
    uses = Counter(view.buffer for step in steps for view in step.views())
    result: list[Step] = []
    chain = _BandedRun()
    for step in steps:
        if not chain.extend(step):
            result += chain.steps(uses, live_out)
            chain = _BandedRun()
            if not chain.extend(step):
                result.append(step)
    return result + chain.steps(uses, live_out)


def _span(view: View) -> int:
    """The bytes that the first axis divides evenly among its cells, or 0 if these overlap."""
    low, high = view[0].extent()
    return view.strides[0] * view.shape[0] if 0 <= low < high <= view.strides[0] and not view.shifts else 0


class _BandedRun:
    """Nests in a row whose first axes cut the buffers between them at the same places."""

    def __init__(self) -> None:
        self.nests: list[Nest] = []
        self._count = 0  # divides every first axis
        self._spans: dict[Buffer, int] = {}  # 0 if the nests disagree
        self._written: set[Buffer] = set()

    def extend(self, step: Step) -> bool:
        if not isinstance(step, Nest) or max(view.buffer.nbytes for view in step.views()) < LARGE_BYTES:
            return False
        nest = step.coalesced()
        if not nest.output_rank or (
            nest.reduction and any(v.is_constant and v.varies(0) and v.varies(-1) for v in nest.inputs)
        ):
            return False
        if any(shift.indices.varies(0) for view in nest.views() for shift in view.shifts):
            return False  # a band moves by a stride, and gathered rows do not
        spans, written = dict(self._spans), self._written | {view.buffer for view in nest.outputs}
        for view in nest.views():
            span = _span(view)
            spans[view.buffer] = span if spans.get(view.buffer, span) == span else 0
        between = {view.buffer for view in nest.views()} & self._spans.keys() & written
        count = math.gcd(self._count, nest.shape[0])
        linked = all(spans[b] for b in between) and any(b.nbytes >= LARGE_BYTES for b in between)
        if count == 1 or (self.nests and not linked):
            return False
        self.nests.append(nest)
        self._count, self._spans, self._written = count, spans, written
        return True

    def steps(self, uses: Counter[Buffer], live_out: Collection[Buffer]) -> list[Step]:
        inside = Counter(view.buffer for nest in self.nests for view in nest.views())
        private = [b for b in self._written if inside[b] == uses[b] and self._spans[b]]
        private = [b for b in private if b not in live_out and b.storage is None]
        largest = max((self._spans[buffer] for buffer in private), default=0)
        cells = max((math.prod(nest.shape) for nest in self.nests), default=0)
        counts = [
            n for n in range(2, min(self._count, cells // FEWEST_CELLS, 1024) + 1) if self._count % n == 0
        ]
        # A lone buffer streams well enough through the last cache, unless it is huge.
        traffic = sum(self._spans[buffer] for buffer in private) - largest + largest // 8
        if traffic < WORTHWHILE_BYTES or not counts:
            return list(self.nests)
        count = next((count for count in counts if largest <= count * BAND_BYTES), counts[-1])
        small = {buffer: Buffer(self._spans[buffer] // count) for buffer in private}

        def bands(view: View) -> View:
            return view.reshape(count, view.shape[0] // count, *view.shape[1:])

        program = Program(self.nests[0].origins[0])
        moving = {
            v: None
            for nest in self.nests
            for v in nest.outputs + nest.inputs
            if v.varies(0) and v.buffer not in small
        }
        with program.each(*map(bands, moving)) as items:
            current = dict(zip(moving, items, strict=True))

            def one_band(view: View) -> View:
                first = current.get(view) or bands(view)[0]
                return dataclasses.replace(first, buffer=small.get(view.buffer, view.buffer))

            nests = [nest.with_views(one_band, nest.output_rank) for nest in self.nests]
            program.steps += band(nests, inside.keys())
        return [part for step in program.steps for part in lower_simple(step)]
