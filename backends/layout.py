"""Where a program's scratch buffers lie in its arena: they share bytes if their lifetimes do not meet."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..schema.lifetimes import lifetimes
from .planner import Block, plan
from .steps import Jump, Step
from .view import ALIGNMENT, Buffer

MOST_RANGES = 500  # that are searched for a gap; a tensor of a real model meets far fewer


class Layout(NamedTuple):
    offsets: dict[Buffer, int]
    nbytes: int


def lay_out(steps: Sequence[Step], live_out: Collection[Buffer]) -> Layout:
    """The `live_out` buffers are used from outside the program, so they share their bytes with no other."""
    spans = buffer_lifetimes(steps)
    spans |= {buffer: (0, len(steps)) for buffer in live_out if buffer.storage is None}
    blocks = [Block(buffer.nbytes, *span) for buffer, span in spans.items()]
    offsets = dict(zip(spans, plan(blocks, ALIGNMENT, most_ranges=MOST_RANGES), strict=True))
    return Layout(offsets, max((offset + buffer.nbytes for buffer, offset in offsets.items()), default=0))


def buffer_lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step during which each scratch buffer is live."""
    spans = lifetimes([view.buffer for view in step.views() if view.buffer.storage is None] for step in steps)
    positions = {step: position for position, step in enumerate(steps)}
    for end, step in enumerate(steps):
        if isinstance(step, Jump) and (top := positions[step.target]) < end:
            # What enters or leaves a loop lives through all of it.
            for buffer in {view.buffer for inner in steps[top:end] for view in inner.views()} & spans.keys():
                first, last = spans[buffer]
                if first < top or last > end:
                    spans[buffer] = min(first, top), max(last, end)
    return spans
