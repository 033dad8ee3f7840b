"""From nests to groups: each is one nest, or a chain of them, with its routines and its use of memory."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...layout import Layout, buffer_lifetimes
from ...steps import Step
from ...view import Buffer, View
from ..ir.nest import Nest
from ..ir.statements import BYTE
from ..routines.tiles import TiledNest
from ..routines.walk import WORD
from ..schedule.band_order import MOST_BANDS, ByteRanges, Chain, in_bands, touched_bytes
from ..schedule.chains import choose_chains
from ..schedule.placement import Allocation, place

WORTH_A_WINDOW = 0.8  # of the whole buffer


@dataclass(eq=False, kw_only=True, slots=True)
class NestGroup(Step):
    nests: Sequence[TiledNest]
    events: Sequence[tuple[int, int]]  # which nest runs which of its bands, in order
    touched_bytes: dict[Buffer, ByteRanges]  # at each event; for a lone nest, at turns of its outer loop
    windows: dict[Buffer, int] = field(default_factory=dict)  # the sizes of buffers that never exist whole


def group_and_place(
    steps: Sequence[Step],
    inputs: Collection[Buffer],
    outputs: Collection[Buffer],
    tile: Callable[[Nest], TiledNest],
    band_bytes: int,
) -> tuple[list[Step], Layout]:
    """Chains are chosen twice, with and without counting on overlaps, and the smaller arena wins."""
    banded = [in_bands(step, band_bytes) if isinstance(step, Nest) else None for step in steps]
    spans = _spans(steps, inputs, outputs)

    @functools.cache
    def group(run: range) -> Step:
        if len(run) > 1:
            private = {buffer for buffer, (first, last) in spans.items() if first in run and last in run}
            return _chained([nest for nest in banded[run.start : run.stop] if nest], private, tile)
        step = steps[run.start]
        return _alone(tile(in_bands(step, math.inf))) if isinstance(step, Nest) else step

    choices = dict.fromkeys(tuple(choose_chains(banded, spans, overlaps)) for overlaps in (True, False))
    plans = [list(map(group, runs)) for runs in choices]
    placed = [(plan, place(_allocations(plan, inputs, outputs))) for plan in plans]
    return min(placed, key=lambda pair: pair[1].nbytes)


def _spans(
    steps: Sequence[Step], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> dict[Buffer, tuple[int, int]]:
    """The caller writes the inputs just before the first step, and reads the outputs just after the last."""
    writing, reading = (Step(inputs=tuple(View(b, BYTE, (), ()) for b in side)) for side in (inputs, outputs))
    spans = buffer_lifetimes([writing, *steps, reading])
    return {buffer: (first - 1, last - 1) for buffer, (first, last) in spans.items()}


def _group(
    tiled: Sequence[TiledNest], events: Sequence[tuple[int, int]], found: dict[Buffer, ByteRanges]
) -> NestGroup:
    return NestGroup(
        outputs=tuple(view for each in tiled for view in each.nest.outputs),
        inputs=tuple(view for each in tiled for view in each.nest.inputs),
        nests=tiled,
        events=events,
        touched_bytes=found,
    )


def _alone(tiled: TiledNest) -> NestGroup:
    nest = tiled.nest
    axis = next((axis for axis in range(nest.output_rank) if nest.shape[axis] > 1), 0)
    step = tiled.schedule.tile[axis]
    step *= -(-nest.shape[axis] // (step * MOST_BANDS))
    return _group([tiled], [(0, 0)], touched_bytes(nest.inputs + nest.outputs, axis, step))


def _chained(
    nests: Sequence[Nest], private: Collection[Buffer], tile: Callable[[Nest], TiledNest]
) -> NestGroup:
    chain = Chain(nests)
    group = _group(list(map(tile, nests)), chain.events, chain.touched_bytes())
    windows = {buffer: ranges.window() for buffer, ranges in group.touched_bytes.items() if buffer in private}
    group.windows = {
        buffer: size for buffer, size in windows.items() if size < WORTH_A_WINDOW * buffer.nbytes
    }
    return group


def _allocations(
    steps: Sequence[Step], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> dict[Buffer, Allocation]:
    wide = {view.buffer for step in steps for view in step.views() if view.dtype.itemsize > WORD}
    wide |= {buffer for buffer in (*inputs, *outputs) if buffer.nbytes % 8 == 0}
    allocations = {}
    for buffer, (first, last) in _spans(steps, inputs, outputs).items():
        nbytes, within = buffer.nbytes, {}
        for at in {first, last}:
            group = steps[at] if 0 <= at < len(steps) else None
            if isinstance(group, NestGroup) and buffer in group.touched_bytes:
                low, high = group.touched_bytes[buffer].live()
                start = np.zeros_like(low)
                if buffer in group.windows:
                    nbytes = group.windows[buffer]
                    within[at] = ByteRanges(start, np.where(low < high, nbytes, 0))
                else:  # it fills during its first step, and empties during its last
                    end = high if at == first else np.full_like(high, nbytes)
                    within[at] = ByteRanges(low if at == last else start, end)
        allocations[buffer] = Allocation(nbytes, 2 * WORD if buffer in wide else WORD, first, last, within)
    for at, group in enumerate(steps):
        if isinstance(group, NestGroup):
            allocations |= _patches(group, at)
    return allocations


def _patches(group: NestGroup, step: int) -> dict[Buffer, Allocation]:
    """In a chain, a nest's patch is live only during that nest's own bands."""
    allocations, running = {}, np.array([nest for nest, _ in group.events])
    for number, tiled in enumerate(group.nests):
        if patch := tiled.patch:
            live = ByteRanges(np.zeros_like(running), np.where(running == number, patch.nbytes, 0))
            allocations[patch] = Allocation(
                patch.nbytes, WORD, step, step, {step: live} if group.events[1:] else {}
            )
    return allocations
