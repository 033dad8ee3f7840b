"""Recordings, which are longer than an input and so run window by window."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ...backends import Shape
from .ports import Port, long_axes


class WindowTiming(NamedTuple):
    """Where windows lie in a recording. Sizes count samples of sound, or rows of a table."""

    length: int  # of a window
    hop: int
    total: int  # of the recording
    rate: float | None  # per second

    def span(self, first: int, last: int) -> tuple[float, float]:
        """From the start of one window to the end of another, in seconds if the rate is known."""
        start, end = first * self.hop, min(last * self.hop + self.length, self.total)
        return (start / self.rate, end / self.rate) if self.rate else (start, end)


class Windows(NamedTuple):
    """One input's tensor for each invocation. Those of a recording are made as they are asked for."""

    tensors: Iterable[np.ndarray]
    number: int = 1
    timing: WindowTiming | None = None


def cut_windows(blocks: Iterable[np.ndarray], length: int, hop: int) -> Iterator[np.ndarray]:
    """Whole windows of `length` rows, `hop` apart, over rows that arrive in blocks."""
    held, start = None, 0
    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        while start + length <= len(held):
            yield held[start : start + length]
            start += hop
        held, start = held[start:], max(start - len(held), 0)


def convert_each(
    pieces: Iterable[np.ndarray], convert: Callable[[np.ndarray, list[str]], np.ndarray], notes: list[str]
) -> Iterator[np.ndarray]:
    """Convert a recording piece by piece. Only the first piece's notes are kept, and the first warning."""
    for number, piece in enumerate(pieces):
        own_notes: list[str] = []
        converted = convert(piece, own_notes if number else notes)
        if own_notes and not any(map(is_warning, notes)):
            notes += filter(is_warning, own_notes)
        yield converted


def is_warning(note: str) -> bool:
    return note.startswith("warning")


def rows_per_window(port: Port, row: Shape) -> int:
    """How many rows of this shape fill an input whose first long axis is time. It is 0 if they do not fit."""
    axes, row = long_axes(port.shape), long_axes(row)
    if -1 in port.open_shape[1:] or not port.size:
        return 0
    if row in (axes, (port.size,)):
        return 1
    return port.size // math.prod(row) if row == axes[1:] else 0
