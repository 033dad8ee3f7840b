"""The loop nest of every kernel. For a convolution it reads:

    for each tile of a few pixels by a few vectors of channels:      tile_loops
        sums = 0, in registers
        for each kernel row:                                         _fold_loops
            for each few cells of that row:
                sums += inputs * weights                             _accumulate
        for each vector of the tile:                                 _finish_...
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
from .access import starts
from .arithmetic import Arithmetic
from .body import Body, Cursors, Known
from .kernel import Kernel
from .nest import MEMORY_OPS
from .records import Field
from .schedule import split_code, sums_access
from .target import Level
from .vectors import BIT, BYTE, I64, POINTER, Builder, Vector, constant, integer, integers

KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [POINTER, I64, I64])
"""(record, begin, end): run those turns of the shared loop."""

Sums: TypeAlias = Sequence[Vector]


def emit_kernel(module: Any, name: str, kernel: Kernel, level: Level) -> None:
    function = ir.Function(module, KERNEL_TYPE, name)
    function.attributes.add("nounwind")
    builder, (record, begin, end) = Builder(function.append_basic_block()), function.args
    cursors = Cursors(builder)
    accesses = [part for i in kernel.code if i.op in MEMORY_OPS for part in i.detail.parts()]
    buffers = {
        slot: builder.word(record, Field.POINTERS + slot, POINTER) for slot in {a.slot for a in accesses}
    }
    for access in reversed(accesses):  # indices before what they index
        cursors.start(access, buffers[access.slot])
    last_start, arithmetic = builder.word(record, Field.LAST_START), Arithmetic(builder, level)
    before, fold, after = split_code(kernel.code)
    finish = Body(kernel.code, after, kernel.schedule.finish, arithmetic)
    emit_tile = finish.emit if fold is None else _Fold(kernel, before, fold, finish, arithmetic).emit_tile

    def tile_loops(axes: Sequence[int], cursors: Cursors) -> None:
        if not axes:
            emit_tile(cursors)
            return
        axis, step = axes[0], kernel.schedule.tile[axes[0]]

        def turn(index: Vector) -> Sums:
            tile_loops(axes[1:], cursors.advanced(axis, step, index, last_start if step > 1 else None))
            return ()

        if axis == kernel.shared:
            builder.repeat(begin, end, turn)
        else:
            _cover(cursors, axis, kernel.shape[axis], step, lambda moved: tile_loops(axes[1:], moved))

    tile_loops(kernel.schedule.order, cursors)
    builder.ret_void()


def _cover(cursors: Cursors, axis: int, size: int, step: int, body: Callable[[Cursors], None]) -> None:
    """Loop over an axis, `step` cells at a time."""

    def turn(index: Vector) -> Sums:
        body(cursors.advanced(axis, step, index, integer(size - step) if size % step else None))
        return ()

    if size > step:
        cursors.builder.repeat(integer(0), integer(-(-size // step)), turn)
    else:
        body(cursors)


class _Fold:
    """One tile of a kernel that sums, or folds in some other way."""

    def __init__(
        self, kernel: Kernel, terms: Sequence[int], fold: int, finish: Body, arithmetic: Arithmetic
    ) -> None:
        code, self.shape, self.kept, self.plan, _ = kernel
        tile, block = self.plan.tile, self.plan.block
        self.fold, self.first_term = code[fold], code[terms[0]]
        self.terms, self.finish = Body(code, terms, block, arithmetic), finish
        self.arithmetic, self.builder = arithmetic, arithmetic.builder
        self.combiner: np.ufunc = getattr(np, self.fold.detail, np.add)
        along = [starts(tile[axis], block[axis]) if axis < self.kept else [0] for axis in range(len(tile))]
        self.corners = list(itertools.product(*along))  # the first cell of each vector of sums
        self.in_memory = sums_access(self.fold, tile, block, self.kept)
        self.stack = self.builder.alloca(BYTE, math.prod(tile[: self.kept]) * self.fold.dtype.itemsize)
        self.stack.type, self.stack.align = POINTER, 64

    def emit_tile(self, cursors: Cursors) -> None:
        dtype = self.fold.dtype
        empty = constant(identity(self.combiner, dtype).tobytes(), dtype, math.prod(self.plan.block))
        sums = self._fold_loops(self.kept, cursors, [empty] * len(self.corners))
        if self.plan.direct:
            self._finish_in_registers(cursors, sums)
        else:
            cursors.start(self.in_memory, self.stack)
            self._store(cursors, sums)
            self._finish_from_memory(0, cursors)

    def _fold_loops(self, axis: int, cursors: Cursors, sums: Sums) -> Sums:
        if axis == len(self.shape):  # the fold has a single cell
            return self._accumulate(cursors, sums, [0])
        size, step, lanes = self.shape[axis], self.plan.tile[axis], self.plan.block[axis]

        def inside(cursors: Cursors, sums: Sums) -> Sums:
            if axis + 1 < len(self.shape):
                return self._fold_loops(axis + 1, cursors, sums)
            return self._accumulate(cursors, sums, range(0, step, lanes))

        def turn(index: Vector, *sums: Vector) -> Sums:
            return inside(cursors.advanced(axis, step, index), sums)

        turns = size // step
        sums = (
            self.builder.repeat(integer(0), integer(turns), turn, sums)
            if turns > 1
            else inside(cursors, sums)
        )
        if rest := size % lanes:  # a last vector, whose first lanes have been counted already
            fresh = integers((0,) * (lanes - rest) + (1,) * rest, BIT)
            updated = self._accumulate(cursors, sums, [size - lanes])
            sums = [self.builder.select(fresh, new, old) for new, old in zip(updated, sums, strict=True)]
        return sums

    def _accumulate(self, cursors: Cursors, sums: Sums, taps: Sequence[int]) -> Sums:
        """Update every vector of the tile, at each of these cells of the innermost axis."""
        _, dtype, args, how = self.fold
        updates = [
            (n, tap, (*corner[:-1], corner[-1] + tap) if tap else corner)
            for tap in taps
            for n, corner in enumerate(self.corners)
        ]
        if self.plan.sliding:  # be done with each input while it is in a register
            updates.sort(key=lambda update: self.first_term.detail.at(update[2]))
        updated, known = list(sums), {tap: Known() for tap in taps}
        for n, tap, cell in updates:
            values = self.terms.emit(cursors, cell, known[taps[0] if self.plan.sliding else tap])
            updated[n] = self.arithmetic.accumulate(how, dtype, updated[n], *(values[arg] for arg in args))
        return updated

    def _finish_in_registers(self, cursors: Cursors, sums: Sums) -> None:
        lanes, known = math.prod(self.plan.finish), Known()
        count = lanes // math.prod(self.plan.block)
        for first in range(0, len(sums), count):
            joined = self.builder.pick(self.builder.join(sums[first : first + count]), range(lanes))
            self.finish.emit(cursors, self.corners[first], known, joined)

    def _finish_from_memory(self, axis: int, cursors: Cursors) -> None:
        tile, finish = self.plan.tile, self.plan.finish
        if axis == self.kept:
            self.finish.emit(cursors, sums=cursors.load(self.in_memory, finish, ()))
        else:
            _cover(
                cursors,
                axis,
                tile[axis],
                finish[axis],
                lambda moved: self._finish_from_memory(axis + 1, moved),
            )

    def _store(self, cursors: Cursors, sums: Sums) -> None:
        builder, block, dtype = self.builder, self.plan.block, self.fold.dtype
        if math.prod(block[self.kept :]) == 1:
            for vector, corner in zip(sums, self.corners, strict=True):
                cursors.store(vector, self.in_memory, block, corner)
            return
        joined = builder.join(sums)  # fold neighbouring lanes together, until each vector is down to one
        for _ in range(block[-1].bit_length() - 1):
            halves = [builder.pick(joined, range(first, joined.type.count, 2)) for first in (0, 1)]
            joined = self.arithmetic.apply(self.combiner.__name__, dtype, dtype, *halves)
        builder.store(builder.pick(joined, range(len(sums))), self.stack, align=1)
