"""The sliding window of convolutions and pooling: its padding, its checks and its cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends import Array, Operand, Program, Shape, View
from ...schema import ModelError, Options
from .layout import Paddings, pad

PADDINGS = ("VALID", "SAME", "EXPLICIT")


class Span(NamedTuple):
    """A window on one axis of `length` cells: tap t of window i reads `start + i*stride + t*dilation`."""

    length: int
    windows: int
    taps: int
    stride: int
    dilation: int
    start: int

    @property
    def padding(self) -> tuple[int, int]:
        """How far the windows reach before and after the data."""
        if not (self.windows and self.taps):
            return 0, 0
        last = self.start + (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation
        return max(-self.start, 0), max(last + 1 - self.length, 0)

    def trim(self) -> tuple[Span, slice]:
        """Leave out the taps at both ends that only ever see padding; also gives those that are kept."""
        first = max(-((self.start + (self.windows - 1) * self.stride) // self.dilation), 0)
        end = max(min(-((self.start - self.length) // self.dilation), self.taps), first)
        return self._replace(taps=end - first, start=self.start + first * self.dilation), slice(first, end)

    def cells_inside(self) -> Array:
        """For each window, how many of its taps lie in the data."""
        starts = self.start + np.arange(self.windows) * self.stride
        first, end = (np.clip(-((starts - edge) // self.dilation), 0, self.taps) for edge in (0, self.length))
        return np.asarray(end - first)


class Window:
    """A kernel's size, strides and dilations on any number of spatial axes, and its padding.

    `padding` is "VALID", "SAME", or "EXPLICIT" with a (before, after) pair for each axis in `explicit`.
    The methods take the input's spatial shape, without its batch and channels.
    """

    def __init__(
        self,
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        padding: str = "VALID",
        explicit: Paddings = (),
    ) -> None:
        self.size, self.strides, self.dilations = (
            _positive(name, (1,) * len(size) if values is None else values, len(size))
            for name, values in (("size", size), ("strides", strides), ("dilations", dilations))
        )
        if padding not in PADDINGS:
            raise ModelError(f"the padding is {padding}, but must be one of {', '.join(PADDINGS)}")
        if padding != "EXPLICIT" and len(explicit):
            raise ModelError(f"amounts of padding were given, so it must be EXPLICIT, not {padding}")
        pairs = [np.shape(pair) == (2,) and min(pair) >= 0 for pair in explicit]
        if padding == "EXPLICIT" and (len(pairs) != len(size) or not all(pairs)):
            raise ModelError(f"EXPLICIT padding needs {len(size)} pairs of sizes from 0 up, not {explicit}")
        self.padding = padding
        self.explicit = [(int(before), int(after)) for before, after in explicit]

    @staticmethod
    def from_options(options: Options, size: Sequence[int], explicit: Paddings = ()) -> Window:
        """The window of a convolution's or a pool's options, on 2 or 3 axes. `explicit` overrides theirs."""
        axes = "dhw"[-len(size) :]
        strides = [getattr(options, f"stride_{axis}") for axis in axes]
        dilations = [getattr(options, f"dilation_{axis}_factor", 1) for axis in axes]
        return Window(size, strides, dilations, "EXPLICIT" if len(explicit) else options.padding, explicit)

    def paddings(self, shape: Shape) -> Paddings:
        """The cells added before and after each axis."""
        if len(shape) != len(self.size):
            raise ModelError(f"a window on {len(self.size)} axes cannot slide over the shape {list(shape)}")
        if self.padding == "SAME":
            return self._same(shape)
        return self.explicit or [(0, 0)] * len(shape)

    def builtin_padding(self, shape: Shape) -> str | None:
        """The file format's name for this padding, VALID or SAME; None if it takes a PAD."""
        paddings = self.paddings(shape)
        return "VALID" if not any(map(any, paddings)) else "SAME" if paddings == self._same(shape) else None

    def spans(self, shape: Shape) -> list[Span]:
        """The window's place on each axis."""
        spans = []
        for (before, after), length, taps, stride, dilation in zip(
            self.paddings(shape), shape, self.size, self.strides, self.dilations, strict=True
        ):
            reach = (taps - 1) * dilation + 1
            windows = (before + length + after - reach) // stride + 1
            if windows < 0:
                raise ModelError(f"its window covers {reach} cells, but the axis under it has only {length}")
            spans.append(Span(length, windows, taps, stride, dilation, -before))
        return spans

    def output_shape(self, shape: Shape) -> Shape:
        return tuple(span.windows for span in self.spans(shape))

    def _same(self, shape: Shape) -> Paddings:
        totals = [
            max((taps - 1) * dilation - (length - 1) % stride, 0)
            for length, taps, stride, dilation in zip(
                shape, self.size, self.strides, self.dilations, strict=True
            )
        ]
        return [(total // 2, total - total // 2) for total in totals]


def slide(program: Program, x: View, spans: Sequence[Span], fill: Operand) -> View:
    """View [batch, *cells, channels] as [batch, *windows, channels, *taps], with `fill` beyond the edges."""
    paddings = [span.padding for span in spans]
    x = pad(program, x, [(0, 0), *paddings, (0, 0)], fill)
    for axis, (span, (before, _)) in enumerate(zip(spans, paddings, strict=True), start=1):
        x = x.along(axis, slice(before + span.start, None))
        x = x.windows(axis, span.windows, span.taps, span.stride, span.dilation)
    return x


def _positive(name: str, values: Sequence[int], count: int) -> Shape:
    if len(values) != count or min(values, default=1) < 1:
        raise ModelError(f"the window's {name} must be {count} positive numbers, not {list(values)}")
    return tuple(map(int, values))
