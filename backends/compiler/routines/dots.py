"""Sums of integer products, several to an instruction: in pairs with the DSP extension, or across a vector.

Inputs are read in place if their windows are long runs. Otherwise, or if widening them once pays, a few
pixels' windows are first copied to a small buffer, the patch.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from ...planner import align
from ...view import Buffer, Shape, View, dense
from ..ir.kernel import Tiling
from ..ir.nest import Nest
from ..ir.statements import INT, Value, literal
from ..targets.microcontroller import Core
from .walk import WORD, Address, Argument, Walk

SHORT = np.dtype(np.int16)
PATCH_CELLS = 32  # copied in one turn

FirstValue: TypeAlias = Callable[[Shape], Value]
"""What the sum of a cell of the tile starts from."""


class Dots:
    def __init__(self, nest: Nest, tiling: Tiling, core: Core, walk: Walk) -> None:
        assert nest.weights is not None
        self._nest, self._tiling, self._walk, self._writer = nest, tiling, walk, walk.writer
        self._x, self._weights, self._rank = nest.code[0].detail, nest.weights, nest.output_rank
        self._in_pairs = not core.vector_bytes
        self._window = nest.shape[self._rank :]
        # Bytes are widened a word at a time, which gives the first and third, then the second and fourth.
        self._interleaves = self._in_pairs and tiling.group == 4
        self._shares = self._in_pairs and _may_share(self._x, self._weights, self._rank)
        if self._shares:
            self._weights = _with_borrows(self._weights, self._rank)
        self.patch: Buffer | None = None
        if tiling.patch:
            self._cell_type = SHORT if self._in_pairs else self._x.dtype
            self._row_bytes = align(
                align(math.prod(self._window), tiling.group) * self._cell_type.itemsize, WORD
            )
            self.patch = Buffer(math.prod(tiling.tile[: self._rank - 1]) * self._row_bytes)
            self._patch_start = self._writer.parameter("patch")
            walk.arguments.append(Argument(self.patch, 0, 0))
            self._weights = _flattened(self._weights, self._rank)

    def fill_patch(self, extent: Shape) -> None:
        walk, x = self._walk, self._x
        target = self._patch_view((*dense(self._window, self._cell_type.itemsize), 0))
        rows = list(itertools.product(*map(range, extent)))

        def copy(cells: Shape) -> None:
            for (number, row), outer in itertools.product(
                enumerate(rows), itertools.product(*map(range, cells[:-1]))
            ):
                at = 0
                while at < cells[-1]:
                    source, place = (walk.address(view, (*row, 0, *outer, at)) for view in (x, target))
                    parts, count = self._patch_cells(source, cells[-1] - at)
                    for index, part in enumerate(parts):
                        walk.store(
                            place._replace(offset=place.offset + number * self._row_bytes + WORD * index),
                            part,
                        )
                    at += count

        steps = [
            n if math.prod(self._window[axis:]) <= PATCH_CELLS else 1 for axis, n in enumerate(self._window)
        ]
        steps[-1] = min(self._window[-1], PATCH_CELLS * (1 if self._in_pairs else 2))
        with walk.visiting(target, self._patch_start):
            self._cover_window(steps, copy)

    def sums(self, rows: Sequence[Shape], width: int, first_value: FirstValue) -> dict[Shape, Value]:
        """By cell of the tile. A few columns at a time take a pass over the window."""
        sums: dict[Shape, Value] = {}
        for first in range(0, width, self._tiling.width):
            sums |= self._pass(rows, range(first, min(first + self._tiling.width, width)), first_value)
        return sums

    def _pass(self, rows: Sequence[Shape], columns: range, first_value: FirstValue) -> dict[Shape, Value]:
        writer, tiling = self._writer, self._tiling
        odd = (
            columns[1::2] if self._shares else ()
        )  # these start as their neighbours do, and get their own later
        cells = [(*row, column) for column in columns for row in rows]
        sums = {
            cell: writer.variable("sum", first_value((*cell[:-1], cell[-1] - (cell[-1] in odd))))
            for cell in cells
        }
        accumulate = self._pairs if self._in_pairs else self._vectors

        if self.patch:
            size, source = (
                math.prod(self._window),
                self._patch_view((*[0] * len(self._window), self._cell_type.itemsize)),
            )
            stay = (0,) * len(self._window)

            def in_patch(count: int) -> None:
                for at in range(0, count, tiling.group):
                    taps = [(*stay, k) if k < count else None for k in range(at, at + tiling.group)]
                    accumulate(sums, rows, columns, source, (*stay, at), taps)

            with self._walk.visiting(source, self._patch_start):
                self._walk.cover(len(self._nest.shape), size, tiling.tile[-1], in_patch)
        else:

            def in_place(cells: Shape) -> None:
                for *outer, at in itertools.product(
                    *map(range, cells[:-1]), range(0, cells[-1], tiling.group)
                ):
                    start = min(
                        at, cells[-1] - tiling.group
                    )  # a last group steps back, and weighs repeats by 0
                    taps = [(*outer, k) if k >= at else None for k in range(start, start + tiling.group)]
                    accumulate(sums, rows, columns, self._x, (*outer, start), taps)

            self._cover_window(tiling.tile[self._rank :], in_place)

        for column, row in itertools.product(odd, rows):
            excess = writer.emit("subtract", INT, sums[*row, column], sums[*row, column - 1])
            total = writer.emit("right_shift", INT, excess, literal(8))
            sums[*row, column] = writer.emit("add", INT, first_value((*row, column)), total)
        return sums

    def _pairs(
        self,
        sums: dict[Shape, Value],
        rows: Sequence[Shape],
        columns: range,
        x: View,
        start: Shape,
        taps: Sequence[Shape | None],
    ) -> None:
        """A word of int8 weights holds two taps of two columns, as the bytes of its two halves."""
        walk, writer, weights = self._walk, self._writer, self._weights
        per_word = 2 // weights.dtype.itemsize
        words: dict[tuple[int, int], Value] = {}

        def inputs(number: int, column: int, half: int) -> Value:
            key = number * self._row_bytes if self.patch else walk.offset(x, (*rows[number], column))
            if (key, half) not in words:
                address = walk.address(x, (*rows[number], column, *start))
                if self.patch or not self._interleaves:
                    words[key, half] = walk.load(
                        address.further((key if self.patch else 0) + WORD * half), INT
                    )
                else:
                    words[key, 0], words[key, 1] = self._widened(walk.load(address, INT))
            return words[key, half]

        for half, pair in enumerate((taps[::2], taps[1::2]) if self._interleaves else (taps,)):
            for first in columns[::per_word]:
                together = range(first, first + per_word)
                cells = [
                    (*rows[0], c, *tap) if tap and c in columns else None for tap in pair for c in together
                ]
                for number in range(len(rows)):
                    inputs(number, first, half)
                word = walk.load(walk.streamed(weights, cells, WORD), INT)
                for column in reversed([column for column in together if column in columns]):
                    as_is = per_word == 1 or (self._shares and column > first)
                    factor = (
                        word
                        if as_is
                        else writer.emit("widen_bytes", INT, word, detail=(column - first, True))
                    )
                    for number, row in enumerate(rows):
                        total = sums[*row, column]
                        writer.assign(total, "pair_dot", total, inputs(number, column, half), factor)

    def _vectors(
        self,
        sums: dict[Shape, Value],
        rows: Sequence[Shape],
        columns: range,
        x: View,
        start: Shape,
        taps: Sequence[Shape | None],
    ) -> None:
        walk, writer, lanes = self._walk, self._writer, len(taps)
        vectors: dict[int, Value] = {}

        def widened(value: Value) -> Value:
            return value if lanes == 16 or value.dtype == SHORT else writer.emit("cast", SHORT, value)

        for column in columns:
            cells = [tap and (*rows[0], column, *tap) for tap in taps]
            factor = widened(walk.load(walk.streamed(self._weights, cells, WORD), self._weights.dtype, lanes))
            for number, row in enumerate(rows):
                key = number * self._row_bytes if self.patch else walk.offset(x, (*row, column))
                if key not in vectors:
                    address = walk.address(x, (*row, column, *start))
                    vectors[key] = widened(
                        walk.load(address.further(key if self.patch else 0), x.dtype, lanes)
                    )
                writer.assign(sums[*row, column], "vector_dot", sums[*row, column], vectors[key], factor)

    def _patch_cells(self, source: Address, left: int) -> tuple[Sequence[Value], int]:
        """The next values to store in the patch, and how many cells they hold."""
        dtype, load = self._x.dtype, partial(self._walk.load, source)
        if self._interleaves:
            return self._widened(load(INT, 1)), WORD
        if dtype != self._cell_type:
            return [self._writer.emit("cast", SHORT, load(dtype, 1))], 1
        is_run = self._x.strides[-1] == dtype.itemsize
        nbytes = next(
            n
            for n in (16, 4, 2, 1)
            if n <= (left if is_run else 1) * dtype.itemsize and (n < 16 or not self._in_pairs)
        )
        return [
            load(np.dtype(np.uint8), 16) if nbytes == 16 else load(np.dtype(f"u{nbytes}"), 1)
        ], nbytes // dtype.itemsize

    def _widened(self, word: Value) -> list[Value]:
        signed = self._x.dtype.kind == "i"
        return [self._writer.emit("widen_bytes", INT, word, detail=(first, signed)) for first in (0, 1)]

    def _cover_window(self, steps: Sequence[int], body: Callable[[Shape], None], cells: Shape = ()) -> None:
        if (axis := len(cells)) == len(self._window):
            body(cells)
        else:
            self._walk.cover(
                self._rank + axis,
                self._window[axis],
                steps[axis],
                lambda n: self._cover_window(steps, body, (*cells, n)),
            )

    def _patch_view(self, strides: Shape) -> View:
        assert self.patch
        return View(self.patch, self._cell_type, (), (0,) * self._rank + strides)


def _may_share(x: View, weights: View, rank: int) -> bool:
    """Whether the odd column of a pair may skip widening its weights.

    Read as they are, a word's halves are 256 times the odd column's weights plus the even one's. So the odd
    sum can be recovered afterwards, if it fits in 24 bits.
    """
    if weights.dtype != np.int8 or x.varies(rank - 1) or x.dtype.itemsize > 1:
        return False
    values = _distinct(weights, rank)
    totals = np.abs(values, dtype=np.int32).sum(tuple(range(rank, weights.ndim)))
    return bool(values.min() > -128 and totals.max() * (128 if x.dtype.kind == "i" else 255) < 2**23)


def _distinct(weights: View, rank: int) -> np.ndarray:
    shape = weights.compact().shape[:rank] + weights.shape[rank:]
    return weights.remap(shape, [(axis, 1) for axis in range(weights.ndim)]).array()


def _with_borrows(weights: View, rank: int) -> View:
    """A negative low byte counts as 256 more within its half, which the high byte makes up for."""
    values = np.moveaxis(_distinct(weights, rank), rank - 1, 0).copy()
    values[1::2] -= values[:-1:2] < 0
    return View.of(np.moveaxis(values, 0, rank - 1)).broadcast_to(weights.shape)


def _flattened(weights: View, rank: int) -> View:
    """With the whole window along one further axis, as in the patch."""
    values = _distinct(weights, rank)
    flat = View.of(values.reshape(*values.shape[:rank], *[1] * (weights.ndim - rank), -1))
    return flat.broadcast_to((*weights.shape, flat.shape[-1]))
