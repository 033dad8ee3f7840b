"""The compiler's passes for a microcontroller, in order."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from ..layout import Layout
from ..steps import Check, Jump, Label, Step
from ..view import Buffer
from .ir.core_recipes import core_recipes
from .ir.nest import Nest
from .passes.copies import forward_copies, postpone_copies, update_state_in_place
from .passes.fusion import fuse
from .passes.grouping import group_and_place
from .passes.lowering import lower
from .passes.narrowing import in_words, narrow_constants, narrow_contractions
from .passes.sinking import sink_into_loops
from .passes.splitting import split_reductions
from .schedule.scalar_tiles import best_tiling, upright
from .targets.microcontroller import Core

BAND_BYTES = 192
FLASH_WEIGHT = 0.3  # a percent more flash is worth paying for this many percent of the time
STATEMENT_BYTES, LEAST_FLASH = 3.5, 1000


class NeedsPythonError(Exception):
    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps


def compile_for_core(
    steps: Sequence[Step],
    inputs: Collection[Buffer],
    outputs: Collection[Buffer],
    core: Core,
    tight: bool = False,
) -> tuple[list[Step], Layout]:
    """Groups, jumps and checks, and the scratch buffers' places. `tight` spends time to save memory."""
    pinned = {*inputs, *outputs}
    steps = narrow_contractions(steps, core)
    steps = lower(steps, core, core_recipes(core))
    steps = forward_copies(steps, pinned)
    steps = update_state_in_place(steps, pinned)
    steps = postpone_copies(steps)
    steps = fuse(steps, outputs)
    if left := [step for step in steps if not isinstance(step, Nest | Check | Jump | Label)]:
        raise NeedsPythonError(left)
    steps = sink_into_loops(steps, pinned)
    steps = split_reductions(steps, pinned)
    steps = [part for step in steps for part in _finished(step, core)]
    tile = partial(best_tiling, core=core, statement_cycles=_statement_cycles(steps), may_patch=not tight)
    return group_and_place(steps, inputs, outputs, tile, 1 if tight else BAND_BYTES)


def _finished(step: Step, core: Core) -> Sequence[Step]:
    return list(map(upright, in_words(narrow_constants(step), core))) if isinstance(step, Nest) else [step]


def _statement_cycles(steps: Sequence[Step]) -> float:
    nests = [step for step in steps if isinstance(step, Nest)]
    work = sum(
        math.prod(nest.shape) + len(nest.code) * math.prod(nest.shape[: nest.output_rank]) for nest in nests
    )
    flash = sum(
        {
            view.buffer: view.buffer.nbytes for nest in nests for view in nest.inputs if view.buffer.constant
        }.values()
    )
    return FLASH_WEIGHT * work * STATEMENT_BYTES / (flash + LEAST_FLASH)
