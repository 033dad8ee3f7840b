"""One tile of a reduction: its sums, the loops that update them, and the epilogue that stores them."""

import itertools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ...program import identity
from ...view import ALIGNMENT, Shape
from ..ir.access import Access, lane_offsets, starts
from ..ir.kernel import Kernel, split_code
from ..ir.nest import Instruction
from ..schedule.vector_tiles import sums_access
from .arithmetic import Arithmetic
from .body import Body, Cursors, Known
from .vectors import BIT, BYTE, POINTER, Vector, constant, integers

Sums: TypeAlias = Sequence[Vector]


def _corners(tile: Shape, block: Shape, output_rank: int) -> list[Shape]:
    """The first cell of each block that it takes to cover a tile's outputs."""
    along = [starts(tile[axis], block[axis]) if axis < output_rank else [0] for axis in range(len(tile))]
    return list(itertools.product(*along))


def _without_bias(code: tuple[Instruction, ...]) -> tuple[Access | None, tuple[Instruction, ...]]:
    """Integer sums can start from their bias, which saves adding it. Gives it, and the code without it."""
    reduction = next(at for at, instruction in enumerate(code) if instruction.op == "reduce")
    user, *others = (at for at, instruction in enumerate(code) if reduction in instruction.args)
    op, dtype, args, _ = code[user]
    is_sum = dtype.kind == "i" and code[reduction].detail in ("add", "fma", "pair_dot", "quad_dot")
    if others or not is_sum or op != "add" or code[args[-1]].op != "load" or code[args[-1]].detail.shifts:
        return None, code
    unchanged = Instruction("bitcast", dtype, (reduction,))
    return code[args[-1]].detail, (*code[:user], unchanged, *code[user + 1 :])


