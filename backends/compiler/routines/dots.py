"""Sums of integer products, several to an instruction. `dot_forms.py` has a form for each kind of core.

Inputs are read in place if their windows are long runs. Otherwise, or if converting them once pays, a few
pixels' windows are first copied to a small buffer, the patch.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from ...planner import align
from ...view import Array, Buffer, DType, Shape, View, dense
from ..ir.kernel import DeviceSchedule
from ..ir.nest import Nest
from ..ir.statements import Operand
from ..passes.operands import distinct_windows
from .walk import WORD, Address, Argument, Walk

PATCH_CELLS = 32  # copied in one turn

Sums: TypeAlias = dict[Shape, Operand]
"""By cell of the tile."""


class Subtile(NamedTuple):
    """The cells of a tile that take one pass over the window together."""

    rows: Sequence[Shape]
    columns: range
    first_value: Callable[[Shape], Operand]  # what a cell's sum starts from


class DotInputs(NamedTuple):
    """The cells of the window that one step takes."""

    inputs: Callable[[int, int], Address]  # where they start, by the row's number and the column
    taps: Sequence[Shape | None]  # None for a cell that must count for nothing


class Dots(ABC):
    def __init__(self, nest: Nest, schedule: DeviceSchedule, walk: Walk) -> None:
        assert nest.weights is not None
        self.schedule, self.walk, self.writer = schedule, walk, walk.writer
        self.x: View = nest.code[0].detail
        self.rank, self.window = nest.output_rank, nest.shape[nest.output_rank :]
        values = self.stored_weights(distinct_windows(nest.weights, self.rank).array())
        self.patch: Buffer | None = None
        self.weights = View.of(values).broadcast_to(nest.shape)
        if schedule.patch:  # whose cells lie along one further axis, and so do the weights
            flat = values.reshape(*values.shape[: self.rank], *[1] * len(self.window), -1)
            self.weights = View.of(flat).broadcast_to((*nest.shape, flat.shape[-1]))
            self.row_bytes = align(align(flat.shape[-1], schedule.group) * self.cell_type().itemsize, WORD)
            self.patch = Buffer(self.patch_rows() * self.row_bytes)
            self._patch_start = self.writer.parameter("patch")
            walk.arguments.append(Argument(self.patch, 0, 0))

    def stored_weights(self, values: Array) -> Array:
        return values

    def patch_rows(self) -> int:
        return math.prod(self.schedule.tile[: self.rank - 1])

    @abstractmethod
    def cell_type(self) -> DType:
        """Of the patch."""

    @abstractmethod
    def copy_cells(self, sources: Sequence[Address], target: Address, most: int) -> int:
        """Copy the next cells of each row's window into the patch, and say how many."""

    @abstractmethod
    def accumulate(self, sums: Sums, subtile: Subtile, group: DotInputs) -> None: ...

    def start(self, subtile: Subtile) -> Sums:
        cells = [(*row, column) for column in subtile.columns for row in subtile.rows]
        return {cell: self.writer.variable("sum", subtile.first_value(cell)) for cell in cells}

    def finish(self, sums: Sums, subtile: Subtile) -> Sums:
        return sums

    def fill_patch(self, extent: Shape) -> None:
        walk, rows = self.walk, list(itertools.product(*map(range, extent)))
        target = self._patch_view((*dense(self.window, self.cell_type().itemsize), 0))

        def copy(cells: Shape) -> None:
            for outer in itertools.product(*map(range, cells[:-1])):
                at = 0
                while at < cells[-1]:
                    sources = [walk.address(self.x, (*row, 0, *outer, at)) for row in rows]
                    at += self.copy_cells(
                        sources, walk.address(target, (*rows[0], 0, *outer, at)), cells[-1] - at
                    )

        most = max(min(PATCH_CELLS, walk.max_offset // 2) // self.schedule.group, 1) * self.schedule.group
        steps = [
            size if math.prod(self.window[axis:]) <= most else 1 for axis, size in enumerate(self.window)
        ]
        with walk.visiting(target, self._patch_start):
            walk.cover_all(self.rank, self.window, [*steps[:-1], min(self.window[-1], most)], copy)

    def sums(self, rows: Sequence[Shape], width: int, first_value: Callable[[Shape], Operand]) -> Sums:
        result: Sums = {}
        for first in range(0, width, self.schedule.width):
            subtile = Subtile(rows, range(width)[first : first + self.schedule.width], first_value)
            sums = self.start(subtile)
            (self._over_patch if self.patch else self._in_place)(sums, subtile)
            result |= self.finish(sums, subtile)
        return result

    def _over_patch(self, sums: Sums, subtile: Subtile) -> None:
        walk, size, stay = self.walk, self.schedule.group, (0,) * len(self.window)
        source = self._patch_view((*stay, self.cell_type().itemsize))

        def take(at: int, end: int) -> None:
            start = walk.address(source, (*subtile.rows[0], 0, *stay, at))
            taps = [(*stay, k) if k < end else None for k in range(at, at + size)]
            self.accumulate(
                sums, subtile, DotInputs(lambda row, _: start.further(row * self.row_bytes), taps)
            )

        def turn(count: int) -> None:
            for at in range(0, count, size):
                take(at, count)

        with walk.visiting(source, self._patch_start):
            walk.cover(self.rank + len(stay), math.prod(self.window), self.schedule.tile[-1], turn)

    def _in_place(self, sums: Sums, subtile: Subtile) -> None:
        walk, size = self.walk, self.schedule.group

        def take(outer: Sequence[int], at: int, end: int) -> None:
            # A last group steps back, and gives no weight to the cells that it repeats.
            start = min(at, end - size)
            taps = [(*outer, k) if k >= at else None for k in range(start, start + size)]

            def inputs(row: int, column: int) -> Address:
                return walk.address(self.x, (*subtile.rows[row], column, *outer, start))

            self.accumulate(sums, subtile, DotInputs(inputs, taps))

        def turn(cells: Shape) -> None:
            for *outer, at in itertools.product(*map(range, cells[:-1]), range(0, cells[-1], size)):
                take(outer, at, cells[-1])

        walk.cover_all(self.rank, self.window, self.schedule.tile[self.rank :], turn)

    def _patch_view(self, strides: Shape) -> View:
        assert self.patch
        return View(self.patch, self.cell_type(), (), (0,) * self.rank + strides)
