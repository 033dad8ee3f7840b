"""Placing a microcontroller's buffers. Within a step, one may grow into bytes that another is done with."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...layout import Layout
from ...planner import align
from ...view import Buffer
from .band_order import ByteRanges

EFFORT = 4000  # buffers placed in all, over the orders that are tried


class Allocation(NamedTuple):
    nbytes: int
    alignment: int
    first: int
    last: int
    within: Mapping[
        int, ByteRanges
    ]  # by step, the bytes that are live at each of its events, where that is known


def place(allocations: Mapping[Buffer, Allocation]) -> Layout:
    clashes = _clashes(allocations)
    generator = random.Random(0)
    orders = [
        sorted(allocations, key=lambda b: -allocations[b].nbytes),
        sorted(allocations, key=lambda b: allocations[b].first),
    ]
    for _ in range(min(EFFORT // (len(allocations) + 1), 4 * len(allocations))):
        orders.append(
            sorted(allocations, key=lambda b: -allocations[b].nbytes * generator.lognormvariate(0, 1))
        )
    return min((_in_order(order, allocations, clashes) for order in orders), key=lambda layout: layout.nbytes)


def _clashes(allocations: Mapping[Buffer, Allocation]) -> dict[Buffer, list[tuple[Buffer, int, int]]]:
    """For each buffer, others with the open range of its offset less theirs in which the two collide."""
    clashes: defaultdict[Buffer, list[tuple[Buffer, int, int]]] = defaultdict(list)
    alive: list[Buffer] = []
    for buffer in sorted(allocations, key=lambda buffer: allocations[buffer].first):
        new = allocations[buffer]
        alive = [other for other in alive if allocations[other].last >= new.first]
        for other in alive:
            old, step = allocations[other], new.first
            low, high = -new.nbytes, old.nbytes
            if min(old.last, new.last) == step and step in old.within and step in new.within:
                ours, theirs = new.within[step], old.within[step]
                if not (both := (ours.low < ours.high) & (theirs.low < theirs.high)).any():
                    continue
                low, high = (
                    int((theirs.low - ours.high)[both].min()),
                    int((theirs.high - ours.low)[both].max()),
                )
            clashes[buffer].append((other, low, high))
            clashes[other].append((buffer, -high, -low))
        alive.append(buffer)
    return clashes


def _in_order(
    order: Sequence[Buffer],
    allocations: Mapping[Buffer, Allocation],
    clashes: Mapping[Buffer, list[tuple[Buffer, int, int]]],
) -> Layout:
    """Each goes where the arena grows least, at either end."""
    offsets: dict[Buffer, int] = {}
    bottom = top = 0
    for buffer in order:
        nbytes, alignment = allocations[buffer][:2]
        barred = sorted(
            (offsets[other] + low, offsets[other] + high)
            for other, low, high in clashes[buffer]
            if other in offsets
        )
        choices, start = [], -(1 << 60)
        for low, high in [*barred, (1 << 60, 0)]:
            first, last = align(start, alignment), low - low % alignment
            if first <= last:  # within a gap, as near to the bottom as it allows
                choices.append(min(max(align(bottom, alignment), first), last))
            start = max(start, high)
        _, offsets[buffer] = min((max(top, at + nbytes) - min(bottom, at), at) for at in choices)
        bottom, top = min(bottom, offsets[buffer]), max(top, offsets[buffer] + nbytes)
    bottom -= bottom % max((allocation.alignment for allocation in allocations.values()), default=1)
    return Layout({buffer: offset - bottom for buffer, offset in offsets.items()}, top - bottom)
