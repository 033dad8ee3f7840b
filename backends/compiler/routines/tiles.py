"""The loop nest of every routine. For a convolution it reads:

    for each few pixels:                                 _outputs
        copy their windows into the patch, if any        Dots.fill_patch
        for each few channels:                           _tile
            sums = bias, in registers
            for each few cells of the window:            _accumulate, or Dots.sums
                sums += inputs * weights
            store(requantize(sums))                      the epilogue, with whatever else was fused

A map is the same with no sums. What whole tiles leave over gets a smaller tile.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ...bounds import value_range
from ...program import identity
from ...view import Shape, View
from ..ir.kernel import DeviceSchedule, split_code
from ..ir.nest import Instruction, Nest, needed
from ..ir.statements import INT, Operand, Writer, literal
from ..schedule.registers import gather_loads
from ..targets.microcontroller import Core
from .cells import Cells, Corner, Known
from .dot_forms import FORMS
from .walk import Argument, Walk

ANY_OFFSET = 1 << 30


class TiledNest:
    """A nest as a routine. Its axis 0 is the band, of which one call runs one."""

    def __init__(self, nest: Nest, schedule: DeviceSchedule, core: Core) -> None:
        self.nest, self.schedule, self._writer = nest, schedule, Writer()
        max_offset = (
            ANY_OFFSET if schedule.skips_zeros else core.max_offset
        )  # a pointer may not step within a branch
        self._walk = walk = Walk(self._writer, len(nest.shape) + 1, max_offset)
        # Dots across a vector give scalars, to which a vector of biases is added more cheaply afterwards.
        code, self._bias = (
            (nest.code, []) if schedule.dots and schedule.lanes > 1 else _starting_from_bias(nest)
        )
        self._terms, self._epilogue = split_code(nest.code)[0], split_code(code)[2]
        self._streamed, axes = _streamed_constants(nest)
        self._cells = Cells(code, nest.output_rank, walk, self._streamed)
        self._is_safe = _never_overflows(nest, self._bias)

        for view in (view for view in nest.inputs if view not in self._streamed):
            walk.add(view, "table" if view.buffer.constant else "input")
        for view in nest.outputs:
            walk.add(view, "output")
        self._dots = FORMS[schedule.dots](nest, schedule, walk) if schedule.dots else None
        self.patch = self._dots.patch if self._dots else None
        if self._streamed:
            walk.add_stream(axes)
        if 0 in axes:
            walk.stream.open(0, nest.shape[0], 1)
        self._outputs((1,))
        self._band_bytes = walk.stream.close() if 0 in axes else 0
        routine = self._writer.routine()
        self.routine = routine._replace(body=gather_loads(routine.body, core))

    def arguments(self) -> list[Argument]:
        """This packs the weights."""
        if not self._streamed:
            return self._walk.arguments
        return [
            *self._walk.arguments,
            Argument(View.of(self._walk.stream.pack()).buffer, 0, self._band_bytes),
        ]

    def _outputs(self, extent: Shape) -> None:
        """`extent` is the tile's size along the axes whose loops are open."""
        axis, rank = len(extent), self.nest.output_rank
        if axis == rank:
            self._tile(extent)
            return
        if self._dots and self.patch and axis == rank - 1:
            self._dots.fill_patch(extent)
        size, step = self.nest.shape[axis], self.schedule.tile[axis]
        self._walk.cover(axis, size, step, lambda cells: self._outputs((*extent, cells)))

    def _tile(self, extent: Shape) -> None:
        writer, rank, lanes, width = self._writer, len(extent), self.schedule.lanes, extent[-1]
        whole = width - width % lanes
        columns = [(at, lanes) for at in range(0, whole, lanes)] + [(at, 1) for at in range(whole, width)]
        rows = list(itertools.product(*map(range, extent[:-1])))
        corners = [Corner((*row, at), count) for at, count in columns for row in rows]
        sums: dict[Corner, Operand] = {}
        known: Known = {}
        if self._dots:
            scalars = self._dots.sums(rows, width, lambda cell: self._first_value(Corner(cell, 1), known))
            for corner in corners:
                *row, at = corner.cell
                first, *others = (scalars[*row, at + lane] for lane in range(corner.lanes))
                sums[corner] = (
                    writer.emit("join", INT, first, *others, lanes=corner.lanes) if others else first
                )
        elif self._terms:
            sums = {corner: writer.variable("sum", self._first_value(corner, known)) for corner in corners}
            self._walk.cover_all(
                rank, self.nest.shape[rank:], self.schedule.tile[rank:], partial(self._accumulate, sums)
            )
        for corner in corners:
            self._cells.evaluate(self._epilogue, corner, known, sums.get(corner))

    def _first_value(self, corner: Corner, known: Known) -> Operand:
        assert self.nest.reduction
        _, dtype, _, how = self.nest.reduction
        if self._bias:
            return self._writer.splat(
                self._cells.evaluate(self._bias, corner, known)[self._bias[-1]], corner.lanes
            )
        return self._writer.splat(literal(identity(getattr(np, how, np.add), dtype), dtype), corner.lanes)

    def _accumulate(self, sums: dict[Corner, Operand], extent: Shape) -> None:
        """Update every sum of the tile, at each cell that one turn of the reduction's loops takes."""
        writer, reduction, weights, known = self._writer, self.nest.reduction, self.nest.weights, Known()
        assert reduction
        taps = itertools.product(*map(range, extent))
        updates = [
            (total, corner._replace(cell=corner.cell + tap)) for tap in taps for corner, total in sums.items()
        ]
        slots = (
            self._cells.stream_weights(weights, [c for _, c in updates], self.schedule.nibbles)
            if weights
            else {}
        )

        def input_of(update: tuple[Operand, Corner]) -> int:
            return self._walk.offset(self.nest.code[0].detail, update[1].cell)

        def apply(group: Sequence[tuple[Operand, Corner]]) -> None:
            op = "multiply_add" if reduction.detail == "fma" else reduction.detail
            for total, corner in group:
                values = self._cells.evaluate(self._terms, corner, known, slots=slots)
                terms = [writer.splat(values[arg], corner.lanes) for arg in reduction.args]
                writer.assign(total, op, total, *terms, detail=self._is_safe)

        if self.schedule.by_input:  # be done with each input while it is in a register
            updates.sort(key=input_of)
        if not self.schedule.skips_zeros:
            apply(updates)
            return
        for _, (*group,) in itertools.groupby(updates, input_of):
            bits = writer.emit("bitcast", INT, self._cells.evaluate([0], group[0][1], known)[0])
            with writer.nested("when", self._cells.is_nonzero(bits)):
                apply(group)
            known.clear()  # what the branch loaded is not there after it


