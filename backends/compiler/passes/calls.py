"""From nests to calls: each nest is scheduled, its weights are packed, and its views become arguments."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ...costs import with_runs
from ...steps import Jump, Step
from ...view import Buffer, View
from ..ir.access import Access
from ..ir.kernel import Call, Kernel, Outline, Schedule
from ..ir.nest import MEMORY_OPS, Instruction, Nest
from ..schedule.costs import CELLS_PER_CYCLE, power_of_two
from ..schedule.packing import Packed, pack
from ..targets import InstructionSet

EVEN_ENOUGH = 0.85  # then threads share the outer loop, and each keeps to its own rows from nest to nest
LEAST_SAVING = 1 / 40_000  # the share of a program's time that an instruction must save

Packings: TypeAlias = WeakKeyDictionary[Buffer, dict[Hashable, Packed]]
Scheduler: TypeAlias = Callable[[Sequence[Outline], InstructionSet], Sequence[Schedule]]


def make_calls(steps: list[Step], isa: InstructionSet, threads: int, scheduler: Scheduler) -> None:
    """Replace each nest by a call. It works in place, so that each layer's weights are freed once packed."""
    drafts = {at: _Draft(step) for at, step in enumerate(steps) if isinstance(step, Nest)}
    _share_code(list(drafts.values()))
    _set_prices(drafts, steps)
    outlines = list(dict.fromkeys(draft.outline for draft in drafts.values()))
    plans = dict(zip(outlines, scheduler(outlines, isa), strict=True))
    packed: Packings = WeakKeyDictionary()
    kernels: dict[Kernel, Kernel] = {}
    for at in list(drafts):
        draft = drafts.pop(at)
        call = steps[at] = draft.call(plans[draft.outline], packed, threads)
        call.kernel = kernels.setdefault(call.kernel, call.kernel)  # like layers share one object


def _share_code(drafts: Sequence[_Draft]) -> None:
    """Reductions that differ only in their constants, such as zero points, load those and share a kernel."""
    groups: defaultdict[Outline, list[_Draft]] = defaultdict(list)
    for draft in drafts:
        code, shape, output_rank, _ = draft.outline
        if output_rank < len(shape):
            blank = tuple([i._replace(detail=None) if i.op == "constant" else i for i in code])
            groups[Outline(blank, shape, output_rank)].append(draft)
    for group in groups.values():
        versions = zip(*(draft.outline.code for draft in group), strict=True)
        if differing := [at for at, instructions in enumerate(versions) if len(set(instructions)) > 1]:
            for draft in group:
                draft.load_constants(differing)


def _set_prices(drafts: dict[int, _Draft], steps: Sequence[Step]) -> None:
    """Code takes time to compile, so a kernel that is a small part of its program's work gets less of it."""
    if any(isinstance(step, Jump) and not step.inputs and step.target.turns == 1 for step in steps):
        return  # any kernel may be most of the work, in a loop of unknown length
    runs: Counter[Outline] = Counter()
    for at, (_, count) in enumerate(with_runs(steps)):
        if at in drafts:
            runs[drafts[at].outline] += count
    cycles = sum(count * math.prod(outline.shape) for outline, count in runs.items()) // CELLS_PER_CYCLE
    priced = {x: x._replace(price=power_of_two(cycles // n + 1) * LEAST_SAVING) for x, n in runs.items()}
    for draft in drafts.values():
        draft.outline = priced[draft.outline]


class _Draft:
    def __init__(self, nest: Nest) -> None:
        nest = nest.coalesced()
        for view in nest.outputs + nest.inputs:  # again, after all that was done to them
            view.prove_in_bounds()
        self._origins = nest.origins
        self._slots: dict[Hashable, int] = {}
        self._pointers: list[tuple[Buffer, int]] = []
        weights = nest.weights
        self._weights = {
            at: i.detail for at, i in enumerate(nest.code) if i.op == "load" and i.detail == weights
        }
        code = [
            Instruction(i.op, i.dtype, i.args, self._access(i.detail, at in self._weights))
            if i.op in MEMORY_OPS
            else i
            for at, i in enumerate(nest.code)
        ]
        self.outline = Outline(tuple(code), nest.shape, nest.output_rank)

    def load_constants(self, positions: Sequence[int]) -> None:
        """Move these constants out of the code, into a buffer of their own."""
        (*code,), shape, *_ = self.outline
        padded = np.array([code[at].detail for at in positions], "S8")  # 8 bytes hold a constant of any type
        words = View.of(padded.view(np.int64))
        for number, at in enumerate(positions):
            access = self._access(words[number].bitcast(code[at].dtype).broadcast_to(shape))
            code[at] = Instruction("load", code[at].dtype, (), access)
        self.outline = self.outline._replace(code=tuple(code))

    def call(self, plan: Schedule, packed: Packings, threads: int) -> Call:
        (*code,), shape, output_rank, _ = self.outline
        for at, view in self._weights.items():
            layouts = packed.setdefault(view.buffer, {})
            key = view.dtype, view.offset, view.shape, view.strides, plan.tile, plan.block
            if key not in layouts:
                layouts[key] = pack(view, plan.tile, plan.block, output_rank)
            buffer, strides, tile_strides = layouts[key]
            self._pointers[code[at].detail.slot] = buffer, 0
            code[at] = code[at]._replace(
                detail=code[at].detail._replace(strides=strides, tile_strides=tile_strides)
            )
        turns = {
            axis: -(-shape[axis] // plan.tile[axis]) for axis in plan.order if shape[axis] > plan.tile[axis]
        }
        shared = max(turns, key=lambda axis: min(_evenness(turns[axis], threads), EVEN_ENOUGH), default=-1)
        open_shape = tuple([0 if axis == shared else size for axis, size in enumerate(shape)])
        return Call(
            origins=self._origins,
            kernel=Kernel(tuple(code), open_shape, output_rank, plan, shared),
            pointers=self._pointers,
            turns=turns.get(shared, 1),
            last_start=shape[shared] - plan.tile[shared] if turns else 0,
            cycles=(math.prod(shape) + math.prod(shape[:output_rank]) * len(code)) / CELLS_PER_CYCLE,
        )

    def _access(self, view: View, weights: bool = False) -> Access:
        slot = self._slots.setdefault("weights" if weights else view.buffer, len(self._slots))
        if slot == len(self._pointers):
            self._pointers.append((view.buffer, view.offset))
        terms = [(self._access(shift.indices), shift.stride) for shift in view.shifts]
        moved = tuple([term for term in terms if not any(map(term[0].varies, range(view.ndim)))])
        shifts = tuple([term for term in terms if term not in moved])
        return Access(
            slot, view.dtype, view.offset - self._pointers[slot][1], view.strides, shifts, moved, weights
        )


def _evenness(turns: int, threads: int) -> float:
    return turns / (-(-turns // threads) * threads)
