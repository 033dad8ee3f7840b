"""Passes that shorten the lives of buffers, or spare them, for a microcontroller's small memory."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from ...program import identity
from ...steps import Jump, Label, Step
from ...view import Buffer, Shift, View
from ..ir.kernel import split_code
from ..ir.nest import Code, Nest, spread
from .aliasing import align, overlap

FURTHEST = 200  # steps that one is moved past, which keeps the time linear
LONG_REDUCTION_BYTES, PART_BYTES = 2048, 128


def _users(steps: Sequence[Step]) -> dict[Buffer, set[int]]:
    users = defaultdict(set)
    for position, step in enumerate(steps):
        for view in step.views():
            users[view.buffer].add(position)
    return users


def _is_whole_scratch(view: View) -> bool:
    return (
        view.buffer.storage is None
        and view.is_contiguous
        and view.size * view.dtype.itemsize == view.buffer.nbytes
    )


def forward_copies(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """A tensor that is copied into a larger one, to pad or concatenate it, lives there from the start."""
    result, users, dropped = list(steps), _users(steps), set[int]()
    for position, step in enumerate(result):
        if not isinstance(step, Nest) or [i.op for i in step.code] != ["load", "store"]:
            continue
        copy = step.coalesced()
        (source,), (target,) = copy.inputs, copy.outputs
        if not _is_whole_scratch(source) or source.buffer in pinned or target.buffer.storage is not None:
            continue
        if target.shifts or source.buffer is target.buffer or target.strides[-1:] != source.strides[-1:]:
            continue
        others = users[source.buffer] - dropped - {position}
        rewritten = any(
            view.buffer is source.buffer for at in others if at > position for view in result[at].outputs
        )
        rivals = (result[at] for at in users[target.buffer] - dropped - {position})
        if (
            rewritten
            or len(users[target.buffer]) > FURTHEST
            or any(overlap(target, view) for r in rivals for view in r.outputs)
        ):
            continue
        redirected = {at: _redirected(result[at], copy) for at in others}
        if all(redirected.values()):
            for at, nest in redirected.items():
                result[at] = nest or result[at]
            users[target.buffer] |= others
            dropped.add(position)
    return [step for position, step in enumerate(result) if position not in dropped]


def _redirected(step: Step, copy: Nest) -> Nest | None:
    """The step with the copy's target in place of its source, if its views fit there."""
    (source,) = copy.inputs
    while isinstance(step, Nest):
        views = step.inputs + step.outputs
        at = next((at for at, view in enumerate(views) if view.buffer is source.buffer), None)
        if at is None:
            return None if any(view.buffer is source.buffer for view in step.views()) else step
        if (aligned := align(step, views[at], copy, source)) is None:
            return None
        step, moved = aligned
        changes = {(step.inputs + step.outputs)[at]: moved.outputs[0]}
        step = step.with_views(lambda view: changes.get(view, view), step.output_rank)  # noqa: B023
    return None