def _starting_from_bias(nest: Nest) -> tuple[Sequence[Instruction], list[int]]:
    """If constants are all that is added to a sum of products, it can start from them.

    Gives the code with that addition as the sum, and the positions that compute the constants.
    """
    reduction = split_code(nest.code)[1]
    users = [at for at, instruction in enumerate(nest.code) if reduction in instruction.args]
    if reduction is None or len(users) != 1 or not nest.weights:
        return nest.code, []
    if nest.code[users[0]].op != "add" or nest.code[users[0]].dtype not in (INT, np.float32):
        return nest.code, []
    bias = needed(nest.code, set(nest.code[users[0]].args) - {reduction})
    ops = [nest.code[at].op for at in bias]
    if ops not in (["load"], ["load", "cast"]) or not nest.code[bias[0]].detail.is_constant:
        return nest.code, []
    return [i._replace(op="reduce") if at == users[0] else i for at, i in enumerate(nest.code)], bias


def _never_overflows(nest: Nest, bias: Sequence[int]) -> bool:
    """Whether a sum of integer products is sure to stay within int32, so that C can say it plainly."""
    if not nest.weights or nest.weights.dtype.kind not in "iu" or nest.code[0].dtype.kind not in "iu":
        return False
    views = nest.code[0].detail, nest.weights, *(nest.code[at].detail for at in bias[:1])
    x, weight, *start = (max(map(abs, value_range(view))) for view in views)
    return bool(sum(start) + x * weight * math.prod(nest.shape[nest.output_rank :]) < 2**31)


def _streamed_constants(nest: Nest) -> tuple[set[View], list[int]]:
    """The weights or the largest constant, and others that vary along the same output axes; and the axes."""
    terms = {nest.code[at].detail for at in split_code(nest.code)[0]}
    constants = [
        i.detail for i in nest.code if i.op == "load" and i.detail.is_constant and i.detail not in terms
    ]
    if not (leader := nest.weights or max(constants, key=lambda view: view.compact().size, default=None)):
        return set(), []
    outer = range(nest.output_rank)
    alike = {view for view in constants if all(view.varies(axis) == leader.varies(axis) for axis in outer)}
    patch_axis = len(nest.shape)
    return {leader, *alike}, [*filter(leader.varies, range(leader.ndim)), patch_axis]
