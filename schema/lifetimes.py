"""When each tensor or buffer is alive, for every planner and for checking a stored plan."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)


def lifetimes(uses: Iterable[Iterable[Key]], start: int = 0) -> dict[Key, tuple[int, int]]:
    """The first and last step that uses each thing, given what each step from `start` on reads or writes."""
    spans: dict[Key, tuple[int, int]] = {}
    for step, used in enumerate(uses, start):
        for key in used:
            spans[key] = spans.get(key, (step,))[0], step
    return spans