def update_state_in_place(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """A buffer that starts with the old state moved down, and ends with the new state, becomes the state."""
    result: list[Step | None] = list(steps)
    users = _users(steps)
    for position, step in enumerate(steps):
        if step is not result[position] or not (ends := _dense_copy(step)):
            continue
        source, state = ends
        work, first = source.buffer, min(users[source.buffer])
        if (
            work.storage is not None
            or work in pinned
            or state.buffer.storage is None
            or _nbytes(state) < state.buffer.nbytes
        ):
            continue
        old, new = _dense_copy(result[first]) or (source, source)
        everyone = sorted((users[work] | users[state.buffer]) - {position})
        between = steps[first : max(users[work]) + 1]
        if (
            (old.buffer, new.buffer) != (state.buffer, work)
            or source.offset + old.offset
            <= new.offset  # a copy downwards reads each byte before it is overwritten
            or source.offset % source.dtype.itemsize
            or max(users[state.buffer] - {first, position}, default=0) > first
            or any(view.buffer is work for later in steps[position:] for view in later.outputs)
            or any(isinstance(other, Label | Jump) for other in between)
            or not all(
                isinstance(result[at], Nest) and not any(v.shifts for v in steps[at].views())
                for at in everyone
            )
        ):
            continue
        storage = np.zeros(work.nbytes, np.uint8)
        storage[source.offset :][: state.buffer.nbytes] = state.buffer.storage.view(np.uint8)
        merged, shifts = View.state(storage).buffer, {work: 0, state.buffer: source.offset}
        for at in everyone:
            nest = result[at]
            assert isinstance(nest, Nest)
            result[at] = nest.with_views(partial(_rehomed, merged, shifts), nest.output_rank)
        result[position] = None
    return [step for step in result if step]


def _dense_copy(step: Step | None) -> tuple[View, View] | None:
    """The source and the target of a step that copies one run of bytes."""
    if not isinstance(step, Nest) or [i.op for i in step.code] != ["load", "store"]:
        return None
    return (step.inputs[0], step.outputs[0]) if all(view.is_contiguous for view in step.views()) else None


def _rehomed(home: Buffer, offsets: Mapping[Buffer, int], view: View) -> View:
    if view.buffer not in offsets:
        return view
    return dataclasses.replace(view, buffer=home, offset=view.offset + offsets[view.buffer])


def _nbytes(view: View) -> int:
    return view.size * view.dtype.itemsize


def postpone_copies(steps: Sequence[Step]) -> list[Step]:
    """Read state, and fill borders, only just before they are needed."""
    result = list(steps)
    for position in reversed(range(len(result))):
        step = result[position]
        if (
            not isinstance(step, Nest)
            or step.reduction
            or any(view.buffer.storage is None for view in step.inputs)
        ):
            continue
        if any(view.shifts or view.buffer.storage is not None for view in step.outputs) or any(
            v.shifts for v in step.inputs
        ):
            continue
        later = result[position + 1 : position + FURTHEST]
        passed = next((count for count, other in enumerate(later) if _must_follow(other, step)), len(later))
        result.insert(position + passed, result.pop(position))
    return result


def _must_follow(later: Step, step: Step) -> bool:
    written = {view.buffer for view in step.outputs}
    return (
        isinstance(later, Label | Jump)
        or any(part.buffer in written for view in later.inputs for part in view.parts())
        or any(part.buffer in written for view in later.outputs for part in list(view.parts())[1:])
        or any(overlap(one, other) for one in later.outputs for other in step.inputs + step.outputs)
    )


def sink_into_loops(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """What was computed for all of a loop's turns at once is computed by each turn for itself."""
    result = list(steps)
    for jump in [step for step in steps if isinstance(step, Jump) and step.target.turns > 1]:
        top = result.index(jump.target)
        for position in reversed(range(max(top - FURTHEST, 0), top)):
            if isinstance(step := result[position], Label | Jump):
                break
            if isinstance(step, Nest) and len(step.outputs) == 1 and step.outputs[0].buffer not in pinned:
                _sink(result, position, result.index(jump.target), result.index(jump))
    return result


def _sink(steps: list[Step], position: int, top: int, end: int) -> None:
    nest, turns = steps[position], getattr(steps[top], "turns", 1)
    assert isinstance(nest, Nest)
    nest = nest.coalesced()
    (out,), users = nest.outputs, _users(steps)[nest.outputs[0].buffer] - {position}
    if not nest.output_rank or nest.shape[0] % turns or out.shifts or out.buffer.storage is not None:
        return
    pitch = out.buffer.nbytes // turns
    reads = [view for at in users for view in steps[at].views() if view.buffer is out.buffer]
    if not reads or not all(top < at < end and isinstance(steps[at], Nest) for at in users):
        return
    if any(len(view.shifts) != 1 for view in reads):
        return
    shifts = {(shift.indices.buffer, shift.stride, shift.limit) for view in reads for shift in view.shifts}
    changed = {view.buffer for step in steps[position + 1 : end] for view in step.outputs}
    count = nest.shape[0] // turns
    rows = nest.remap(
        [turns, count, *nest.shape[1:]],
        [(0, count), *((a, 1) for a in range(len(nest.shape)))],
        (),
        nest.output_rank + 1,
    )
    turn = reads[0].shifts[0].indices.buffer
    firsts = [rows.outputs[0][0], *(dataclasses.replace(view, shifts=()) for view in reads)]
    if (
        shifts != {(turn, pitch, turns)}
        or rows.outputs[0].strides[0] != pitch
        or any(v.extent()[1] > pitch for v in firsts)
    ):
        return
    if any(view.buffer in changed for view in nest.views()) or any(view.shifts for view in nest.inputs):
        return
    counter, small = reads[0].shifts[0].indices.compact().reshape(), Buffer(pitch)

    def current(view: View) -> View:
        if view.buffer is out.buffer:
            return dataclasses.replace(view[0], buffer=small)
        shift = Shift(counter.broadcast_to(view.shape[1:]), view.strides[0], turns)
        return dataclasses.replace(view[0], shifts=(shift,) if view.strides[0] else ())

    def shrunk(view: View) -> View:
        return dataclasses.replace(view, buffer=small, shifts=()) if view.buffer is out.buffer else view

    for at in users:
        user = steps[at]
        assert isinstance(user, Nest)
        steps[at] = user.with_views(shrunk, user.output_rank)
    steps.insert(top + 1, rows.with_views(current, nest.output_rank))
    del steps[position]


def split_reductions(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """A reduction of a large buffer to a few values takes it in parts, so that it need not exist whole."""
    return [
        part
        for step in steps
        for part in (_split(step.coalesced(), pinned) if isinstance(step, Nest) else [step])
    ]


def _split(nest: Nest, pinned: Collection[Buffer]) -> list[Nest]:
    terms, position, after = split_code(nest.code)
    x, rank = nest.code[0].detail, nest.output_rank
    if position is None or rank == len(nest.shape) or nest.code[0].op != "load" or x.buffer in pinned:
        return [nest]
    reduction, cells, size = nest.code[position], nest.shape[:rank], nest.shape[rank]
    reach = x.strides[rank] * size
    if x.buffer.storage is not None or reach < max(
        LONG_REDUCTION_BYTES, x.buffer.nbytes, 32 * math.prod(cells)
    ):
        return [nest]
    step = next(
        n
        for n in range(1, size + 1)
        if (size % n == 0 and n * x.strides[rank] >= PART_BYTES and n * x.strides[rank] % 16 == 0)
        or n == size
    )
    if step == size:
        return [nest]
    dtype, combine = reduction.dtype, "add" if reduction.detail == "fma" else reduction.detail
    sums = View.scratch(cells, dtype)

    start = Code()
    start.add(
        "store",
        dtype,
        (start.add("constant", dtype, (), identity(getattr(np, combine), dtype).tobytes()),),
        sums,
    )

    part = Code()
    moved = dict(zip([*terms, position], _copy(nest, [*terms, position], part), strict=True))
    so_far = spread(sums, nest.shape)
    part.add(
        "store",
        dtype,
        (part.add(combine, dtype, (moved[position], part.add("load", dtype, (), so_far))),),
        so_far,
    )
    shape = [size // step, *cells, step, *nest.shape[rank + 1 :]]
    moves = [(rank, step), *((axis, 1) for axis in range(len(nest.shape)))]

    finish = Code()
    _copy(nest, after, finish, {position: finish.add("load", dtype, (), so_far)})
    return [
        Nest.of(start.instructions, rank, nest.origins),
        Nest.of(part.instructions, rank, nest.origins).remap(shape, moves, (), rank + 1),
        Nest.of(finish.instructions, rank, nest.origins).remap(
            cells, [(a, 1) for a in range(rank)], (), rank
        ),
    ]


def _copy(nest: Nest, positions: Sequence[int], code: Code, moved: dict[int, int] | None = None) -> list[int]:
    moved = moved or {}
    for at in positions:
        op, dtype, args, detail = nest.code[at]
        if at not in moved:
            moved[at] = code.add(op, dtype, tuple([moved[arg] for arg in args]), detail)
    return [moved[at] for at in positions]
