"""Finds lifetimes, and lays blocks out in one arena so that those alive together never overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain
from math import inf
from typing import NamedTuple


class Block(NamedTuple):
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan(
    blocks: Sequence[Block],
    alignment: int = 16,
    fixed: Mapping[int, int] | None = None,
    most_ranges: float = inf,
) -> list[int]:
    """An aligned offset for each block: largest first, each as low as it fits, as TFLite Micro does.

    `fixed` gives the offsets of the blocks, by index, that must not move. A block that meets more than
    `most_ranges` separate ranges goes on top of them, which keeps the time linear.
    """
    blocks = aligned(blocks, alignment)
    return _place(blocks, _largest_first(blocks), fixed or {}, most_ranges)


def tight_plan(blocks: Sequence[Block], alignment: int = 16, effort: int = 30_000) -> list[int]:
    """Like `plan` and never larger, but tries other orders of placing until it meets the lower bound.

    It gives up after placing `effort` blocks in all, and always gives the same answer.
    """
    import random  # here, since running a model needs only `plan`

    blocks = aligned(blocks, alignment)
    bound = max(loads(blocks).values(), default=0)
    order = _largest_first(blocks)
    best = offsets = _place(blocks, order, {})
    generator = random.Random(0)
    for _ in range(effort // (len(blocks) + 1)):
        if extent(blocks, best) == bound:
            break
        # Blocks that end above the bound are placed earlier next time, by a random amount.
        rank = {
            index: position * (generator.random() if offsets[index] + blocks[index].size > bound else 1)
            for position, index in enumerate(order)
        }
        order.sort(key=rank.__getitem__)
        offsets = _place(blocks, order, {})
        best = min(best, offsets, key=lambda offsets: extent(blocks, offsets))
    return best


def loads(blocks: Iterable[Block]) -> dict[int, int]:
    """The bytes in use from each step at which that changes. No plan is smaller than their maximum."""
    changes: defaultdict[int, int] = defaultdict(int)
    for size, first, last in blocks:
        changes[first] += size
        changes[last + 1] -= size
    steps = sorted(changes)
    return dict(zip(steps, accumulate(changes[step] for step in steps), strict=True))


def extent(blocks: Iterable[Block], offsets: Iterable[int]) -> int:
    """The size of the arena that holds the blocks at these offsets."""
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def align(size: int, alignment: int = 16) -> int:
    """`size` rounded up to a multiple of `alignment`."""
    return -(-size // alignment) * alignment


def aligned(blocks: Iterable[Block], alignment: int = 16) -> list[Block]:
    """The blocks with their sizes rounded up."""
    return [Block(align(size, alignment), first, last) for size, first, last in blocks]


def _largest_first(blocks: Sequence[Block]) -> list[int]:
    return sorted(range(len(blocks)), key=lambda index: (blocks[index].size, index), reverse=True)


def _place(
    blocks: Sequence[Block], order: Iterable[int], fixed: Mapping[int, int], most_ranges: float = inf
) -> list[int]:
    """Put each block, in `order`, at the lowest offset that is free for all of its life."""
    # Two lifetimes overlap when one contains the other's start. A segment tree over the starts finds both
    # cases: a node keeps the bytes of the blocks that live through its span, and of those that start in it.
    starts = sorted({block.first for block in blocks})
    through: defaultdict[int, list[int]] = defaultdict(list)
    starting: defaultdict[int, list[int]] = defaultdict(list)
    offsets = [0] * len(blocks)
    for index in [*fixed, *(index for index in order if index not in fixed)]:
        size, first, last = blocks[index]
        if not size:
            continue
        leaf = len(starts) + bisect_left(starts, first)
        path = [leaf >> level for level in range(leaf.bit_length())]
        span = _covering_nodes(leaf, len(starts) + bisect_right(starts, last))
        taken = [through[node] for node in path] + [starting[node] for node in span]
        offset = offsets[index] = fixed[index] if index in fixed else _lowest_gap(taken, size, most_ranges)
        for edges in [through[node] for node in span] + [starting[node] for node in path]:
            low, high = bisect_left(edges, offset), bisect_right(edges, offset + size)
            edges[low:high] = (offset, offset + size)[low % 2 : 2 - high % 2]
    return offsets


def _covering_nodes(low: int, high: int) -> list[int]:
    """The fewest nodes of the tree that together span the leaves from `low` up to `high`."""
    nodes = []
    while low < high:
        if low % 2:
            nodes.append(low)
        if high % 2:
            nodes.append(high - 1)
        low, high = (low + 1) // 2, high // 2
    return nodes


def _lowest_gap(taken: Sequence[list[int]], size: int, most_ranges: float) -> int:
    """The lowest room for `size` bytes, given lists of taken ranges as [start, end, start, end, ...]."""
    if sum(map(len, taken)) > 2 * most_ranges:
        return max(edges[-1] for edges in taken if edges)
    edges = [*chain.from_iterable(taken)]
    offset = 0
    for start, end in zip(sorted(edges[::2]), sorted(edges[1::2]), strict=True):
        if start - offset >= size:
            break
        offset = end
    return offset
