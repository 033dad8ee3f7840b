"""Cutting a large step into pieces: temporaries stay small, and Ctrl-C gets through between them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

Action: TypeAlias = Callable[[], object]
Slices: TypeAlias = tuple[slice, ...]

MOST_KEPT = 128  # pieces of one step that stay bound between runs
LONG_ELEMENTS = 1 << 24  # the most that one NumPy call visits


def in_pieces(shape: Sequence[int], limit: int, bind: Callable[[Slices], Action]) -> Action:
    """Cover `shape` in blocks of about `limit` cells. If there are very many, each run binds them anew."""
    if math.prod(shape) <= limit:
        return bind(())
    kept = list(map(bind, _blocks(shape, limit))) if math.prod(shape) <= MOST_KEPT * limit else None

    def run() -> None:
        for action in kept or map(bind, _blocks(shape, 4 * limit)):
            action()

    return run


def _blocks(shape: Sequence[int], limit: int) -> Iterator[Slices]:
    if math.prod(shape) <= limit:
        yield ()
        return
    step = max(limit // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], step):
        for key in _blocks(shape[1:], limit):
            yield slice(start, start + step), *key
