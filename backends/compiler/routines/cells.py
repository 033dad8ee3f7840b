"""The inside of a routine's loops: a nest's instructions, written for one register of a tile."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ...view import Shape, View
from ..ir.nest import Instruction
from ..ir.statements import BYTE, INT, POINTER, Operand, literal
from .walk import Address, Walk

Known: TypeAlias = dict[Hashable, Operand]
"""Values that neighbouring cells of a tile have computed already."""


class Corner(NamedTuple):
    """The first cell of one register of a tile. Its lanes lie along the last output axis."""

    cell: Shape
    lanes: int


class Slot(NamedTuple):
    """Where a weight lies in the stream."""

    address: Address
    nibble: int | None = None  # which half of that byte, if weights are packed in halves


class Cells:
    def __init__(
        self, code: Sequence[Instruction], rank: int, walk: Walk, streamed: Collection[View]
    ) -> None:
        self._code, self._columns, self._streamed = code, rank - 1, streamed
        self._walk, self._writer = walk, walk.writer

    def evaluate(
        self,
        positions: Sequence[int],
        corner: Corner,
        known: Known,
        sums: Operand | None = None,
        slots: Mapping[Hashable, Slot] | None = None,
    ) -> dict[int, Operand]:
        """The values of some instructions, by position. A value stays a scalar while its lanes agree."""
        values: dict[int, Operand] = {}
        for position in positions:
            op, dtype, args, detail = self._code[position]
            if op == "reduce" or op == "constant":
                values[position] = sums if op == "reduce" and sums else Operand("", dtype, literal=detail)
                continue
            operands = [values[arg] for arg in args]
            if op == "store":
                self._store(detail, corner, *operands)
                continue
            key = _elements(detail, corner) if op == "load" else (position, *operands)
            if key not in known:
                if op == "load":
                    known[key] = self._load(detail, corner, (slots or {}).get(key))
                elif op == "lookup":
                    known[key] = self._look_up(detail, *operands)
                else:
                    known[key] = self._writer.emit(op, dtype, *operands, detail=detail)
            values[position] = known[key]
        return values

    def stream_weights(self, weights: View, corners: Sequence[Corner], nibbles: bool) -> dict[Hashable, Slot]:
        """Put the weights of these cells next in the stream, in the order of their first use."""
        distinct: dict[Hashable, Corner] = {}
        for corner in corners:
            distinct.setdefault(_elements(weights, corner), corner)
        if not nibbles:
            return {key: Slot(self._stream(weights, corner)) for key, corner in distinct.items()}
        start = self._walk.streamed(weights, [corner.cell for corner in distinct.values()], 1, nibbles=True)
        return {key: Slot(start.further(number // 2), number % 2) for number, key in enumerate(distinct)}

    def is_nonzero(self, value: Operand) -> Operand:
        return self._writer.emit("not_equal", np.bool_, value, literal(0, value.dtype))

    def _lanes(self, view: View, corner: Corner) -> int:
        return corner.lanes if view.varies(self._columns) else 1

    def _stream(self, view: View, corner: Corner) -> Address:
        before, (column, *after) = corner.cell[: self._columns], corner.cell[self._columns :]
        cells = [(*before, column + lane, *after) for lane in range(self._lanes(view, corner))]
        return self._walk.streamed(view, cells, view.dtype.itemsize)

    def _load(self, view: View, corner: Corner, slot: Slot | None) -> Operand:
        if slot is None:
            is_streamed = view in self._streamed
            slot = Slot(self._stream(view, corner) if is_streamed else self._walk.address(view, corner.cell))
        value = self._walk.load(
            slot.address, BYTE if view.dtype == np.bool_ else view.dtype, self._lanes(view, corner)
        )
        if slot.nibble is None:
            return self.is_nonzero(value) if view.dtype == np.bool_ else value
        emit = self._writer.emit
        topmost = emit("left_shift", INT, emit("cast", INT, value), literal(28 - 4 * slot.nibble))
        return emit("right_shift", INT, topmost, literal(28))

    def _store(self, view: View, corner: Corner, value: Operand) -> None:
        stored = self._writer.emit("cast", BYTE, value) if view.dtype == np.bool_ else value
        self._walk.store(self._walk.address(view, corner.cell), self._writer.splat(stored, corner.lanes))

    def _look_up(self, table: View, index: Operand) -> Operand:
        writer, (cursor, offset, _) = self._writer, self._walk.address(table, ())
        dtype = BYTE if table.dtype == np.bool_ else table.dtype
        if index.lanes > 1:
            start = writer.moved(cursor.pointer, offset - cursor.position)
            entry = writer.emit("gather", dtype, start, index, lanes=index.lanes)
        else:
            distance = (
                index if dtype.itemsize == 1 else writer.emit("multiply", INT, index, literal(dtype.itemsize))
            )
            moved = replace(cursor, pointer=writer.emit("offset", POINTER, cursor.pointer, distance))
            entry = self._walk.load(Address(moved, offset, dtype.itemsize), dtype)
        return self.is_nonzero(entry) if table.dtype == np.bool_ else entry


def _elements(view: View, corner: Corner) -> Hashable:
    """Equal for the accesses of one tile that touch the same elements."""
    moves = (zip(corner.cell, part.strides, strict=False) for part in view.parts())
    return view, corner.lanes, *[sum([at * stride for at, stride in pairs]) for pairs in moves]
