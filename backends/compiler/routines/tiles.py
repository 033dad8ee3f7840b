"""The loop nest of every routine. For a convolution it reads:

    for each few pixels:                                 _outputs
        copy their windows into the patch, if any        Dots.fill_patch
        for each few channels:
            sums = 0, in registers
            for each few cells of the window:            _direct_sums, or Dots.sums
                sums += inputs * weights
            store(requantize(sums + bias))               _epilogue, with whatever else was fused

A map is the same with no sums. What whole tiles leave over gets a smaller tile.
"""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ...bounds import value_range
from ...program import identity
from ...view import Shape, View
from ..ir.kernel import Tiling, split_code
from ..ir.nest import Instruction, Nest, needed
from ..ir.statements import INT, POINTER, Value, Writer, literal
from ..schedule.registers import gather_loads
from ..targets.microcontroller import Core
from .dots import Dots
from .walk import Address, Argument, Walk

BYTE = np.dtype(np.uint8)
NO_LIMIT = 1 << 30  # a pointer may not step within a branch
Known: TypeAlias = dict[Hashable, Value]
"""Values that neighbouring cells of a tile have computed already."""


class Corner(NamedTuple):
    """The first cell of one register of a tile."""

    cell: Shape
    lanes: int


class TiledNest:
    """A nest as a routine. Its axis 0 is the band, of which one call runs one."""

    def __init__(self, nest: Nest, tiling: Tiling, core: Core) -> None:
        self.nest, self.tiling = nest, tiling
        self._terms, self._reduction, self._after = split_code(nest.code)
        self._bias: list[int] = []  # the positions of what the sums start from
        if not (tiling.group and tiling.lanes > 1) and (adding := _adds_bias(nest, self._reduction)):
            self._bias = needed(nest.code, set(nest.code[adding].args) - {self._reduction})
            code = [i._replace(op="reduce") if at == adding else i for at, i in enumerate(nest.code)]
            self._after = needed(
                [i._replace(args=()) if i.op == "reduce" else i for i in code],
                [at for at in self._after if code[at].op == "store"],
            )
            self._code: Sequence[Instruction] = code
        else:
            self._code = nest.code
        self._never_overflows = _never_overflows(nest, self._bias)
        self._writer = Writer()
        self._walk = walk = Walk(
            self._writer, len(nest.shape) + 1, NO_LIMIT if tiling.skips_zeros else core.reach
        )
        self._streamed, axes = _streamed_constants(nest)
        for view in nest.inputs:
            if view not in self._streamed:
                walk.add(view, "table" if view.buffer.constant else "input")
        for view in nest.outputs:
            walk.add(view, "output")
        self._dots = Dots(nest, tiling, core, walk) if tiling.group else None
        self.patch = self._dots.patch if self._dots else None
        self._band_bytes = 0
        if self._streamed:
            walk.add_stream(axes)
        if 0 in axes:
            walk.stream.open(0, nest.shape[0], 1)
        self._outputs((1,))
        if 0 in axes:
            self._band_bytes = walk.stream.close()
        routine = self._writer.routine()
        self.routine = routine._replace(body=gather_loads(routine.body, core))

    def arguments(self) -> list[Argument]:
        """This packs the weights."""
        if not self._streamed:
            return self._walk.arguments
        packed = self._walk.stream.pack()
        return [*self._walk.arguments, Argument(View.of(packed).buffer, 0, self._band_bytes)]

    def _outputs(self, extent: Shape) -> None:
        """`extent` is the tile's size along the axes whose loops are open."""
        axis, rank = len(extent), self.nest.output_rank
        if axis == rank:
            self._tile(extent)
            return
        if self._dots and self.patch and axis == rank - 1:
            self._dots.fill_patch(extent)
        self._walk.cover(
            axis, self.nest.shape[axis], self.tiling.tile[axis], lambda n: self._outputs((*extent, n))
        )

    def _tile(self, extent: Shape) -> None:
        lanes, width = self.tiling.lanes, extent[-1]
        whole = width - width % lanes
        columns = [(at, lanes) for at in range(0, whole, lanes)] + [(at, 1) for at in range(whole, width)]
        rows = list(itertools.product(*map(range, extent[:-1])))
        corners = [Corner((*row, at), count) for at, count in columns for row in rows]
        sums: dict[Corner, Value] = {}
        known: Known = {}

        def first_value(cell: Shape, count: int = 1) -> Value:
            reduction = self.nest.reduction
            assert reduction is not None
            if self._bias:
                return self._evaluate(self._bias, Corner(cell, count), known)[self._bias[-1]]
            return literal(identity(getattr(np, reduction.detail, np.add), reduction.dtype), reduction.dtype)

        if self._dots:
            scalars = self._dots.sums(rows, width, first_value)
            for corner in corners:
                *row, at = corner.cell
                parts = [scalars[*row, at + lane] for lane in range(corner.lanes)]
                sums[corner] = (
                    self._writer.emit("join", INT, *parts, lanes=len(parts)) if parts[1:] else parts[0]
                )
        elif self._reduction is not None:
            sums = {
                c: self._writer.variable("sum", self._writer.spread(first_value(*c), c.lanes))
                for c in corners
            }
            self._direct_sums(sums)
        for corner in corners:
            self._evaluate(self._after, corner, known, sums.get(corner))

    def _direct_sums(self, sums: dict[Corner, Value]) -> None:
        reduction = self.nest.reduction
        assert reduction is not None

        def loops(extent: Shape) -> None:
            axis = self.nest.output_rank + len(extent)
            if axis == len(self.nest.shape):
                self._accumulate(reduction, sums, list(itertools.product(*map(range, extent))))
            else:
                self._walk.cover(
                    axis, self.nest.shape[axis], self.tiling.tile[axis], lambda n: loops((*extent, n))
                )

        loops(())

    def _accumulate(self, reduction: Instruction, sums: dict[Corner, Value], taps: Sequence[Shape]) -> None:
        """Update every sum of the tile, at each of these cells of the reduction."""
        updates = [(corner, Corner(corner.cell + tap, corner.lanes)) for tap in taps for corner in sums]
        known: Known = {}
        places = self._stream_weights([cell for _, cell in updates])
        first = self.nest.code[self._terms[0]]
        if self.tiling.by_input:  # be done with each input while it is in a register
            updates.sort(key=lambda update: self._walk.offset(first.detail, update[1].cell))

        def update(corner: Corner, cell: Corner) -> None:
            values = self._evaluate(self._terms, cell, known, places=places)
            terms = [self._writer.spread(values[arg], corner.lanes) for arg in reduction.args]
            op = "multiply_add" if reduction.detail == "fma" else reduction.detail
            self._writer.assign(sums[corner], op, sums[corner], *terms, detail=self._never_overflows)

        if not self.tiling.skips_zeros:
            for pair in updates:
                update(*pair)
            return
        for _, (*group,) in itertools.groupby(
            updates, lambda pair: self._walk.offset(first.detail, pair[1].cell)
        ):
            (x,) = self._evaluate(self._terms[:1], group[0][1], known).values()
            with self._writer.nested("when", self._is_nonzero(self._writer.emit("bitcast", INT, x))):
                for pair in group:
                    update(*pair)
            known.clear()

    def _stream_weights(self, cells: Sequence[Corner]) -> dict[Hashable, tuple[Address, int]]:
        """Where each weight of one turn lies, in an order that does not depend on the tile's rows."""
        view = next((i.detail for i in self.nest.code[: self._reduction] if i.detail in self._streamed), None)
        if view is None:
            return {}
        distinct = {_place(view, cell): cell for cell in reversed(cells)}
        ordered = list(dict.fromkeys(_place(view, cell) for cell in cells))
        if self.tiling.nibbles:
            start = self._walk.streamed(view, [distinct[key].cell for key in ordered], 1, nibbles=True)
            return {key: (start.further(n // 2), 28 - 4 * (n % 2)) for n, key in enumerate(ordered)}
        return {key: (self._stream(view, distinct[key]), 0) for key in ordered}

    def _stream(self, view: View, corner: Corner) -> Address:
        axis = self.nest.output_rank - 1
        lanes = range(corner.lanes if view.varies(axis) else 1)
        cells = [(*corner.cell[:axis], corner.cell[axis] + lane, *corner.cell[axis + 1 :]) for lane in lanes]
        return self._walk.streamed(view, cells, view.dtype.itemsize)

    def _evaluate(
        self,
        positions: Sequence[int],
        corner: Corner,
        known: Known,
        sums: Value | None = None,
        places: dict[Hashable, tuple[Address, int]] | None = None,
    ) -> dict[int, Value]:
        """Some of the nest's instructions, for one register. A value stays a scalar while its lanes agree."""
        values: dict[int, Value] = {}
        writer = self._writer
        for position in positions:
            op, dtype, args, detail = self._code[position]
            if op == "reduce":
                assert sums is not None
                values[position] = sums
                continue
            operands = [values[arg] for arg in args]
            key = _place(detail, corner) if op in ("load", "store") else (position, *operands)
            if op == "store":
                stored = writer.emit("cast", BYTE, *operands) if dtype.kind == "b" else operands[0]
                self._walk.store(self._walk.address(detail, corner.cell), writer.spread(stored, corner.lanes))
            elif op == "constant":
                values[position] = Value("", dtype, literal=detail)
            else:
                if key not in known:
                    if op == "load":
                        known[key] = self._load(detail, corner, (places or {}).get(key))
                    elif op == "lookup":
                        known[key] = self._look_up(detail, *operands)
                    else:
                        known[key] = writer.emit(op, dtype, *operands, detail=detail)
                values[position] = known[key]
        return values

    def _load(self, view: View, corner: Corner, place: tuple[Address, int] | None) -> Value:
        writer = self._writer
        address, nibble_shift = place or (
            self._stream(view, corner) if view in self._streamed else self._walk.address(view, corner.cell),
            0,
        )
        lanes = corner.lanes if view.varies(self.nest.output_rank - 1) else 1
        if view.dtype.kind == "b":
            return self._is_nonzero(self._walk.load(address, BYTE, lanes))
        value = self._walk.load(address, view.dtype, lanes)
        if not nibble_shift:
            return value
        raised = writer.emit("left_shift", INT, writer.emit("cast", INT, value), literal(nibble_shift))
        return writer.emit("right_shift", INT, raised, literal(28))

    def _look_up(self, table: View, index: Value) -> Value:
        writer, start = self._writer, self._walk.address(table, ())
        if table.dtype.itemsize > 1:
            index = writer.emit("multiply", INT, index, literal(table.dtype.itemsize))
        pointer = writer.emit("offset", POINTER, start.cursor.pointer, index)
        entry = Address(replace(start.cursor, pointer=pointer), start.offset, table.dtype.itemsize)
        return (
            self._is_nonzero(self._walk.load(entry, BYTE))
            if table.dtype.kind == "b"
            else self._walk.load(entry, table.dtype)
        )

    def _is_nonzero(self, value: Value) -> Value:
        return self._writer.emit("not_equal", np.bool_, value, literal(0, value.dtype))


def _never_overflows(nest: Nest, bias: Sequence[int]) -> bool:
    """Whether the types alone keep a sum of products within int32, so that C can say it plainly."""
    bits = sum(
        8 * i.dtype.itemsize - (i.dtype.kind == "i")
        for i in nest.code[: split_code(nest.code)[1]]
        if i.op == "load"
    )
    start = (
        max((abs(bound) for at in bias[:1] for bound in value_range(nest.code[at].detail)), default=0)
        if nest.weights and nest.weights.dtype.kind != "f"
        else 2**31
    )
    return start + (math.prod(nest.shape[nest.output_rank :]) << bits) < 2**31


def _adds_bias(nest: Nest, reduction: int | None) -> int | None:
    """The position at which constants are added to an integer sum, if that is all that uses it."""
    users = [at for at, instruction in enumerate(nest.code) if reduction in instruction.args]
    if len(users) != 1 or not nest.weights or nest.code[users[0]][:2] != ("add", INT):
        return None
    others = needed(nest.code, set(nest.code[users[0]].args) - {reduction or 0})
    first, *casts = [nest.code[at] for at in others] or [nest.code[users[0]]]
    is_bias = first.op == "load" and first.detail.is_constant and all(i.op == "cast" for i in casts)
    return users[0] if is_bias else None


def _place(view: View, corner: Corner) -> Hashable:
    """Equal for the accesses of one tile that touch the same elements."""
    parts = [
        sum([at * stride for at, stride in zip(corner.cell, part.strides, strict=False)])
        for part in view.parts()
    ]
    return view, corner.lanes, *parts


def _streamed_constants(nest: Nest) -> tuple[set[View], list[int]]:
    """The weights or the largest constant, and others that vary along the same output axes; and the axes."""
    constants = [i.detail for i in nest.code if i.op == "load" and i.detail.is_constant]
    if not constants:
        return set(), []
    leader = nest.weights or max(constants, key=lambda view: view.compact().size)
    axes = [axis for axis in range(len(nest.shape)) if leader.varies(axis)]
    outer = [axis for axis in axes if axis < nest.output_rank]
    if leader is not nest.weights and outer != axes:
        return set(), []
    terms = {nest.code[at].detail for at in split_code(nest.code)[0]}
    same = {v for v in constants if v not in terms and outer == [a for a in range(v.ndim) if v.varies(a)]}
    return same | ({leader} if nest.weights else set()), [*axes, len(nest.shape)]
