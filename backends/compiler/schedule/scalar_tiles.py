"""Choosing how a nest runs on a microcontroller: each likely schedule is written out and costed."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...bounds import value_range
from ...view import STAY, Shape, View
from ..ir.kernel import DeviceSchedule
from ..ir.nest import Instruction, Nest
from ..ir.statements import INT
from ..routines.tiles import TiledNest
from ..targets.microcontroller import Core
from .registers import FREE, cycles

UPDATES = 12, 24, 48  # of sums, in one turn of the innermost loop
DOT_STEPS = 2, 4, 8  # likewise
LIKELIEST = 5  # of the tiles that fit in the registers, which are written out
LONGEST_SIDE, SLIDING_TAPS = 8, 4
MOST_SOFT_FLOAT_SUMS = 10  # calls spill them anyway
MOST_PATCH_BYTES = 4096
FEWEST_NIBBLES = 256

DOT_TILES = {  # rows, columns, and the columns of one pass; Helium can sum in only six of the registers
    "pairs": [(3, 2, 2), (2, 4, 4), (2, 2, 2), (1, 4, 4), (1, 6, 6), (1, 8, 8)],
    "vectors": [(3, 4, 2), (2, 4, 2), (1, 4, 4)],
    "halves": [(2, 2, 2)],
}
WIDE_DOT_TILES = [(2, 2, 2), (1, 2, 2)]  # for int64 sums


def in_loop_order(nest: Nest) -> Nest:
    """With its output axes in the order of its loops. A tile's columns lie along the last."""
    nest = nest.coalesced()
    x, weights, axes = nest.code[0].detail, nest.weights, list(range(nest.output_rank))
    if weights:
        axes.sort(key=lambda axis: weights.varies(axis) and not x.varies(axis))
    moves = [(axis, 1) for axis in axes]
    if not axes or not all(view.varies(axes[-1]) for view in (*nest.outputs, *filter(None, [weights]))):
        moves.append(STAY)
    rank = len(moves)
    moves += [(axis, 1) for axis in range(nest.output_rank, len(nest.shape))]
    return nest.remap([nest.shape[axis] if step else 1 for axis, step in moves], moves, (), rank)


def best_schedule(nest: Nest, core: Core, statement_cycles: float, may_patch: bool) -> TiledNest:
    """`statement_cycles` is the time worth spending to make the code one statement shorter."""

    def cost(tiled: TiledNest) -> float:
        size = sum(statement.op not in FREE for statement in tiled.routine.statements())
        return nest.shape[0] * cycles(tiled.routine.body, core) + statement_cycles * size

    options, reduction = _Options(nest, core), nest.reduction
    schedules = [*options.direct(reduction), *options.dots(reduction)] if reduction else options.maps()
    allowed = dict.fromkeys(schedule for schedule in schedules if may_patch or not schedule.patch)
    return min((TiledNest(nest, schedule, core) for schedule in allowed), key=cost)


