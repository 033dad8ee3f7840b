"""The loop nest of every kernel. For a convolution it reads:

    for each tile of a few pixels by a few vectors of channels:      _kept_loops
        sums = 0, in registers
        for each kernel row:                                         _fold_loops
            for each few cells of that row:
                sums += inputs * weights                             _accumulate
        for each vector of the tile:                                 _finish
            store(requantize(sums + bias)), or whatever was fused

A map is the same with no sums. A last tile or vector overlaps its neighbour, so none is ever partial.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

from ..program import identity
from ..view import Shape
from .access import Access, Shifts, lane_offsets, starts
from .arithmetic import Arithmetic
from .kernel import Kernel
from .nest import MEMORY_OPS
from .records import Field
from .schedule import split_code, sums_access
from .target import Level
from .vectors import (
    BIT,
    BYTE,
    I64,
    POINTER,
    Builder,
    Vector,
    constant,
    integer,
    integers,
    stored_type,
    vector_type,
)

KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64])
"""(record, begin, end): run those turns of the shared loop."""

Walk: TypeAlias = tuple[int, Shape, Shape, Shifts]
Cursors: TypeAlias = dict[Walk, Vector]
"""For each way of walking through a buffer, the pointer to where the enclosing loops stand."""
Sums: TypeAlias = Sequence[Vector]


def _walk(access: Access) -> Walk:
    return access.slot, access.strides, access.tile_strides, access.moved


class LoopNest:
    def __init__(self, module: Any, name: str, kernel: Kernel, level: Level) -> None:
        function = ir.Function(module, KERNEL_TYPE, name)
        function.attributes.add("nounwind")
        self.builder = Builder(function.append_basic_block())
        self.arithmetic = Arithmetic(self.builder, level)
        self.record, self.begin, self.end = function.args
        self.code, self.shape, self.kept, self.plan, self.shared = kernel
        self.terms, self.fold, self.after = split_code(self.code)

    def emit(self) -> None:
        builder = self.builder
        accesses = [part for i in self.code if i.op in MEMORY_OPS for part in i.detail.parts()]
        slots = {
            slot: builder.word(self.record, Field.POINTERS + slot, POINTER)
            for slot in {a.slot for a in accesses}
        }
        self.last_start = builder.word(self.record, Field.LAST_START)
        if self.fold is not None:
            self.sums = sums_access(self.code[self.fold], self.plan.tile, self.plan.block, self.kept)
            size = math.prod(self.plan.tile[: self.kept]) * self.sums.dtype.itemsize
            self.finished = builder.alloca(BYTE, size)
            self.finished.type, self.finished.align = POINTER, 64
        cursors: Cursors = {}
        for access in reversed(accesses):  # indices before what they index
            if _walk(access) not in cursors:
                cursors[_walk(access)] = self._shifted(slots[access.slot], access.moved, cursors, ())
        self._kept_loops(self.plan.order, cursors)
        builder.ret_void()

    def _kept_loops(self, axes: Sequence[int], cursors: Cursors) -> None:
        if axes:
            axis, size = axes[0], None if axes[0] == self.shared else self.shape[axes[0]]
            self._cover(axis, size, self.plan.tile[axis], cursors, lambda at: self._kept_loops(axes[1:], at))
        elif self.fold is None:
            self._evaluate(self.after, cursors, self.plan.finish)
        elif self.plan.direct:
            sums = self._fold_loops(self.kept, cursors, self._empty_sums())
            self._finish_in_registers(cursors, sums)
        else:
            self._store_sums(self._fold_loops(self.kept, cursors, self._empty_sums()))
            self._finish(0, cursors | {_walk(self.sums): self.finished})

    def _fold_loops(self, axis: int, cursors: Cursors, sums: Sums) -> Sums:
        if axis == len(self.shape):  # there is no fold axis left: it had one cell
            return self._accumulate(cursors, sums, [0])
        size, step, lanes = self.shape[axis], self.plan.tile[axis], self.plan.block[axis]
        innermost = axis == len(self.shape) - 1

        def turn(index: Vector, *sums: Vector) -> Sums:
            moved = self._advance(cursors, axis, step, index)
            if innermost:
                return self._accumulate(moved, sums, range(0, step, lanes))
            return self._fold_loops(axis + 1, moved, sums)

        turns = size // step
        sums = self.builder.repeat(integer(0), integer(turns), turn, sums) if turns > 1 else turn(None, *sums)
        if rest := size % lanes:  # a last vector, whose first lanes have been counted already
            fresh = integers((0,) * (lanes - rest) + (1,) * rest, BIT)
            updated = self._accumulate(cursors, sums, [size - lanes])
            sums = [self.builder.select(fresh, new, old) for new, old in zip(updated, sums, strict=True)]
        return sums

    def _accumulate(self, cursors: Cursors, sums: Sums, taps: Sequence[int]) -> Sums:
        """Update every vector of the tile, at each of these cells of the innermost axis."""
        assert self.fold is not None
        _, dtype, args, how = self.code[self.fold]
        updates = [(n, corner, tap) for tap in taps for n, corner in enumerate(self._corners())]
        if self.plan.sliding:  # finish with each input while it is in a register
            strides = self.code[self.terms[0]].detail.strides
            updates.sort(key=lambda update: np.dot(update[1], strides) + update[2] * strides[-1])
        updated, known, current = list(sums), dict[Any, Vector](), None
        for n, corner, tap in updates:
            if tap != current and not self.plan.sliding:
                known, current = {}, tap
            cell = (*corner[:-1], corner[-1] + tap) if corner else ()
            values = self._evaluate(self.terms, cursors, self.plan.block, cell, known)
            updated[n] = self.arithmetic.accumulate(how, dtype, updated[n], *(values[arg] for arg in args))
        return updated

    def _corners(self) -> list[Shape]:
        """The first cell of each vector of sums in a tile."""
        tile, block = self.plan.tile, self.plan.block
        axes = [starts(tile[axis], block[axis]) if axis < self.kept else [0] for axis in range(len(tile))]
        return list(itertools.product(*axes))

    def _combiner(self) -> np.ufunc:
        assert self.fold is not None
        ufunc: np.ufunc = getattr(np, self.code[self.fold].detail, np.add)
        return ufunc

    def _empty_sums(self) -> Sums:
        dtype = self.sums.dtype
        empty = constant(identity(self._combiner(), dtype).tobytes(), dtype, math.prod(self.plan.block))
        return [empty] * len(self._corners())

    def _store_sums(self, sums: Sums) -> None:
        builder, dtype, strides = self.builder, self.sums.dtype, self.sums.strides
        if math.prod(self.plan.block[self.kept :]) == 1:
            offsets = lane_offsets(self.plan.block, strides)
            for vector, corner in zip(sums, self._corners(), strict=True):
                builder.store_lanes(
                    vector, builder.at(self.finished, int(np.dot(corner, strides))), offsets, dtype
                )
            return
        joined = builder.join(sums)  # fold neighbouring lanes together, until each vector is down to one
        for _ in range(self.plan.block[-1].bit_length() - 1):
            halves = [builder.pick(joined, range(first, joined.type.count, 2)) for first in (0, 1)]
            joined = self.arithmetic.apply(self._combiner().__name__, dtype, dtype, *halves)
        builder.store(builder.pick(joined, range(len(sums))), self.finished, align=1)

    def _finish_in_registers(self, cursors: Cursors, sums: Sums) -> None:
        count, known = math.prod(self.plan.finish) // math.prod(self.plan.block), {}
        for first, corner in list(enumerate(self._corners()))[::count]:
            joined = self.builder.join(sums[first : first + count])
            known[self.fold,] = self.builder.pick(joined, range(math.prod(self.plan.finish)))
            self._evaluate(self.after, cursors, self.plan.finish, corner, known)

    def _finish(self, axis: int, cursors: Cursors) -> None:
        if axis == self.kept:
            self._evaluate(self.after, cursors, self.plan.finish)
        else:
            size, step = self.plan.tile[axis], self.plan.finish[axis]
            self._cover(axis, size, step, cursors, lambda at: self._finish(axis + 1, at))

    def _cover(
        self, axis: int, size: int | None, step: int, cursors: Cursors, body: Callable[[Cursors], None]
    ) -> None:
        """Loop over an axis, `step` cells at a time. Without a size, over the turns that the caller gave."""

        def turn(index: Vector) -> Sums:
            last = self.last_start if size is None else integer(size - step)
            overlaps = step > 1 and (size is None or size % step > 0)
            body(self._advance(cursors, axis, step, index, last if overlaps else None))
            return ()

        if size is None:
            self.builder.repeat(self.begin, self.end, turn)
        elif size > step:
            self.builder.repeat(integer(0), integer(-(-size // step)), turn)
        else:
            body(cursors)

    def _advance(self, cursors: Cursors, axis: int, step: int, index: Vector, last: Vector = None) -> Cursors:
        if index is None:
            return cursors
        builder = self.builder
        start = builder.mul(index, integer(step))
        if last is not None:
            start = builder.intrinsic("llvm.smin.i64", I64, start, last)
        moved = dict(cursors)
        for walk, pointer in cursors.items():
            _, strides, tile_strides, _ = walk
            count, stride = (
                (index, tile_strides[axis]) if axis < len(tile_strides) else (start, strides[axis])
            )
            if stride:
                moved[walk] = builder.at(pointer, builder.mul(count, integer(stride)))
        return moved

    def _evaluate(
        self, positions: Sequence[int], cursors: Cursors, block: Shape, cell: Shape = (), known: Any = None
    ) -> dict[int, Vector]:
        """Emit instructions for the vector that starts at `cell`, reusing the `known` loads and results."""
        values: dict[int, Vector] = {}
        known = {} if known is None else known
        for position in positions:
            op, dtype, args, detail = self.code[position]
            operands = [] if op == "fold" else [values[arg] for arg in args]
            key = (
                position,
                *map(id, operands),
                *(_offset(p, cell) for p in (detail.parts() if op in ("load", "store") else ())),
            )
            if key in known:
                pass
            elif op in ("load", "fold"):
                known[key] = self._load(detail if op == "load" else self.sums, cursors, block, cell)
            elif op == "store":
                known[key] = self._store(operands[0], detail, cursors, block, cell)
            elif op == "constant":
                known[key] = constant(detail, dtype, math.prod(block))
            elif op in MEMORY_OPS:
                known[key] = getattr(self.arithmetic, op)(
                    self._address(detail, cursors, ()), operands[0], dtype
                )
            else:
                known[key] = self.arithmetic.apply(
                    op, self.code[args[0]].dtype, dtype, *operands, detail=detail
                )
            values[position] = known[key]
        return values

    def _address(self, access: Access, cursors: Cursors, cell: Shape) -> Vector:
        pointer = self.builder.at(cursors[_walk(access)], _offset(access, cell))
        return self._shifted(pointer, access.shifts, cursors, cell)

    def _shifted(self, pointer: Vector, shifts: Shifts, cursors: Cursors, cell: Shape) -> Vector:
        builder = self.builder
        for indices, stride in shifts:
            index = builder.load(self._address(indices, cursors, cell), align=1, typ=I64)
            pointer = builder.at(pointer, builder.mul(index, integer(stride)))
        return pointer

    def _load(self, access: Access, cursors: Cursors, block: Shape, cell: Shape) -> Vector:
        builder, offsets = self.builder, lane_offsets(block, access.strides)
        if access.shifts and access.is_gathered(block):
            places = integers(offsets, I64)
            for indices, stride in access.shifts:
                index = self._load(indices, cursors, block, cell)
                places = builder.add(places, builder.mul(index, integers((stride,) * len(offsets), I64)))
            start = self._address(access._replace(shifts=()), cursors, cell)
            loaded = builder.gather(start, places, stored_type(access.dtype))
        else:
            loaded = builder.load_lanes(self._address(access, cursors, cell), offsets, access.dtype)
        if access.dtype.kind == "b":
            return builder.icmp_unsigned("!=", loaded, integers((0,) * len(offsets), BYTE))
        return loaded

    def _store(self, value: Vector, access: Access, cursors: Cursors, block: Shape, cell: Shape) -> Vector:
        if access.dtype.kind == "b":
            value = self.builder.zext(value, vector_type(BYTE, value.type.count))
        offsets = lane_offsets(block, access.strides)
        self.builder.store_lanes(value, self._address(access, cursors, cell), offsets, access.dtype)
        return value


def _offset(access: Access, cell: Shape) -> int:
    return access.offset + sum([at * stride for at, stride in zip(cell, access.strides, strict=False)])
