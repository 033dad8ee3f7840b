"""Sinking: what was computed for all of a loop's turns at once is computed by each turn for itself.

A recurrent layer projects its whole input first. That is fast on the host, but a microcontroller has no room
for the result.
"""

import dataclasses
from collections.abc import Collection, Sequence

from ...steps import Jump, Label, Step
from ...view import Buffer, Shift, View
from ..ir.nest import Nest
from .aliasing import buffer_users

FURTHEST = 20  # steps before a loop


def sink_into_loops(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    result = list(steps)
    for jump in [step for step in steps if isinstance(step, Jump) and step.target.turns > 1]:
        for position in reversed(range(result.index(jump.target))[-FURTHEST:]):
            if isinstance(step := result[position], Label | Jump):
                break
            if isinstance(step, Nest) and len(step.outputs) == 1 and step.outputs[0].buffer not in pinned:
                loop = range(result.index(jump.target), result.index(jump))
                result = _sunk(result, position, step.coalesced(), loop) or result
    return result


def _sunk(steps: list[Step], position: int, nest: Nest, loop: range) -> list[Step] | None:
    buffer = nest.outputs[0].buffer
    readers = {at: steps[at] for at in buffer_users(steps)[buffer] - {position}}
    if not (turn := _turn_that_reads(buffer, readers, steps, loop)) or not (rows := _in_rows(nest, turn)):
        return None
    changed = {view.buffer for step in steps[position + 1 : loop.stop] for view in step.outputs}
    if any(view.buffer in changed or view.shifts for view in nest.views()):
        return None
    counter, one_row = turn.indices.compact().reshape(), Buffer(turn.stride)

    def shrunk(view: View) -> View:
        return dataclasses.replace(view, buffer=one_row, shifts=()) if view.buffer is buffer else view

    def current(view: View) -> View:
        shift = Shift(counter.broadcast_to(view.shape[1:]), view.strides[0], turn.limit)
        return shrunk(dataclasses.replace(view[0], shifts=(shift,) if shift.stride else ()))

    result = [
        s.with_views(shrunk, s.output_rank) if at in readers and isinstance(s, Nest) else s
        for at, s in enumerate(steps)
    ]
    result.insert(loop.start + 1, rows.with_views(current, nest.output_rank))
    del result[position]
    return result


def _turn_that_reads(
    buffer: Buffer, readers: dict[int, Step], steps: Sequence[Step], loop: range
) -> Shift | None:
    """The one index by which the loop's nests pick rows of the buffer, if it is set when a turn begins."""
    views = [view for step in readers.values() for view in step.views() if view.buffer is buffer]
    if not views or not all(at in loop and isinstance(step, Nest) for at, step in readers.items()):
        return None
    if any(len(view.shifts) != 1 or view.shifts[0].indices.compact().size > 1 for view in views):
        return None
    turn = views[0].shifts[0]
    alike = {(shift.indices.buffer, shift.stride, shift.limit) for view in views for shift in view.shifts}
    within_a_row = all(dataclasses.replace(view, shifts=()).extent()[1] <= turn.stride for view in views)
    early = {view.buffer for step in steps[loop.start : max(readers) + 1] for view in step.outputs}
    return turn if len(alike) == 1 and within_a_row and turn.indices.buffer not in early else None


def _in_rows(nest: Nest, turn: Shift) -> Nest | None:
    """With a new first axis whose every cell writes one of those rows."""
    if not nest.output_rank or nest.shape[0] % turn.limit or nest.outputs[0].buffer.storage is not None:
        return None
    rows = nest.split_first_axis(nest.shape[0] // turn.limit)
    (out,) = rows.outputs
    return rows if out.strides[0] == turn.stride and out[0].extent()[1] <= turn.stride else None
