"""From nests to groups: each is one nest, or a chain of them, with its routines and its use of memory."""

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
from ..schedule.chains import choose_chains
from ..schedule.placement import Tenant, place
from ..schedule.rows import MOST_BANDS, Chain, Reach, in_bands, reaches

WORTH_A_WINDOW = 0.8  # of the whole buffer


@dataclass(eq=False, kw_only=True, slots=True)
class Group(Step):
    nests: Sequence[TiledNest]
    events: Sequence[tuple[int, int]]  # which nest runs which of its bands, in order
    reaches: dict[Buffer, Reach]  # at each event; for a lone nest, at turns of its outer loop
    windows: dict[Buffer, int] = field(default_factory=dict)  # the sizes of buffers that never exist whole


def group_and_place(
    steps: Sequence[Step],
    inputs: Collection[Buffer],
    outputs: Collection[Buffer],
    tile: Callable[[Nest], TiledNest],
    band_bytes: int,
) -> tuple[list[Step], Layout]:
    """The estimate that chains are chosen by can be too hopeful about overlaps, so both ways are placed."""
    banded = [in_bands(step, band_bytes) if isinstance(step, Nest) else None for step in steps]
    spans, plans = _spans(steps, inputs, outputs), []
    groups: dict[range, Step] = {}
    for runs in dict.fromkeys(tuple(choose_chains(banded, spans, overlaps)) for overlaps in (True, False)):
        for run in runs:
            if run not in groups:
                nests, step = [nest for nest in banded[run.start : run.stop] if nest], steps[run.start]
                if len(nests) > 1:
                    private = {
                        buffer for buffer, (first, last) in spans.items() if first in run and last in run
                    }
                    groups[run] = _chained(nests, private, tile)
                else:
                    groups[run] = _alone(tile(in_bands(step, math.inf))) if isinstance(step, Nest) else step
        plan = [groups[run] for run in runs]
        plans.append((plan, place(_tenants(plan, inputs, outputs))))
    return min(plans, key=lambda plan: plan[1].nbytes)


def _spans(
    steps: Sequence[Step], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> dict[Buffer, tuple[int, int]]:
    """The caller writes the inputs just before the first step, and reads the outputs just after the last."""
    writing, reading = (Step(inputs=tuple(View(b, BYTE, (), ()) for b in side)) for side in (inputs, outputs))
    spans = buffer_lifetimes([writing, *steps, reading])
    return {buffer: (first - 1, last - 1) for buffer, (first, last) in spans.items()}


def _group(
    tiled: Sequence[TiledNest], events: Sequence[tuple[int, int]], found: dict[Buffer, Reach]
) -> Group:
    return Group(
        outputs=tuple(view for each in tiled for view in each.nest.outputs),
        inputs=tuple(view for each in tiled for view in each.nest.inputs),
        nests=tiled,
        events=events,
        reaches=found,
    )


def _alone(tiled: TiledNest) -> Group:
    nest = tiled.nest
    axis = next((axis for axis in range(nest.output_rank) if nest.shape[axis] > 1), 0)
    step = tiled.tiling.tile[axis]
    step *= -(-nest.shape[axis] // (step * MOST_BANDS))
    return _group([tiled], [(0, 0)], reaches(nest.inputs + nest.outputs, axis, step))


def _chained(nests: Sequence[Nest], private: Collection[Buffer], tile: Callable[[Nest], TiledNest]) -> Group:
    chain = Chain(nests)
    group = _group(list(map(tile, nests)), chain.events, chain.reaches())
    windows = {buffer: reach.window() for buffer, reach in group.reaches.items() if buffer in private}
    group.windows = {
        buffer: size for buffer, size in windows.items() if size < WORTH_A_WINDOW * buffer.nbytes
    }
    return group


def _tenants(
    steps: Sequence[Step], inputs: Collection[Buffer], outputs: Collection[Buffer]
) -> dict[Buffer, Tenant]:
    wide = {view.buffer for step in steps for view in step.views() if view.dtype.itemsize > WORD}
    wide |= {buffer for buffer in (*inputs, *outputs) if buffer.nbytes % 8 == 0}
    tenants = {}
    for buffer, (first, last) in _spans(steps, inputs, outputs).items():
        nbytes, within = buffer.nbytes, {}
        for at in {first, last}:
            group = steps[at] if 0 <= at < len(steps) else None
            if isinstance(group, Group) and buffer in group.reaches:
                low, high = group.reaches[buffer].live()
                if buffer in group.windows:
                    nbytes = group.windows[buffer]
                    within[at] = Reach(0 * low, np.where(low < high, nbytes, 0))
                else:
                    within[at] = Reach(
                        low if at == last else 0 * low, high if at == first else 0 * high + nbytes
                    )
        tenants[buffer] = Tenant(nbytes, 2 * WORD if buffer in wide else WORD, first, last, within)
    for at, group in enumerate(steps):
        for number, tiled in enumerate(group.nests) if isinstance(group, Group) else ():
            if tiled.patch:
                runs = np.array([which == number for which, _ in group.events])  # type: ignore[attr-defined]
                within = {at: Reach(0 * runs, runs * tiled.patch.nbytes)} if len(runs) > 1 else {}
                tenants[tiled.patch] = Tenant(tiled.patch.nbytes, WORD, at, at, within)
    return tenants
