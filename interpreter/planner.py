"""Lays blocks out in one arena, so that those alive together never overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class Block(NamedTuple):
    """`size` bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def plan(blocks: Sequence[Block], alignment: int = 16, fixed: Mapping[int, int] | None = None) -> list[int]:
    """An aligned offset for each block: largest first, each as low as it fits, as TFLite Micro does.

    `fixed` gives the offsets of the blocks, by index, that must not move.
    """
    blocks = aligned(blocks, alignment)
    return _place(blocks, _largest_first(blocks), fixed or {})


def align(size: int, alignment: int = 16) -> int:
    """`size` rounded up to a multiple of `alignment`."""
    return -(-size // alignment) * alignment


def aligned(blocks: Iterable[Block], alignment: int = 16) -> list[Block]:
    """The blocks with their sizes rounded up."""
    return [Block(align(size, alignment), first, last) for size, first, last in blocks]


def _largest_first(blocks: Sequence[Block]) -> list[int]:
    return sorted(range(len(blocks)), key=lambda index: (blocks[index].size, index), reverse=True)


def _place(blocks: Sequence[Block], order: Iterable[int], fixed: Mapping[int, int]) -> list[int]:
    """Put each block, in `order`, at the lowest offset that is free for all of its life."""
    # Two lives meet when one holds the other's start. A binary tree over the starts finds both kinds:
    # each node keeps the bytes taken by blocks that live through its span, and by those that start in it.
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
        offset = offsets[index] = fixed[index] if index in fixed else _lowest_gap(taken, size)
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


def _lowest_gap(taken: Iterable[list[int]], size: int) -> int:
    """The lowest room for `size` bytes, given lists of taken ranges as [start, end, start, end, ...]."""
    ranges: list[tuple[int, int]] = []
    for edges in filter(None, taken):
        ranges += zip(edges[::2], edges[1::2], strict=True)
    offset = 0
    for start, end in sorted(ranges):
        if start - offset >= size:
            break
        offset = max(offset, end)
    return offset
