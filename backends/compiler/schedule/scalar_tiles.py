"""Choosing how a nest runs on a microcontroller: each likely tiling is written out, and its cost counted."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ...bounds import value_range
from ...view import STAY, Shape, View
from ..ir.kernel import Tiling
from ..ir.nest import MEMORY_OPS, Nest
from ..ir.statements import INT
from ..routines.tiles import TiledNest
from ..targets.microcontroller import Core
from .registers import FREE, cycles

UPDATES = 12, 24, 48  # of sums, in one turn of the innermost loop
DOT_STEPS = 2, 4, 8
LIKELIEST = 3  # tiles that are written out
MOST_PATCH_BYTES = 4096


def upright(nest: Nest) -> Nest:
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


def best_tiling(nest: Nest, core: Core, statement_cycles: float, may_patch: bool) -> TiledNest:
    """`statement_cycles` is the time worth spending to make the code one statement shorter."""

    def cost(tiled: TiledNest) -> float:
        size = sum(statement.op not in FREE for statement in tiled.routine.statements())
        return nest.shape[0] * cycles(tiled.routine.body, core) + statement_cycles * size

    tilings = dict.fromkeys([*_Options(nest, core).direct(), *_Options(nest, core).dots(may_patch)])
    return min((TiledNest(nest, tiling, core) for tiling in tilings), key=cost)


class _Options:
    """The tilings of a nest whose sums and operands fit in the registers."""

    def __init__(self, nest: Nest, core: Core) -> None:
        self.nest, self.core, self.rank = nest, core, nest.output_rank
        self.columns, self.window = self.rank - 1, nest.shape[self.rank :]
        weights = nest.weights
        rows = [
            a for a in range(1, self.columns) if nest.shape[a] > 1 and all(v.varies(a) for v in nest.outputs)
        ]
        self.rows = next((axis for axis in reversed(rows) if not (weights and weights.varies(axis))), None)
        self.height, self.width = nest.shape[self.rows] if self.rows else 1, nest.shape[self.columns]
        self.nibbles = bool(weights and weights.dtype == np.int8 and _are_nibbles(weights))
        self.lanes = self._lanes()

    def direct(self) -> Iterator[Tiling]:
        nest, core, lanes, reduction = self.nest, self.core, self.lanes, self.nest.reduction
        if reduction is None:
            for count in (1, 2, 4, 8)[: 4 if len(nest.code) < 6 else 3 if len(nest.code) < 40 else 1]:
                width = min(count * lanes, self.width)
                yield Tiling(self._tile(min(count * lanes // width, self.height), width), lanes)
            return
        in_floats = reduction.dtype.kind == "f" and core.float_registers > 0
        is_soft = reduction.dtype == np.float32 and not in_floats
        skips = bool(is_soft and nest.weights and np.isfinite(nest.weights.compact().array()).all())
        registers = (
            core.vector_registers if lanes > 1 else core.float_registers if in_floats else core.registers - 2
        )
        registers = min(registers, 12) if is_soft else registers // -(-reduction.dtype.itemsize // 4)
        x, slides = nest.code[0].detail, self._slides()
        shared = isinstance(x, View) and not x.varies(self.columns)  # by all the columns of a row
        sizes = []
        for height, count in itertools.product(range(1, min(self.height, 8) + 1), range(1, 9)):
            width = count * lanes
            held = (
                self.window[-1] * count
                if slides and not shared
                else count
                if lanes > 1
                else min(height, count)
            )
            held = held if len(reduction.args) > 1 and height * count > 1 else 0
            if (
                height * count + held + 1 + (not in_floats and core.registers > 8) <= registers
                or height * count == 1
            ) and width < self.width + lanes:
                sizes.append(
                    (self._loads(height, min(width, self.width), shared), height, min(width, self.width))
                )
        for (_, height, width), updates in itertools.product(sorted(sizes)[:LIKELIEST], UPDATES):
            steps = self._steps(
                max(min(updates, core.reach + 1) * lanes // (height * width) // (4 if is_soft else 1), 1)
            )
            by_input = isinstance(x, View) and (
                skips or (slides and not shared) or (shared and width <= height * lanes)
            )
            yield Tiling(self._tile(height, width) + steps, lanes, by_input, skips, self.nibbles)

    def dots(self, may_patch: bool) -> Iterator[Tiling]:
        nest, core, weights, reduction = self.nest, self.core, self.nest.weights, self.nest.reduction
        if not (core.has_pair_dot and weights and reduction and reduction.dtype.kind == "i" and self.window):
            return
        x = nest.code[0].detail
        if (
            self.nibbles
            or weights.dtype not in (np.int8, np.int16)
            or not np.can_cast(x.dtype, np.int16)
            or x.shifts[1:]
            or any(s.indices.varies(a) for s in x.shifts for a in range(1, x.ndim))
        ):
            return
        is_run, cells = x.strides[-1] == x.dtype.itemsize, math.prod(self.window)
        if core.vector_bytes:
            groups = [16, 8] if x.dtype == weights.dtype == np.int8 and reduction.dtype == INT else [8]
            in_place = patched = groups
            tiles = [(3, 4, 2), (2, 4, 2), (1, 4, 4)]
        else:
            in_place = [4 // x.dtype.itemsize]
            patched = [4 if is_run and x.dtype.itemsize == 1 and self.window[-1] % 4 == 0 else 2]
            tiles = [(3, 2, 2), (2, 4, 4), (2, 2, 2), (1, 6, 6), (1, 8, 8), (1, 4, 4)]
        for (height, width, at_once), steps in itertools.product(tiles, DOT_STEPS):
            if reduction.dtype == np.int64:  # whose sums take two registers each
                height, width, at_once = min(height, 2), 2, 2
            if height > self.height or (height == 1 and self.height > 1):
                continue
            tile, lanes = self._tile(height, min(width, self.width)), min(self.lanes, 4)
            # Bytes that are widened in registers take two each.
            roomy = core.vector_bytes or x.dtype.itemsize > 1 or height == 1 or height * width <= 4
            for group in in_place if is_run and roomy else ():
                if group <= self.window[-1] and (
                    x.strides[self.columns] == 0 or height == 1 or core.vector_bytes
                ):
                    yield Tiling(tile + self._steps(steps * group, group), lanes, group=group, width=at_once)
            if (
                may_patch
                and not x.varies(self.columns)
                and 2 * height * cells <= MOST_PATCH_BYTES
                and self.height > 1
            ):
                for group in patched:
                    step = _step(-(-cells // group), steps * (1 if core.vector_bytes else 4 // group)) * group
                    yield Tiling(
                        (*tile, *[1] * (len(self.window) - 1), step),
                        lanes,
                        group=group,
                        width=at_once,
                        patch=True,
                    )

    def _tile(self, height: int, width: int) -> Shape:
        return tuple(
            [width if a == self.columns else height if a == self.rows else 1 for a in range(self.rank)]
        )

    def _steps(self, cells: int, group: int = 1) -> Shape:
        """Along each axis of the reduction, for about so many cells a turn. A short window is never cut."""
        steps: list[int] = []
        for size in reversed(self.window):
            unit = 1 if steps else group
            is_whole = size <= 1.25 * cells or (not steps and self._slides())
            steps.append(size if is_whole else _step(-(-size // unit), max(cells // unit, 1)) * unit)
            cells = cells // size if is_whole else 0
        return tuple(steps[::-1])

    def _loads(self, height: int, width: int, shared: bool) -> float:
        """For one cell of the reduction in all tiles, with a share of each tile's own overhead."""
        down, across = -(-self.height // height), -(-self.width // width)
        inputs = self.height * (across if shared else self.width / self.lanes)
        if self._slides() and not shared:
            inputs *= (height + self.window[-1] - 1) / (height * self.window[-1])
        variants = (1 + (self.height % height > 0)) * (1 + (self.width % width > 0))
        return (inputs + down * self.width / self.lanes + 0.3 * down * across) * (1 + 0.02 * variants)

    def _slides(self) -> bool:
        """Whether a short window overlaps the next row's, so that they can share their loads."""
        x = self.nest.code[0].detail
        if not (self.rows and self.window and isinstance(x, View) and x.strides[-1] and self.window[-1] <= 5):
            return False
        taps, rest = divmod(x.strides[self.rows], x.strides[-1])
        return 0 < taps < self.window[-1] and not rest

    def _lanes(self) -> int:
        nest, widest = self.nest, max(i.dtype.itemsize for i in self.nest.code)
        views = [i.detail for i in nest.code if i.op in MEMORY_OPS and i.detail != nest.weights]
        if (
            not self.core.vector_bytes
            or widest > 4
            or self.nibbles
            or any(i.op == "lookup" for i in nest.code)
        ):
            return 1
        in_line = all(
            v.strides[self.columns] == v.dtype.itemsize or not v.varies(self.columns) for v in views
        )
        gathers = any(shift.indices.varies(self.columns) for view in views for shift in view.shifts)
        lanes = min(self.core.vector_bytes // widest, 1 << self.width.bit_length() - 1)
        return lanes if in_line and not gathers and lanes >= 4 else 1


def _step(size: int, most: int) -> int:
    """A step that divides the size if one comes near `most`, since a remainder needs code of its own."""
    if size <= 1.25 * most:
        return size
    return next((step for step in range(most + most // 4, most // 2, -1) if size % step == 0), most)


def _are_nibbles(weights: View) -> bool:
    low, high = value_range(weights)
    return -8 <= low <= high < 8 and weights.compact().size >= 256
