"""Choosing how a nest runs: what goes in a vector, and what in registers. Costs are rough CPU cycles."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..view import Shape, dense
from .access import Access, lane_offsets, runs
from .nest import MEMORY_OPS, Instruction, needed
from .target import Level

OP_COSTS = {"load": 0, "store": 0, "constant": 0, "bitcast": 0, "fold": 0, "multiply_high": 2, "divide": 4}
OP_COSTS |= {"multiply_round": 2, "sqrt": 5, "quotient": 3, "lookup": 8, "lookup_byte": 4}
FLOAT_LATENCY = 4
STREAMING = 0.25  # more for a vector of weights, which comes from a farther cache than the inputs
UNROLLED_UPDATES = 32  # of accumulators, in one turn of the innermost loop
SHORT_FOLD = 48
UNROLLED_FINISH = 120  # instructions
CACHED_BYTES = 256 << 10
SUMS = -1  # the slot of a finished tile of sums


class Schedule(NamedTuple):
    """Each shape gives a number of cells along every axis of the nest."""

    order: tuple[int, ...]  # of the loops over the kept axes, outermost first
    tile: Shape  # one turn of the loops: its sums stay in registers
    block: Shape  # one vector of the fold
    finish: Shape  # one vector of the code after the fold, which is all of a map
    sliding: bool = False  # whether neighbours in a tile read the same inputs, at different taps
    direct: bool = False  # whether the sums are finished in registers, unrolled, or by a loop over memory


def split_code(code: Sequence[Instruction]) -> tuple[list[int], int | None, list[int]]:
    """The positions of what is folded, of the fold, and of what follows it."""
    fold = next((at for at, instruction in enumerate(code) if instruction.op == "fold"), None)
    cut = [i._replace(args=()) if at == fold else i for at, i in enumerate(code)]
    after = needed(cut, [at for at, instruction in enumerate(code) if instruction.op == "store"])
    return [] if fold is None else needed(code, code[fold].args), fold, after


def sums_access(fold: Instruction, tile: Shape, block: Shape, kept: int) -> Access:
    """A tile's sums lie densely, with the axes of their vectors innermost."""
    order = sorted(range(kept), key=lambda axis: block[axis] > 1)
    strides = dict(zip(order, dense([tile[axis] for axis in order], fold.dtype.itemsize), strict=True))
    return Access(SUMS, fold.dtype, 0, tuple(strides.get(axis, 0) for axis in range(len(tile))))


@functools.lru_cache(maxsize=1024)
def schedule(code: tuple[Instruction, ...], shape: Shape, kept: int, level: Level) -> Schedule:
    before, fold, after = split_code(code)
    finish = _Work([code[at] for at in after], level)
    if fold is None:
        block = finish.best_block(shape)[1]
        return Schedule(tuple(range(kept)), block, block, block)
    terms = _Work([code[at] for at in before], level)
    ranked = sorted(_tilings(code[fold], terms, finish, shape, kept, level))

    def finished(cost: float, tile: Shape, block: Shape, sliding: bool) -> tuple[float, Schedule]:
        cells = tile[:kept] + (1,) * (len(shape) - kept)
        last_cost, last_block = finish.best_block(cells, sums_access(code[fold], tile, block, kept))
        plan = Schedule(_loop_order(terms.accesses, shape, kept), tile, block, last_block, sliding)
        return cost + _count(shape[:kept], tile) * last_cost, plan._replace(direct=is_direct(plan))

    def is_direct(plan: Schedule) -> bool:
        """Worth its larger code after a short fold, if the vectors of sums simply line up."""
        sums, cells = _count(plan.tile[:kept], plan.block), math.prod(plan.tile[:kept])
        lined_up = math.prod(plan.block) == plan.block[kept - 1] > 1 and math.prod(plan.finish) == plan.finish[kept - 1]
        whole = cells == sums * math.prod(plan.block) and plan.tile[kept - 1] % plan.finish[kept - 1] == 0
        copies = cells // math.prod(plan.finish)
        roomy = finish.arithmetic < 2 or sums + 8 <= level.registers
        short = math.prod(shape[kept:]) <= SHORT_FOLD and copies * len(after) <= UNROLLED_FINISH
        return kept > 0 and lined_up and whole and plan.finish[kept - 1] % plan.block[kept - 1] == 0 and roomy and short

    return min(finished(*tiling) for tiling in ranked[:6])[1]


