"""The compiler's passes for a microcontroller, in order."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from ..layout import Layout
from ..steps import Check, Jump, Label, Step
from ..view import Buffer
from .ir.device_recipes import device_recipes
from .ir.nest import Nest
from .passes.copies import forward_copies, postpone_copies, update_state_in_place
from .passes.fusion import fuse
from .passes.grouping import group_and_place
from .passes.lowering import lower
from .passes.narrowing import in_words, narrow_constants, narrow_contractions
from .passes.simplification import simplify
from .passes.sinking import sink_into_loops
from .passes.splitting import split_reductions
from .schedule.scalar_tiles import best_schedule, in_loop_order
from .targets.microcontroller import Core

BAND_BYTES = 192  # the least that a band steps over; smaller bands save RAM and cost calls
TIME_PER_FLASH = 0.15  # code may grow the flash by 1% if that saves 0.15% of the time
STATEMENT_BYTES = 3.5  # of machine code, on average
BASE_FLASH_BYTES = 1000  # that any model takes besides its weights


class NeedsPythonError(Exception):
    """Some steps could not be lowered to nests."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps


def compile_for_device(
    steps: Sequence[Step],
    inputs: Collection[Buffer],
    outputs: Collection[Buffer],
    core: Core,
    tight: bool = False,
) -> tuple[list[Step], Layout]:
    """Groups, jumps and checks, and the scratch buffers' places. `tight` spends time to save memory."""
    pinned = {*inputs, *outputs}
    steps = narrow_contractions(steps, core)
    steps = lower(steps, core, device_recipes(core))
    steps = forward_copies(steps, pinned)
    steps = update_state_in_place(steps, pinned)
    steps = postpone_copies(steps)
    steps = simplify(fuse(steps, outputs))
    if left := [step for step in steps if not isinstance(step, Nest | Check | Jump | Label)]:
        raise NeedsPythonError(left)
    steps = sink_into_loops(steps, pinned)
    steps = split_reductions(steps, pinned)
    steps = [part for step in steps for part in _narrow_and_order(step, core)]
    tile = partial(best_schedule, core=core, statement_cycles=_statement_cycles(steps), may_patch=not tight)
    return group_and_place(steps, inputs, outputs, tile, 1 if tight else BAND_BYTES)


def _narrow_and_order(step: Step, core: Core) -> Sequence[Step]:
    return (
        list(map(in_loop_order, in_words(narrow_constants(step), core))) if isinstance(step, Nest) else [step]
    )


def _statement_cycles(steps: Sequence[Step]) -> float:
    """The cycles that one statement's flash is worth, judged by the whole model's work and size."""
    nests = [step for step in steps if isinstance(step, Nest)]
    terms = sum(math.prod(nest.shape) for nest in nests)
    epilogues = sum(len(nest.code) * math.prod(nest.shape[: nest.output_rank]) for nest in nests)
    constants = {view.buffer for nest in nests for view in nest.inputs if view.buffer.constant}
    flash = BASE_FLASH_BYTES + sum(buffer.nbytes for buffer in constants)
    return TIME_PER_FLASH * (terms + epilogues) * STATEMENT_BYTES / flash
