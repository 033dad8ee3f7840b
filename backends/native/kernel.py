"""A kernel: all that a nest's machine code depends on. Equal kernels share their code."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..steps import Step
from ..view import Array, Buffer, Shape, View, aligned_bytes, dense
from .access import Access, starts
from .nest import MEMORY_OPS, Instruction, Nest
from .schedule import Schedule, schedule
from .target import Level

ENOUGH_TURNS = 8  # of a loop, to share it among threads


class Kernel(NamedTuple):
    code: tuple[Instruction, ...]
    shape: Shape  # 0 for the shared axis, whose size comes with the call
    kept: int
    schedule: Schedule
    shared: int  # the axis whose loop runs over a range that the caller gives; -1 if there is none


@dataclass(eq=False, kw_only=True, slots=True)
class Call(Step):
    """A kernel with its arguments."""

    kernel: Kernel
    pointers: list[tuple[Buffer, int]]
    turns: int  # of the shared loop
    last_start: int  # the first cell of its last turn
    cycles: float  # a guess, to tell what is worth threads


class Kernels:
    """Turns nests into calls, laying out each set of weights once."""

    def __init__(self, level: Level) -> None:
        self._level = level
        self._packed: dict[Hashable, tuple[Buffer, Shape, Shape]] = {}

    def call(self, nest: Nest) -> Call:
        nest = nest.coalesced()
        for view in nest.outputs + nest.inputs:  # again, after all that was done to them
            view.prove_in_bounds()
        slots: dict[Hashable, int] = {}
        pointers: list[tuple[Buffer, int]] = []
        at = _weights_position(nest)
        code = [
            i._replace(detail=_access(slots, pointers, i.detail, position == at)) if i.op in MEMORY_OPS else i
            for position, i in enumerate(nest.code)
        ]
        plan = schedule(tuple(code), nest.shape, nest.kept, self._level)
        if at is not None:
            key = nest.code[at].detail, plan.tile[: nest.kept], plan.block
            if key not in self._packed:
                self._packed[key] = _pack(*key)
            buffer, strides, tile_strides = self._packed[key]
            pointers[code[at].detail.slot] = buffer, 0
            code[at] = code[at]._replace(
                detail=code[at].detail._replace(strides=strides, tile_strides=tile_strides)
            )

        turns = {axis: -(-nest.shape[axis] // plan.tile[axis]) for axis in plan.order}
        shared = max(turns, key=lambda axis: min(turns[axis], ENOUGH_TURNS), default=-1)
        if turns.get(shared, 1) == 1:
            shared = -1
        shape = tuple(0 if axis == shared else size for axis, size in enumerate(nest.shape))
        last_start = nest.shape[shared] - plan.tile[shared] if shared >= 0 else 0
        cycles = (math.prod(nest.shape) + math.prod(nest.shape[: nest.kept]) * len(code)) / 16
        kernel = Kernel(tuple(code), shape, nest.kept, plan, shared)
        return Call(
            origins=nest.origins,
            kernel=kernel,
            pointers=pointers,
            turns=turns.get(shared, 1),
            last_start=last_start,
            cycles=cycles,
        )


def _access(
    slots: dict[Hashable, int], pointers: list[tuple[Buffer, int]], view: View, weights: bool = False
) -> Access:
    slot = slots.setdefault(view if weights else view.buffer, len(slots))
    if slot == len(pointers):
        pointers.append((view.buffer, view.offset))
    terms = [(_access(slots, pointers, shift.indices), shift.stride) for shift in view.shifts]
    moved = tuple([term for term in terms if not any(map(term[0].varies, range(view.ndim)))])
    shifts = tuple([term for term in terms if term not in moved])
    return Access(slot, view.dtype, view.offset - pointers[slot][1], view.strides, shifts, moved, weights)


def _weights_position(nest: Nest) -> int | None:
    fold = nest.fold
    if fold is None or len(fold.args) < 2:
        return None
    position = fold.args[1]
    while nest.code[position].op == "cast":
        position = nest.code[position].args[0]
    op, _, _, view = nest.code[position]
    return position if op == "load" and view.is_constant and not view.shifts else None


def _pack(view: View, tile: Shape, block: Shape) -> tuple[Buffer, Shape, Shape]:
    """Weights in the order in which the kernel reads them; with the strides within and between tiles."""
    values: Array = view.compact().array()
    kept, ndim = len(tile), view.ndim
    for axis in reversed(range(kept)):  # each kept axis becomes two: which tile, and where in it
        size = min(tile[axis], values.shape[axis])
        if values.shape[axis] % size:
            values = values.take(np.add.outer(starts(values.shape[axis], size), range(size)), axis)
        else:
            values = values.reshape(*values.shape[:axis], -1, size, *values.shape[axis + 1 :])
    tiles, folded = list(range(0, 2 * kept, 2)), list(range(2 * kept, kept + ndim))
    within = [2 * axis + 1 for axis in sorted(range(kept), key=lambda axis: block[axis] > 1)]
    order = tiles + (within + folded if folded and block[-1] > 1 else folded + within)
    values = values.transpose(order)
    storage = aligned_bytes(values.nbytes)
    storage.view(values.dtype).reshape(values.shape)[...] = values
    steps = [
        step if size > 1 else 0
        for step, size in zip(dense(values.shape, values.itemsize), values.shape, strict=True)
    ]
    stride = dict(zip(order, steps, strict=True))
    strides = [stride[2 * axis + 1] for axis in range(kept)] + [stride[axis] for axis in folded]
    return Buffer(storage.size, storage, constant=True), tuple(strides), tuple(stride[axis] for axis in tiles)
