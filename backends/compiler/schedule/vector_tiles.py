"""Choosing how a nest runs: what goes in a vector, what stays in registers, and the order of the loops."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...view import Shape, dense
from ..ir.access import Access, lane_offsets
from ..ir.kernel import Outline, Schedule, split_code
from ..ir.nest import Instruction
from ..targets import InstructionSet
from .costs import LOAD, Work, block_of, pieces, power_of_two

LATENCY = 4  # cycles before a float sum can be added to again
STREAMING = 0.25  # more for a vector that does not wait in the nearest cache, as weights do not
CONTENTION = 0.2  # the share of a load's time that arithmetic does not hide
EVICTION = 0.02  # the share that each row adds to a step, beyond what a set of the cache holds
MASKING = 0.3  # the share that a mask adds to a step
STORING, ADDING_LANES = 1.5, 3.5  # cycles to pass a vector of sums through memory, or to add its lanes up
TILE = 4  # cycles to start a tile
UPDATE = 0.5  # cycles to update a vector of sums, as a core does two at a time
MOST_ROWS, MOST_COLUMNS = 12, 8  # of a tile, in vectors
UNROLLED_UPDATES = 32  # of sums, in one turn of the innermost loop
UNROLLED_EPILOGUE = 480  # instructions on one register each
SHORT_REDUCTION = 1100  # its cells, times the instructions of an epilogue that is worth unrolling
FINALISTS = 3  # tiles whose epilogues are worked out
SLIDING_TAPS = 7  # the widest window whose weights all stay in registers
EPILOGUE_REGISTERS = 8  # that an unrolled epilogue needs beside the sums
CACHE_WAYS = 8
CACHED_BYTES = 256 << 10
SUMS = -1  # the slot of a tile of sums in memory


class _Candidate(NamedTuple):
    cost: float
    tile: Shape
    block: Shape
    sliding: bool
    direct: bool


def sums_access(reduction: Instruction, tile: Shape, block: Shape, output_rank: int) -> Access:
    """A tile's sums lie densely, with the axes of their vectors innermost."""
    order = sorted(range(output_rank), key=lambda axis: block[axis] > 1)
    strides = dict(zip(order, dense([tile[axis] for axis in order], reduction.dtype.itemsize), strict=True))
    return Access(SUMS, reduction.dtype, 0, tuple(strides.get(axis, 0) for axis in range(len(tile))))


def schedule_all(outlines: Sequence[Outline], isa: InstructionSet) -> list[Schedule]:
    return [schedule(outline, isa) for outline in outlines]


@functools.lru_cache(maxsize=1024)
def schedule(outline: Outline, isa: InstructionSet) -> Schedule:
    code, shape, output_rank, price = outline
    before, reduction, after = split_code(code)
    epilogue = Work([code[at] for at in after], isa)
    if reduction is None:
        block = epilogue.best_block(shape)[1]
        return Schedule(tuple(range(output_rank)), block, block, block)
    terms = Work([code[at] for at in before], isa)
    return _TileSearch(code[reduction], terms, epilogue, shape, output_rank, isa, price).best()


