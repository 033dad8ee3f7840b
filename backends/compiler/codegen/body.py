"""The inside of a kernel's loops: its instructions, emitted for one vector of cells."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TypeAlias

from ...view import Shape
from ..ir.access import Access, Shifts, lane_offsets, whole_vector
from ..ir.nest import MEMORY_OPS, Instruction
from .arithmetic import Arithmetic
from .vectors import BYTE, I64, Vector, VectorBuilder, constant, integer, integers, stored_type, vector_type

Known: TypeAlias = dict[Hashable, Vector]
"""Values that were emitted for neighbouring vectors, and need not be again."""


class Cursors:
    """Where the enclosing loops stand: a pointer for each way of walking through a buffer."""

    def __init__(self, builder: VectorBuilder) -> None:
        self.builder = builder
        self._pointers: dict[tuple[Shape, Shape, int, Shifts], Vector] = {}

    def start(self, access: Access, buffer: Vector) -> None:
        """Begin a walk. The indices that move it as a whole are read once, here."""
        self._pointers[_walk(access)] = self._shifted(buffer, access.moved, ())

    def advanced(self, axis: int, step: int, turn: Vector, last: Vector = None) -> Cursors:
        """After some turns of `step` cells along an axis, but no further than the cell `last`."""
        builder, moved = self.builder, Cursors(self.builder)
        cell = builder.mul(turn, builder.index(step))
        if last is not None:
            cell = builder.intrinsic(f"llvm.smin.{cell.type}", cell.type, cell, last)
        for walk, pointer in self._pointers.items():
            strides, tile_strides, *_ = walk
            count, stride = (turn, tile_strides[axis]) if axis < len(tile_strides) else (cell, strides[axis])
            # If LLVM saw this product, it would spend time on turning it into a running sum, for no gain.
            distance = builder.opaque(builder.mul(count, builder.index(stride))) if stride else 0
            moved._pointers[walk] = builder.at(pointer, distance)
        return moved

    def cover(
        self, axes: Sequence[int], shape: Shape, piece: Shape, body: Callable[[Cursors], object]
    ) -> None:
        """Loop over some axes of a shape, a piece at a time."""
        if not (axes := [axis for axis in axes if shape[axis] > piece[axis]]):
            body(self)
            return
        index, size, step = self.builder.index, shape[axes[0]], piece[axes[0]]

        def turn(number: Vector) -> Sequence[Vector]:
            moved = self.advanced(axes[0], step, number, index(size - step) if size % step else None)
            moved.cover(axes[1:], shape, piece, body)
            return ()

        self.builder.repeat(index(0), index(-(-size // step)), turn)

    def address(self, access: Access, cell: Shape = ()) -> Vector:
        pointer = self.builder.at(self._pointers[_walk(access)], access.at(cell))
        return self._shifted(pointer, access.shifts, cell)

    def load(self, access: Access, block: Shape, cell: Shape) -> Vector:
        builder, offsets = self.builder, lane_offsets(block, access.strides)
        if access.shifts and access.is_gathered(block):
            places = integers(offsets, I64)
            for indices, stride in access.shifts:
                steps = builder.mul(self.load(indices, block, cell), integers((stride,) * len(offsets), I64))
                places = builder.add(places, steps)
            start = self.address(access._replace(shifts=()), cell)
            loaded = builder.gather(start, places, stored_type(access.dtype))
        elif access.weights and (whole := whole_vector(offsets, access.dtype.itemsize)):
            loaded = builder.load_lanes(self.address(access, cell), whole, access.dtype)
            loaded = builder.pick(loaded, range(len(offsets)))
        else:
            loaded = builder.load_lanes(self.address(access, cell), offsets, access.dtype)
        if access.dtype.kind == "b":
            return builder.icmp_unsigned("!=", loaded, integers((0,) * len(offsets), BYTE))
        return loaded

    def store(self, value: Vector, access: Access, block: Shape, cell: Shape) -> None:
        if access.dtype.kind == "b":
            value = self.builder.zext(value, vector_type(BYTE, value.type.count))
        offsets = lane_offsets(block, access.strides)
        self.builder.store_lanes(value, self.address(access, cell), offsets, access.dtype)

    def _shifted(self, pointer: Vector, shifts: Shifts, cell: Shape) -> Vector:
        for indices, stride in shifts:
            index = self.builder.load(self.address(indices, cell), align=1, typ=I64)
            pointer = self.builder.at(pointer, self.builder.mul(index, integer(stride)))
        return pointer


def _walk(access: Access) -> tuple[Shape, Shape, int, Shifts]:
    return access.strides, access.tile_strides, access.slot, access.moved


class Body:
    """Some of a kernel's instructions, on vectors that each hold a `block` of cells."""

    def __init__(
        self, code: Sequence[Instruction], positions: Sequence[int], block: Shape, arithmetic: Arithmetic
    ) -> None:
        self._code, self._positions, self._block, self._arithmetic = code, positions, block, arithmetic

    def emit(
        self, cursors: Cursors, cell: Shape = (), known: Known | None = None, sums: Vector = None
    ) -> dict[int, Vector]:
        """For the vector that starts at `cell`, whose reduction gave `sums`. Gives the values by position."""
        values: dict[int, Vector] = {}
        known = {} if known is None else known
        for position in self._positions:
            instruction = self._code[position]
            if instruction.op == "reduce":
                values[position] = known[id(sums)] = sums  # held, so that no other value takes its id
                continue
            operands = [values[arg] for arg in instruction.args]
            accesses = instruction.detail.parts() if instruction.op in ("load", "store") else ()
            key = position, *map(id, operands), *(access.at(cell) for access in accesses)
            if key not in known:
                known[key] = self._value(instruction, operands, cursors, cell)
            values[position] = known[key]
        return values

    def hoisted(self, cursors: Cursors, axes: Collection[int]) -> Known:
        """Emit what stays the same along some axes, before their loops."""
        if math.prod(self._block).bit_count() > 1:  # LLVM carries such a vector into a loop lane by lane
            return {}
        steady: list[int] = []
        for position in self._positions:
            op, _, args, detail = self._code[position]
            changes = op in ("reduce", "store") or (op in MEMORY_OPS and any(map(detail.varies, axes)))
            if not changes and set(args).issubset(steady):
                steady.append(position)
        known: Known = {}
        Body(self._code, steady, self._block, self._arithmetic).emit(cursors, known=known)
        return known

    def _value(
        self, instruction: Instruction, operands: Sequence[Vector], cursors: Cursors, cell: Shape
    ) -> Vector:
        op, dtype, args, detail = instruction
        if op == "load":
            return cursors.load(detail, self._block, cell)
        if op == "store":
            cursors.store(operands[0], detail, self._block, cell)
            return operands[0]
        if op == "constant":
            return constant(detail, dtype, math.prod(self._block))
        if op == "assemble":
            return self._arithmetic.assemble(operands, math.prod(self._block), detail)
        if op in MEMORY_OPS:
            return getattr(self._arithmetic, op)(cursors.address(detail), operands[0], dtype)
        return self._arithmetic.apply(op, self._code[args[0]].dtype, dtype, *operands, detail=detail)