class TileEmitter:
    """Writes one tile of a kernel that sums, or reduces in some other way."""

    def __init__(self, kernel: Kernel, arithmetic: Arithmetic) -> None:
        code, self.shape, self.output_rank, self.plan, _ = kernel
        tile, block, rank = self.plan.tile, self.plan.block, self.output_rank
        self.bias, code = _without_bias(code) if math.prod(block[rank:]) == 1 else (None, code)
        terms, reduction, after = split_code(code)
        assert reduction is not None
        self.reduction, self.first_term = code[reduction], code[terms[0]]
        self.terms = Body(code, terms, block, arithmetic)
        self.epilogue = Body(code, after, self.plan.epilogue, arithmetic)
        self.arithmetic, self.builder = arithmetic, arithmetic.builder
        self.combiner: np.ufunc = getattr(np, self.reduction.detail, np.add)
        self.corners = _corners(tile, block, rank)
        self.in_memory = sums_access(self.reduction, tile, block, rank)
        self.stack = self.builder.alloca(BYTE, math.prod(tile[:rank]) * self.reduction.dtype.itemsize)
        self.stack.type, self.stack.align = POINTER, ALIGNMENT

    def emit_tile(self, cursors: Cursors) -> None:
        sums = self._reduction_loops(self.output_rank, cursors, self._first_sums(cursors))
        if self.plan.direct:
            self._epilogue_in_registers(cursors, sums)
        else:
            cursors.start(self.in_memory, self.stack)
            self._store(cursors, sums)
            self._epilogue_from_memory(cursors)

    def _first_sums(self, cursors: Cursors) -> Sums:
        block, dtype = self.plan.block, self.reduction.dtype
        if (bias := self.bias) is None:
            empty = constant(identity(self.combiner, dtype).tobytes(), dtype, math.prod(block))
            return [empty] * len(self.corners)
        distinct = {bias.at(corner): corner for corner in self.corners}
        loaded = {place: cursors.load(bias, block, corner) for place, corner in distinct.items()}
        return [loaded[bias.at(corner)] for corner in self.corners]

    def _reduction_loops(self, axis: int, cursors: Cursors, sums: Sums) -> Sums:
        if axis == len(self.shape):  # the reduction has a single cell
            return self._accumulate(cursors, sums, [0])
        size, step, lanes = self.shape[axis], self.plan.tile[axis], self.plan.block[axis]

        def inside(cursors: Cursors, sums: Sums) -> Sums:
            if axis + 1 < len(self.shape):
                return self._reduction_loops(axis + 1, cursors, sums)
            return self._accumulate(cursors, sums, range(0, step, lanes))

        def turn(index: Vector, *sums: Vector) -> Sums:
            return inside(cursors.advanced(axis, step, index), sums)

        if (turns := size // step) > 1:
            sums = self.builder.repeat(self.builder.index(0), self.builder.index(turns), turn, sums)
        else:
            sums = inside(cursors, sums)
        if rest := size % lanes:  # a last vector, whose first lanes have been counted already
            fresh = ((0,) * (lanes - rest) + (1,) * rest) * (math.prod(self.plan.block) // lanes)
            index = self.builder.index
            last = cursors.advanced(axis, lanes, index(size // lanes), index(size - lanes))
            updated = self._accumulate(last, sums, [0])
            select = partial(self.builder.select, integers(fresh, BIT))
            sums = list(map(select, updated, sums))
        return sums

    def _accumulate(self, cursors: Cursors, sums: Sums, taps: Sequence[int]) -> Sums:
        """Update every vector of the tile, at each of these cells of the innermost axis."""
        _, dtype, args, how = self.reduction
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

    def _epilogue_in_registers(self, cursors: Cursors, sums: Sums) -> None:
        """Each vector of the epilogue is joined from a few whole vectors of sums."""
        tile, block, epilogue = self.plan.tile, self.plan.block, self.plan.epilogue
        at_corner, known = dict(zip(self.corners, sums, strict=True)), Known()
        for first in _corners(tile, epilogue, self.output_rank):
            inside = _corners(epilogue, block, self.output_rank)
            parts = [at_corner[tuple(map(operator.add, first, corner))] for corner in inside]
            joined = self.builder.pick(self.builder.join(parts), range(math.prod(epilogue)))
            self.epilogue.emit(cursors, first, known, joined)

    def _epilogue_from_memory(self, cursors: Cursors) -> None:
        """Column by column, so that a column's bias and multiplier are loaded once for all its rows."""
        tile, block = self.plan.tile, self.plan.epilogue
        rows, columns = range(self.output_rank)[:-1], range(self.output_rank)[-1:]

        def column(cursors: Cursors) -> None:
            known, emit = self.epilogue.hoisted(cursors, rows), self.epilogue.emit
            cursors.cover(
                rows, tile, block, lambda at: emit(at, (), known, at.load(self.in_memory, block, ()))
            )

        cursors.cover(columns, tile, block, column)

    def _store(self, cursors: Cursors, sums: Sums) -> None:
        builder, block, dtype = self.builder, self.plan.block, self.reduction.dtype
        if math.prod(block[self.output_rank :]) == 1:
            for vector, corner in zip(sums, self.corners, strict=True):
                cursors.store(vector, self.in_memory, block, corner)
            return
        lanes = block[-1]
        while dtype.kind != "f" and lanes > 16:  # integers combine in any order, and halves compile fastest
            lanes //= 2
            pairs = [[builder.pick(x, range(first, first + lanes)) for first in (0, lanes)] for x in sums]
            sums = [self.arithmetic.apply(self.combiner.__name__, dtype, dtype, *pair) for pair in pairs]
        joined = builder.join(sums)  # combine neighbouring lanes, until each vector is down to one
        for _ in range(lanes.bit_length() - 1):
            halves = [builder.pick(joined, range(first, joined.type.count, 2)) for first in (0, 1)]
            joined = self.arithmetic.apply(self.combiner.__name__, dtype, dtype, *halves)
        builder.store(self._in_order(joined), self.stack, align=1)

    def _in_order(self, totals: Vector) -> Vector:
        """Shuffle totals from the order of the vectors that they came from to that of the tile's cells."""
        block, rank = self.plan.block, self.output_rank
        within = lane_offsets(block[:rank], self.in_memory.strides[:rank])
        places = [self.in_memory.at(corner) + place for corner in self.corners for place in within]
        if places == sorted(set(places)):
            return self.builder.pick(totals, range(len(places)))
        lanes = [(0, places.index(place)) for place in sorted(set(places))]  # each row's last vector overlaps
        return self.builder.mixed([totals], lanes, math.prod(block))