class _TileSearch:
    """The search for a register tile: some rows of some columns, each one vector of sums."""

    def __init__(
        self,
        reduction: Instruction,
        terms: Work,
        epilogue: Work,
        shape: Shape,
        output_rank: int,
        isa: InstructionSet,
        price: float,
    ) -> None:
        self.reduction, self.terms, self.epilogue = reduction, terms, epilogue
        self.shape, self.output_rank, self.isa, self.price = shape, output_rank, isa, price
        self.interleaves = any(instruction.op == "interleave" for instruction in terms.code)
        self.native = isa.vector_bytes // reduction.dtype.itemsize
        self.finalists: list[_Candidate] = []  # the cheapest so far, in order
        self.bound = math.inf  # what a candidate must cost less than, to join them

    def best(self) -> Schedule:
        for block in sorted({block_of(len(self.shape), x) for x in self._lanes()}, key=self._least_cost):
            if self._least_cost(block) > self.bound:
                break
            columns = max(range(self.output_rank), key=lambda axis: (block[axis] > 1, axis), default=None)
            others = [axis for axis in range(self.output_rank) if axis != columns][-3:]
            for rows in others[::-1] or (None,):
                for candidate in self._tilings(block, rows, columns):
                    self.finalists = sorted([*self.finalists, candidate])[:FINALISTS]
                    if len(self.finalists) == FINALISTS:
                        self.bound = self.finalists[-1].cost
        return min(map(self._finished, self.finalists))[1]

    def _least_cost(self, block: Shape) -> float:
        """No tiling with these vectors costs less than their sums, so most need no search."""
        return pieces(self.shape, block) * self._passes(block) * UPDATE

    def _passes(self, block: Shape) -> float:
        """The time of an instruction on a block, as a multiple of its time on one whole register."""
        halves = -(-2 * math.prod(block) // self.native)
        return 0.5 if halves == 1 and self.isa.splits_vectors else -(-halves // 2)

    def _lanes(self) -> Iterator[dict[int, int]]:
        """Ways to fill a vector of sums: how many cells it takes along which axes."""
        shape, native, rank, last = self.shape, self.native, self.output_rank, len(self.shape) - 1
        yield {}
        for axis in range(max(rank - 3, 0), rank):
            yield {axis: power_of_two(shape[axis], native)}
            if self.isa.splits_vectors and shape[axis] % native:
                yield {axis: power_of_two(shape[axis], native // 2)}
            if self.interleaves and self.reduction.detail == "quad_dot":  # its rows of bytes are short
                yield {axis: power_of_two(shape[axis], 2 * native)}
            if shape[axis] < native:
                yield {axis: shape[axis]}
                if axis and native % shape[axis] == 0:
                    yield {axis: shape[axis], axis - 1: power_of_two(shape[axis - 1], native // shape[axis])}
        if last < rank:
            return
        # Lanes along the reduction are added to each other at the end.
        yield {last: power_of_two(shape[last], native)}
        yield {last: power_of_two(shape[last], 4 * native)}
        if rank > 1 and shape[rank - 1] % native and not self.interleaves:
            for terms in (2, 4):  # the columns fill no whole vectors, so each takes a few terms of fewer
                if terms <= shape[last] and 1 < native // terms <= shape[rank - 1]:
                    yield {rank - 1: native // terms, last: terms}

    def _tilings(self, block: Shape, rows: int | None, columns: int | None) -> Iterator[_Candidate]:
        shape, rank, terms = self.shape, self.output_rank, self.terms
        lanes, depth = math.prod(block), math.prod(block[rank:])  # `depth` lanes belong to each sum
        vectors, passes = -(-lanes // self.native), self._passes(block)
        # A mixed vector spans both columns and the reduction. A masked one is the reduction's partial last.
        is_mixed, is_masked = 1 < depth < lanes, depth > 1 and shape[-1] % depth > 0
        steps = pieces(shape[rank:], block[rank:]) + is_masked * (MASKING if is_mixed else 1)
        slides = depth == 1 and rows is not None and self._slides(rows)
        needs_temporaries = self.reduction.detail.endswith("_dot") and not self.isa.quad_type
        # These registers are kept free of sums, for masks and for values on their way to a product.
        spare = 8 if is_masked else 4 if needs_temporaries or terms.arithmetic or slides else 1
        latency = LATENCY if self.reduction.dtype.kind == "f" or self.isa.quad_type else 1
        loads = self._loads(block, rows, columns)

        most_rows, most_columns = (
            1 if axis is None else -(-shape[axis] // block[axis]) for axis in (rows, columns)
        )
        others = pieces(shape[:rank], block) / most_rows / most_columns  # the turns of the other loops
        for width in range(1, min(most_columns, MOST_COLUMNS) + 1):
            held = width * (shape[-1] if slides else len(self.reduction.args) > 1)
            tallest = ((self.isa.registers - spare) // vectors - held) // width
            if tallest < 1 and width > 1 and (slides or width * vectors + spare > self.isa.registers):
                break
            for height in range(max(min(most_rows, tallest, MOST_ROWS), 1), 0, -1):
                sums, tiles = height * width, others * -(-most_rows // height) * -(-most_columns // width)
                reread = self._distinct_inputs(rows, height) / shape[-1] if slides else height
                loading = loads[False, False] + loads[False, True] * width
                loading += reread * (loads[True, False] + loads[True, True] * width)
                computing = sums * passes * (UPDATE + terms.arithmetic * reread / height)
                step = max(computing, loading, latency) + CONTENTION * loading
                if not slides and height > CACHE_WAYS:  # so many rows may evict each other
                    step *= 1 + EVICTION * (height - CACHE_WAYS)
                if (cost := tiles * (TILE + steps * step + sums * passes * UPDATE)) > self.bound:
                    continue

                counts = {rows: height, columns: width}
                cells = [min(counts.get(axis, 1) * block[axis], size) for axis, size in enumerate(shape)]
                if len(shape) > rank and not is_mixed:
                    cells[-1] = shape[-1] if slides else _unrolled(shape[-1], depth, sums * vectors)
                updates = sums * vectors * (cells[-1] // block[-1] if len(shape) > rank else 1)
                cost += self.price * updates * len(terms.code) / 2
                # The epilogue is a loop over sums in memory, or else unrolled.
                stored = tiles * sums * passes * (ADDING_LANES if depth == lanes > 1 else STORING)
                stored += self.price * sums * vectors * (4 if depth > 1 else 1)
                unrolled = self.price * max(sums * vectors - 4, 0) * len(self.epilogue.code) / 2
                direct = unrolled < stored and self._may_be_direct(cells, block)
                yield _Candidate(cost + (unrolled if direct else stored), tuple(cells), block, slides, direct)

    def _loads(self, block: Shape, rows: int | None, columns: int | None) -> dict[tuple[bool, bool], float]:
        """The cost of one vector's loads, by whether they change from row to row, and between columns."""
        lanes = math.prod(block)
        vectors, is_one_sum = -(-lanes // self.native), math.prod(block[self.output_rank :]) == lanes > 1
        loads = dict.fromkeys([(False, False), (False, True), (True, False), (True, True)], 0.0)
        for access in self.terms.accesses:
            down, right = (axis is not None and access.varies(axis) for axis in (rows, columns))
            is_packed = access.weights and (lanes.bit_count() == 1 or lanes == max(block))
            each = LOAD if is_packed else self.terms.moving(access, block) / vectors
            streams = is_one_sum or (right and not down)
            loads[down, right] += (each + streams * STREAMING) * self._passes(block)
        return loads

    def _slides(self, rows: int) -> bool:
        """Whether a window is short, and the rows of a tile read the same inputs at different taps."""
        may_share = self.reduction.detail == "fma" or self.interleaves
        if not may_share or len(self.shape) == self.output_rank or self.shape[-1] > SLIDING_TAPS:
            return False
        first = self.terms.accesses[0]
        return first.varies(rows) and first.varies(-1) and self._distinct_inputs(rows, 3) < 3 * self.shape[-1]

    def _distinct_inputs(self, rows: int | None, height: int) -> int:
        """How many different inputs `height` rows read along the innermost axis."""
        strides = self.terms.accesses[0].strides
        return len(set(lane_offsets((height, self.shape[-1]), (strides[rows or 0], strides[-1]))))

    def _may_be_direct(self, tile: Sequence[int], block: Shape) -> bool:
        """An unrolled epilogue needs whole vectors along the last axis, and pays after a short reduction."""
        last, lanes, sums = self.output_rank - 1, math.prod(block), pieces(tile[: self.output_rank], block)
        if not self.output_rank or not 1 < lanes == block[last] or tile[last] % lanes:
            return False
        vectors = sums * -(-lanes // self.native)
        return (
            (self.epilogue.arithmetic < 2 or vectors + EPILOGUE_REGISTERS <= self.isa.registers)
            and math.prod(self.shape[self.output_rank :]) * len(self.epilogue.code) <= SHORT_REDUCTION
            and vectors * len(self.epilogue.code) <= UNROLLED_EPILOGUE
        )

    def _finished(self, tiling: _Candidate) -> tuple[float, Schedule]:
        cost, tile, block, sliding, direct = tiling
        cells = tile[: self.output_rank] + (1,) * (len(tile) - self.output_rank)
        if direct:
            ending, epilogue = self.epilogue.best_multiple(cells, block)
        else:
            sums = sums_access(self.reduction, tile, block, self.output_rank)
            ending, epilogue = self.epilogue.best_block(cells, sums)
        plan = Schedule(self._order(), tile, block, epilogue, sliding, direct)
        return cost + pieces(self.shape[: self.output_rank], tile) * ending, plan

    def _order(self) -> tuple[int, ...]:
        """The output's own order, unless the weights are too many to be read again for every row."""
        order, accesses = range(self.output_rank), self.terms.accesses
        sizes = [
            access.dtype.itemsize * math.prod(n for axis, n in enumerate(self.shape) if access.varies(axis))
            for access in accesses
        ]
        if len(sizes) != 2 or sizes[1] <= CACHED_BYTES or sizes[0] > 8 * sizes[1]:
            return tuple(order)
        return tuple(sorted(order, key=lambda axis: not accesses[1].varies(axis)))


def _unrolled(size: int, lanes: int, sums: int) -> int:
    """The cells of the innermost reduction axis in one turn: all, or few that leave no remainder."""
    steps, most = size // lanes, min(max(UNROLLED_UPDATES // sums, 1), 4)
    if steps * sums <= 2 * UNROLLED_UPDATES and steps <= 8:
        return steps * lanes
    return lanes * next(count for count in range(most, 0, -1) if steps % count == 0)