class _Options:
    """A tile is some rows by some columns. The rows share their weights, and often the columns inputs."""

    def __init__(self, nest: Nest, core: Core) -> None:
        self.nest, self.core, self.weights = nest, core, nest.weights
        self.columns, self.window = nest.output_rank - 1, nest.shape[nest.output_rank :]
        self.rows = next(filter(self._may_be_rows, reversed(range(1, self.columns))), None)
        self.height, self.width = nest.shape[self.rows] if self.rows else 1, nest.shape[self.columns]
        self.x: View | None = nest.code[0].detail if nest.code[0].op == "load" else None
        self.shares_inputs = bool(self.x and not self.x.varies(self.columns))
        self.nibbles = bool(self.weights and _are_nibbles(self.weights))
        self.lanes = self._lanes()
        self.taps = _step(self.window[-1], SLIDING_TAPS) if self.window else 1  # taken together, if it slides
        self.slides = self._slides()

    def maps(self) -> Iterator[DeviceSchedule]:
        for count in (1, 2, 4, 8):
            width = min(count * self.lanes, self.width)
            if count == 1 or count * len(self.nest.code) <= (48 if count == 8 else 160):
                yield DeviceSchedule(
                    self._tile(min(count * self.lanes // width, self.height), width), self.lanes
                )

    def direct(self, reduction: Instruction) -> Iterator[DeviceSchedule]:
        """One instruction for each term of each sum."""
        is_soft = reduction.dtype == np.float32 and not self.core.float_registers
        skips = bool(is_soft and self.weights and np.isfinite(self.weights.compact().array()).all())
        sides = itertools.product(range(1, min(self.height, LONGEST_SIDE) + 1), range(1, LONGEST_SIDE + 1))
        sizes = {
            (rows, min(count * self.lanes, self.width))
            for rows, count in sides
            if self._fits(rows, count, reduction)
        }
        for (height, width), updates in itertools.product(
            sorted(sizes, key=self._loads)[:LIKELIEST], UPDATES
        ):
            updates = min(updates // 4 if is_soft else updates, self.core.max_offset + 1)
            steps = self._steps(max(updates * self.lanes // (height * width), 1))
            by_input = skips or (width <= height * self.lanes if self.shares_inputs else self.slides)
            yield DeviceSchedule(self._tile(height, width) + steps, self.lanes, by_input, skips, self.nibbles)

    def dots(self, reduction: Instruction) -> Iterator[DeviceSchedule]:
        form, x = self._dot_form(reduction), self.x
        if not (form and x):
            return
        is_run, cells = x.strides[-1] == x.dtype.itemsize, math.prod(self.window)
        tiles = DOT_TILES[form] if reduction.dtype == INT else WIDE_DOT_TILES
        for (height, width, at_once), steps, group in itertools.product(
            tiles, DOT_STEPS, self._groups(form, reduction)
        ):
            if height > self.height or height == 1 < self.height:
                continue
            tile = self._tile(height, min(width, self.width))
            schedule = DeviceSchedule(tile, min(self.lanes, 4), dots=form, group=group, width=at_once)
            reads_words = form == "pairs" and group * x.dtype.itemsize == 4
            if is_run and group <= self.window[-1] and (form == "vectors" or reads_words):
                yield schedule._replace(tile=tile + self._steps(steps * group, group))
            fills_patch = group != 4 or (is_run and self.window[-1] % 4 == 0)
            if fills_patch and self.shares_inputs and height > 1 and 2 * height * cells <= MOST_PATCH_BYTES:
                step = _step(-(-cells // group), steps * (2 if group < 4 else 1)) * group
                yield schedule._replace(tile=(*tile, *[1] * (len(self.window) - 1), step), patch=True)

    def _dot_form(self, reduction: Instruction) -> str | None:
        core, x, weights = self.core, self.x, self.weights
        if not (x and weights and self.window) or reduction.dtype.kind != "i" or self.nibbles:
            return None
        if any(shift.indices.varies(axis) for shift in x.shifts for axis in range(1, x.ndim)):
            return None
        if core.has_pair_dot and weights.dtype in (np.int8, np.int16) and np.can_cast(x.dtype, np.int16):
            return "vectors" if core.vector_bytes else "pairs"
        are_bytes = weights.dtype == np.uint8 and x.dtype in (np.int8, np.uint8) and reduction.dtype == INT
        return "halves" if are_bytes and not core.has_pair_dot else None

    def _groups(self, form: str, reduction: Instruction) -> list[int]:
        assert self.x and self.weights
        if form == "vectors":
            return (
                [16, 8] if self.x.dtype == self.weights.dtype == np.int8 and reduction.dtype == INT else [8]
            )
        return [1] if form == "halves" else [4, 2] if self.x.dtype.itemsize == 1 else [2]

    def _may_be_rows(self, axis: int) -> bool:
        return all(view.varies(axis) for view in self.nest.outputs) and not (
            self.weights and self.weights.varies(axis)
        )

    def _tile(self, height: int, width: int) -> Shape:
        sides = {self.rows: height, self.columns: width}
        return tuple([sides.get(axis, 1) for axis in range(self.nest.output_rank)])

    def _fits(self, height: int, count: int, reduction: Instruction) -> bool:
        """Whether so many rows of so many registers leave room for the operands that are used again."""
        core, is_float = self.core, reduction.dtype.kind == "f"
        if self.lanes > 1:
            room = core.vector_registers - 1
        elif is_float:
            room = core.float_registers - 1 if core.float_registers else MOST_SOFT_FLOAT_SUMS
        else:
            room = core.registers - 4  # two pointers, a counter and a term
        if self.slides and not self.shares_inputs:
            held = self.taps * count
        else:
            held = count if self.lanes > 1 else min(height, count)
        words = 2 if reduction.dtype.itemsize > 4 else 1
        return height * count == 1 or height * count * words + held * (len(reduction.args) > 1) <= room

    def _loads(self, size: tuple[int, int]) -> tuple[float, tuple[int, int]]:
        """For one cell of the reduction in all tiles, with a share of each tile's own overhead."""
        height, width = size
        down, across = -(-self.height // height), -(-self.width // width)
        inputs = self.height * (across if self.shares_inputs else self.width / self.lanes)
        if self.slides and not self.shares_inputs:
            inputs *= self._distinct_inputs(height) / (height * self.taps)
        variants = (1 + (self.height % height > 0)) * (1 + (self.width % width > 0))
        return (inputs + down * self.width / self.lanes + 0.3 * down * across) * (1 + 0.02 * variants), size

    def _steps(self, cells: int, group: int = 1) -> Shape:
        """Along each axis of the reduction, for about so many cells a turn."""
        steps: list[int] = []
        for size in reversed(self.window):
            unit = 1 if steps else group
            if not steps and self.slides and not self.shares_inputs and group == 1:
                cells = self.taps if self.taps < size else max(cells, size)
            is_whole = size <= 1.25 * cells
            steps.append(size if is_whole else _step(-(-size // unit), max(cells // unit, 1)) * unit)
            cells = cells // size if is_whole else 0
        return tuple(steps[::-1])

    def _slides(self) -> bool:
        """Whether neighbouring rows' windows overlap, so that they can share their loads."""
        return bool(self.window) and self._distinct_inputs(LONGEST_SIDE) < LONGEST_SIDE * self.taps

    def _distinct_inputs(self, height: int) -> int:
        """In one column, for the taps that are taken together."""
        if not (self.x and self.rows and self.x.strides[-1]):
            return height * self.taps
        down, along = self.x.strides[self.rows], self.x.strides[-1]
        return len({row * down + tap * along for row in range(height) for tap in range(self.taps)})

    def _lanes(self) -> int:
        """How many columns a vector register holds, if every access to them is a plain load or store."""
        widest = max(instruction.dtype.itemsize for instruction in self.nest.code)
        views = [i.detail for i in self.nest.code if i.op in ("load", "store") and i.detail != self.weights]
        is_plain = all(view.strides[self.columns] in (0, view.dtype.itemsize) for view in views)
        gathers = any(shift.indices.varies(self.columns) for view in views for shift in view.shifts)
        lanes = min(self.core.vector_bytes // widest, 1 << self.width.bit_length() - 1)
        return lanes if lanes >= 4 and is_plain and not (gathers or self.nibbles) else 1


def _step(size: int, most: int) -> int:
    """A step that divides the size if one comes near `most`, since a remainder needs code of its own."""
    if size <= 1.25 * most:
        return size
    return next((step for step in range(most + most // 4, most // 2, -1) if size % step == 0), most)


def _are_nibbles(weights: View) -> bool:
    if weights.dtype != np.int8 or weights.compact().size < FEWEST_NIBBLES:
        return False
    low, high = value_range(weights)
    return -8 <= low <= high < 8
