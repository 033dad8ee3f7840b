"""Passes that remove or postpone copies on a microcontroller."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np

from ...steps import Jump, Label, Step
from ...view import Buffer, View
from ..ir.nest import Nest
from .aliasing import buffer_users, onto_producer_loops, overlap

FURTHEST = 200  # steps that a search goes past, which keeps the time linear


def forward_copies(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """A tensor that is copied into a larger one, to pad or concatenate it, lives there from the start."""
    result, users, dropped = list(steps), buffer_users(steps), set[int]()
    for position, step in enumerate(result):
        if not (copy := _as_copy(step)) or not _may_forward(copy, pinned):
            continue
        (source,), (target,) = copy.inputs, copy.outputs
        others, rivals = (users[view.buffer] - dropped - {position} for view in (source, target))
        if len(rivals) > FURTHEST or any(
            overlap(target, view) for at in rivals for view in result[at].outputs
        ):
            continue
        if any(view.buffer is source.buffer for at in others if at > position for view in result[at].outputs):
            continue
        redirected = {at: nest for at in others if (nest := _redirected(result[at], copy))}
        if len(redirected) == len(others):
            for at, nest in redirected.items():
                result[at] = nest
            users[target.buffer] |= others
            dropped.add(position)
    return [step for position, step in enumerate(result) if position not in dropped]


def _as_copy(step: Step | None) -> Nest | None:
    if isinstance(step, Nest) and [i.op for i in step.code] == ["load", "store"]:
        return step.coalesced()
    return None


def _is_whole(view: View) -> bool:
    return view.is_contiguous and view.size * view.dtype.itemsize == view.buffer.nbytes


def _may_forward(copy: Nest, pinned: Collection[Buffer]) -> bool:
    """Only between scratch buffers, and only if the source's runs stay runs, which its users count on."""
    (source,), (target,) = copy.inputs, copy.outputs
    are_scratch = (
        source.buffer.storage is None and target.buffer.storage is None and source.buffer not in pinned
    )
    keeps_runs = not target.shifts and target.strides[-1:] == source.strides[-1:]
    return are_scratch and keeps_runs and _is_whole(source) and source.buffer is not target.buffer


def _redirected(step: Step, copy: Nest) -> Nest | None:
    """The step with the copy's target in place of its source, if its views fit there."""
    (source,) = copy.inputs
    if not isinstance(step, Nest):
        return None
    views = step.inputs + step.outputs
    at = next((at for at, view in enumerate(views) if view.buffer is source.buffer), None)
    if at is None:
        return None if any(view.buffer is source.buffer for view in step.views()) else step
    if (aligned := onto_producer_loops(step, views[at], copy, source)) is None:
        return None
    nest, moved = aligned
    old = (nest.inputs + nest.outputs)[at]
    return _redirected(nest.with_views(lambda v: moved.outputs[0] if v == old else v, nest.output_rank), copy)


def update_state_in_place(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    """A scratch buffer that takes in the old state, and hands back the new, becomes the state itself.

    A streaming layer then moves its history down once in each run, and needs no second copy of it.
    """
    result, users = dict(enumerate(steps)), buffer_users(steps)
    for position, step in enumerate(steps):
        back = _as_copy(step)
        if result[position] is not step or not back or not _is_whole(back.outputs[0]):
            continue
        (new,), (state,) = back.inputs, back.outputs
        if (
            not new.is_contiguous
            or new.buffer.storage is not None
            or new.buffer in pinned
            or state.buffer.storage is None
        ):
            continue
        first, last = min(users[new.buffer]), max(users[new.buffer])
        everyone = (users[new.buffer] | users[state.buffer]) - {position}
        is_straight = not any(isinstance(other, Label | Jump) for other in steps[first:last])
        is_final = not any(
            view.buffer is new.buffer for at in everyone if at > position for view in steps[at].outputs
        )
        is_unused_meanwhile = max(users[state.buffer] - {position}, default=-1) == first
        nests = {at: nest for at in everyone if isinstance(nest := result.get(at), Nest)}
        if (
            is_straight
            and is_final
            and is_unused_meanwhile
            and len(nests) == len(everyone)
            and _moves_down(result[first], state, new)
        ):
            storage = np.zeros(new.buffer.nbytes, np.uint8)
            storage[new.offset :][: state.buffer.nbytes] = state.buffer.storage.view(np.uint8)
            rehome = partial(_rehomed, View.state(storage).buffer, {new.buffer: 0, state.buffer: new.offset})
            result |= {at: nest.with_views(rehome, nest.output_rank) for at, nest in nests.items()}
            del result[position]
    return list(result.values())


def _moves_down(step: Step, state: View, new: View) -> bool:
    """Whether it shifts the state towards lower addresses, which is safe in place."""
    if not (copy := _as_copy(step)) or not all(view.is_contiguous for view in copy.views()):
        return False
    (source,), (target,) = copy.inputs, copy.outputs
    return (
        source.buffer is state.buffer
        and target.buffer is new.buffer
        and target.offset < new.offset + source.offset
    )


def _rehomed(home: Buffer, offsets: Mapping[Buffer, int], view: View) -> View:
    shifts = tuple(shift._replace(indices=_rehomed(home, offsets, shift.indices)) for shift in view.shifts)
    buffer, offset = (home, offsets[view.buffer]) if view.buffer in offsets else (view.buffer, 0)
    return dataclasses.replace(view, buffer=buffer, offset=view.offset + offset, shifts=shifts)


def postpone_copies(steps: Sequence[Step]) -> list[Step]:
    """Read state, and fill borders, only just before they are needed."""
    result = list(steps)
    for position in reversed(range(len(result))):
        step = result[position]
        if not isinstance(step, Nest) or step.reduction or any(view.shifts for view in step.views()):
            continue
        if all(v.buffer.storage is not None for v in step.inputs) and all(
            v.buffer.storage is None for v in step.outputs
        ):
            later = result[position + 1 : position + FURTHEST]
            passed = next(
                (count for count, other in enumerate(later) if _must_follow(other, step)), len(later)
            )
            result.insert(position + passed, result.pop(position))
    return result


def _must_follow(later: Step, step: Step) -> bool:
    return (
        isinstance(later, Label | Jump)
        or not {view.buffer for view in later.reads()}.isdisjoint(view.buffer for view in step.outputs)
        or any(overlap(one, other) for one in later.outputs for other in step.inputs + step.outputs)
    )