def _count(shape: Sequence[int], piece: Sequence[int]) -> int:
    return math.prod([-(-size // step) for size, step in zip(shape, piece, strict=False)])


def _block(ndim: int, *lanes: tuple[int, int]) -> Shape:
    chosen = dict(lanes)
    return tuple([chosen.get(axis, 1) for axis in range(ndim)])


def _power_of_two(size: int) -> int:
    return 1 << size.bit_length() - 1


class _Work:
    """Straight-line code, and what it costs on vectors of different shapes."""

    def __init__(self, code: Sequence[Instruction], level: Level) -> None:
        self.vector_bytes = level.vector_bytes
        memory = [(i.detail, i.op == "store") for i in code if i.op in MEMORY_OPS[:2]]
        self.accesses: list[Access] = [access for access, _ in memory]
        self._memory = memory
        self.arithmetic = sum(OP_COSTS.get(i.op, 0.3) for i in code)
        widths = [i.dtype.itemsize for i in code if i.dtype.kind != "b" or i.op in MEMORY_OPS]
        self.width, self._narrowest = max(widths), min(widths)

    def access_cost(self, access: Access, block: Shape, storing: bool = False) -> float:
        if access.shifts and access.is_gathered(block):
            return 2.0 * math.prod(block)
        width, offsets = access.dtype.itemsize, lane_offsets(block, access.strides)
        pieces = runs(offsets, width, storing)
        whole, rests = zip(*(divmod(len(run) * width, self.vector_bytes) for run in pieces), strict=True)
        moves = sum(whole) + sum(rest.bit_count() for rest in rests)
        cost = moves * (1.0 if storing else 0.7 if len(pieces[0]) == 1 else 0.5) + 0.5 * (moves - max(sum(whole), 1))
        if len(pieces) == 1 and (len(pieces[0]) == 1 or tuple(pieces[0]) == offsets):
            return cost
        return cost + moves + -(-len(offsets) * width // self.vector_bytes)  # shuffles

    def best_block(self, shape: Shape, *more: Access) -> tuple[float, Shape]:
        """The cheapest vector for running over `shape`, and the whole cost."""
        native = self.vector_bytes // self.width
        heavy = self.arithmetic > 12  # wider vectors would spill registers, and take long to compile
        most = native * (2 if heavy else 4)
        memory = self._memory + [(access, False) for access in more]

        def cost(block: Shape) -> float:
            lanes = math.prod(block)
            moving = sum(self.access_cost(access, block, storing) for access, storing in memory)
            return _count(shape, block) * (moving + self.arithmetic * -(-lanes // native) + 1)

        return min((cost(block), block) for block in set(_blocks(shape, native, most)))


def _blocks(shape: Shape, native: int, most: int) -> Iterator[Shape]:
    ndim = len(shape)
    axes = [axis for axis in range(ndim) if shape[axis] > 1][-3:]
    yield _block(ndim)
    for axis in axes:
        size = shape[axis]
        widest = _power_of_two(min(size, most))
        yield _block(ndim, (axis, widest))
        if size % widest:
            yield _block(ndim, (axis, size if size < most else max(widest // 2, 1)))
            yield _block(ndim, (axis, max(widest // 2, 1)))
    for outer, inner in itertools.combinations(axes, 2):
        for short, long in ((inner, outer), (outer, inner)):
            if shape[short] <= min(most // 2, 8):  # such as the three channels of a few pixels
                count = _power_of_two(min(shape[long], most // _power_of_two(shape[short])))
                yield _block(ndim, (short, shape[short]), (long, count))
        if min(shape[outer], shape[inner]) >= 4:  # a square, to transpose
            side = _power_of_two(min(shape[outer], shape[inner], native, 8))
            yield _block(ndim, (outer, side), (inner, side))


def _fold_blocks(shape: Shape, kept: int, native: int) -> Iterator[Shape]:
    ndim = len(shape)
    for axis in range(max(kept - 3, 0), kept):
        yield _block(ndim, (axis, _power_of_two(min(shape[axis], native))))
        if shape[axis] < native:
            yield _block(ndim, (axis, shape[axis]))
            if axis and native % shape[axis] == 0:
                rows = _power_of_two(min(shape[axis - 1], native // shape[axis]))
                yield _block(ndim, (axis, shape[axis]), (axis - 1, rows))
    if ndim > kept:  # along the fold itself, to be summed across the lanes at the end
        for lanes in (native, 4 * native):
            yield _block(ndim, (ndim - 1, _power_of_two(min(shape[-1], lanes))))
    yield _block(ndim)


def _tilings(
    fold: Instruction, terms: _Work, finish: _Work, shape: Shape, kept: int, level: Level
) -> Iterator[tuple[float, Shape, Shape, bool]]:
    """Each register tile that fits, as (cost, tile, block, sliding)."""
    ndim, native = len(shape), level.vector_bytes // fold.dtype.itemsize
    latency = FLOAT_LATENCY if fold.dtype.kind == "f" or level.quad_dot else 1
    spare = 4 if fold.detail == "pair_dot" else 4 if terms.arithmetic else 1
    for block in set(_fold_blocks(shape, kept, native)):
        lanes, across = math.prod(block), ndim > kept and block[-1] > 1
        vectors, steps = -(-lanes // native), _count(shape[kept:], block[kept:])
        loads = [
            (a, 0.5 * vectors if a.weights and lanes.bit_count() == 1 else terms.access_cost(a, block))
            for a in terms.accesses
        ]
        columns = max(range(kept), key=lambda axis: (block[axis] > 1, axis), default=-1)
        for rows in [axis for axis in range(kept) if axis != columns][-3:] or [-1]:
            slide = _slide(terms.accesses, shape, kept, rows) if not across and fold.detail == "fma" else 0
            kinds = [(rows >= 0 and a.varies(rows), columns >= 0 and a.varies(columns), c) for a, c in loads]
            streams = STREAMING * any(right and not down for down, right, _ in kinds)
            most_rows, most_columns = (
                -(-shape[axis] // block[axis]) if axis >= 0 else 1 for axis in (rows, columns)
            )
            for width in range(1, min(most_columns, 8) + 1):
                for height in range(1, min(most_rows, 12) + 1):
                    sums = height * width
                    held = shape[-1] * width if slide else width * (len(fold.args) > 1 and height > 1)
                    if (sums + held) * vectors + spare > level.registers and sums > 1:
                        break
                    reread = ((height - 1) * slide + shape[-1]) / shape[-1] if slide else height
                    loading = sum(
                        c * (reread if down else 1) * (width if right else 1) for down, right, c in kinds
                    )
                    computing = sums * vectors * (0.5 + terms.arithmetic)
                    streaming = width * vectors * streams
                    step = max(computing, loading, latency) + 0.25 * loading + streaming
                    tile = list(block)
                    for axis, count in ((rows, height), (columns, width)):
                        if axis >= 0:
                            tile[axis] = min(count * block[axis], shape[axis])
                    if ndim > kept:
                        tile[-1] = shape[-1] if slide else _unrolled(shape[-1], block[-1], sums * vectors)
                    starved = finish.arithmetic > 2 and sums + 8 > level.registers  # see is_direct
                    per_tile = starved * 2 * sums + steps * step + sums * (3 * vectors if across else 1) + 8
                    yield _count(shape[:kept], tile) * per_tile, tuple(tile), block, bool(slide)


def _slide(accesses: Sequence[Access], shape: Shape, kept: int, rows: int) -> int:
    """By how many taps a short window moves from one row of a tile to the next, if they overlap."""
    if rows < 0 or len(shape) == kept or shape[-1] > 7 or not accesses[0].strides[-1]:
        return 0
    taps, rest = divmod(accesses[0].strides[rows], accesses[0].strides[-1])
    return taps if 0 < taps < shape[-1] and not rest else 0


def _unrolled(size: int, lanes: int, sums: int) -> int:
    """The cells of the innermost fold axis in one turn: all, or few that leave no remainder."""
    steps, most = size // lanes, min(max(UNROLLED_UPDATES // sums, 1), 4)
    if steps * sums <= 2 * UNROLLED_UPDATES and steps <= 8:
        return steps * lanes
    return lanes * next(count for count in range(most, 0, -1) if steps % count == 0)


def _loop_order(accesses: Sequence[Access], shape: Shape, kept: int) -> tuple[int, ...]:
    """The output's own order, unless the weights are too many to be read again for every row."""
    if len(accesses) != 2:
        return tuple(range(kept))
    inputs, weights = (
        a.dtype.itemsize * math.prod(size for axis, size in enumerate(shape) if a.varies(axis))
        for a in accesses
    )
    if weights <= CACHED_BYTES or inputs > 8 * weights:
        return tuple(range(kept))
    return tuple(sorted(range(kept), key=lambda axis: not accesses[1].varies(axis)))
