"""What straight-line code costs on vectors of different shapes, in rough CPU cycles."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from ...view import Shape
from ..ir.access import Access, lane_offsets, runs
from ..ir.nest import MEMORY_OPS, Instruction
from ..targets import InstructionSet

SIMPLE = 0.3  # any instruction not listed
CYCLES = {
    "load": 0, "store": 0, "constant": 0, "bitcast": 0, "reduce": 0,  # moving data is counted apart
    "multiply_high": 2, "quotient": 3, "divide": 4, "sqrt": 5,
    "interleave": 2, "lookup": 8, "lookup_byte": 4,
}  # fmt: skip
LOAD, BROADCAST, STORE = 0.5, 0.6, 1.0
SCATTERED = 0.2  # for each further run, since memory is quickest in order
WAITING = 0.5  # each instruction waits for the one before, however many vectors it covers
CELLS_PER_CYCLE = 16  # a rough speed for any kernel, for estimates that come before its schedule
HEAVY = 24  # code that costs more would spill registers, and take long to compile, on very wide vectors


def arithmetic(code: Sequence[Instruction]) -> float:
    return sum([CYCLES.get(instruction.op, SIMPLE) for instruction in code])


def pieces(shape: Sequence[int], piece: Sequence[int]) -> int:
    """How many pieces cover a shape."""
    return math.prod([-(-size // step) for size, step in zip(shape, piece, strict=False)])


def block_of(ndim: int, lanes: dict[int, int]) -> Shape:
    return tuple([lanes.get(axis, 1) for axis in range(ndim)])


def power_of_two(*limits: int) -> int:
    """The largest that exceeds none of the limits."""
    return 1 << min(limits).bit_length() - 1


class Work:
    def __init__(self, code: Sequence[Instruction], isa: InstructionSet) -> None:
        self._vector_bytes = isa.vector_bytes
        self._memory: list[tuple[Access, bool]] = [
            (i.detail, i.op == "store") for i in code if i.op in ("load", "store")
        ]
        width = max(i.dtype.itemsize for i in code if i.dtype.kind != "b" or i.op in MEMORY_OPS)
        self.accesses = [access for access, _ in self._memory]
        self.arithmetic = arithmetic(code)
        self.code = code
        self._native = max(isa.vector_bytes // width, 1)
        streams = sum(any(access.strides) for access in self.accesses)
        self._most_lanes = self._native * (2 if self.arithmetic > HEAVY or streams > 8 else 4)

    def moving(self, access: Access, block: Shape, storing: bool = False) -> float:
        """The cost of loading or storing one block."""
        if access.shifts and access.is_gathered(block):
            return 2.0 * math.prod(block)
        return _moving(access.strides, access.dtype.itemsize, block, storing, self._vector_bytes)

    def best_block(self, shape: Shape, *more: Access) -> tuple[float, Shape]:
        """The cost of running over `shape` with the cheapest block, and that block."""
        blocks = {block_of(len(shape), lanes) for lanes in _lanes(shape, self._native, self._most_lanes)}
        return min((self._cost(shape, block, more), block) for block in blocks)

    def best_multiple(self, shape: Shape, unit: Shape) -> tuple[float, Shape]:
        """Likewise, among the blocks that are made of whole units."""
        sizes = [
            [lanes * count for count in (1, 2, 4) if lanes * count <= size]
            for size, lanes in zip(shape, unit, strict=True)
        ]
        is_narrowed = any(storing and access.dtype.itemsize < 4 for access, storing in self._memory)
        most = max(self._most_lanes if is_narrowed else 2 * self._native, math.prod(unit))
        blocks = [block for block in itertools.product(*sizes) if math.prod(block) <= most]
        return min((self._cost(shape, block), block) for block in blocks)

    def _cost(self, shape: Shape, block: Shape, more: Sequence[Access] = ()) -> float:
        moving = sum([self.moving(access, block, storing) for access, storing in self._memory])
        moving += sum([self.moving(access, block) for access in more])
        computing = self.arithmetic * (-(-math.prod(block) // self._native) + WAITING)
        return pieces(shape, block) * (moving + computing + 1)


@functools.lru_cache(maxsize=4096)
def _moving(strides: Shape, width: int, block: Shape, storing: bool, vector_bytes: int) -> float:
    offsets = lane_offsets(block, strides)
    first, *others = stretches = runs(offsets, width, storing)
    sizes = [divmod(len(run) * width, vector_bytes) for run in stretches]
    vectors, scraps = sum(whole for whole, _ in sizes), sum(rest.bit_count() for _, rest in sizes)
    each = STORE if storing else BROADCAST if len(first) == 1 else LOAD
    cost = (vectors + scraps) * each + LOAD * (scraps - (not vectors))
    # A load can repeat a short run by itself, and whole registers in order need no shuffle.
    repeats = len(first).bit_count() == 1 and tuple(first) * (len(offsets) // len(first)) == offsets
    is_in_order = tuple(itertools.chain(*stretches)) == offsets
    if repeats or (is_in_order and not (others and scraps)):
        return cost + SCATTERED * len(others)
    return cost + vectors + scraps + -(-len(offsets) * width // vector_bytes)  # shuffles


def _lanes(shape: Shape, native: int, most: int) -> Iterator[dict[int, int]]:
    """Ways to spread a vector of at most `most` lanes over the innermost axes."""
    axes = [axis for axis, size in enumerate(shape) if size > 1][-3:]
    yield {}
    for axis in axes:
        size, widest = shape[axis], power_of_two(shape[axis], most)
        yield {axis: widest}
        if size % widest:
            yield {axis: max(widest // 2, 1)}
            yield {axis: size if size < most and size % native else widest}
    for outer, inner in itertools.combinations(axes, 2):
        for short, long in ((inner, outer), (outer, inner)):
            if shape[short] <= min(most // 2, 2 * native):  # such as the three channels of a few pixels
                yield {
                    short: shape[short],
                    long: power_of_two(shape[long], most // power_of_two(shape[short])),
                }
        if min(shape[outer], shape[inner]) >= 4:  # a square, to transpose
            yield dict.fromkeys((outer, inner), power_of_two(shape[outer], shape[inner], native, 8))
