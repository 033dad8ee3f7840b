"""The arena: one aligned block of memory, shared by the buffers whose lifetimes do not meet."""

from collections.abc import Collection, Sequence

from ..backends import Array, Buffer, Jump, Step
from ..backends.view import ALIGNMENT, aligned_bytes
from ..ops import Limits
from .planner import Block, plan

PATIENCE = 500  # far more ranges than a tensor of a real model meets


def lifetimes(steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step during which each scratch buffer matters."""
    spans: dict[Buffer, tuple[int, int]] = {}
    positions: dict[Step, int] = {}
    for position, step in enumerate(steps):
        positions[step] = position
        for view in step.views():
            if view.buffer.storage is None:
                spans[view.buffer] = spans.get(view.buffer, (position,))[0], position
    for end, step in enumerate(steps):
        if isinstance(step, Jump) and (top := positions[step.target]) < end:
            # What enters or leaves a loop lives through all of it.
            for buffer in {view.buffer for inner in steps[top:end] for view in inner.views()} & spans.keys():
                first, last = spans[buffer]
                if first < top or last > end:
                    spans[buffer] = min(first, top), max(last, end)
    return spans


def place(
    steps: Sequence[Step], kept: Collection[Buffer], limits: Limits, taken: int = 0
) -> tuple[dict[Buffer, Array], int]:
    """Memory for the steps' scratch buffers, and its size. `kept` buffers get theirs for good."""
    spans = lifetimes(steps) | {buffer: (0, len(steps)) for buffer in kept if buffer.storage is None}
    offsets = plan(
        [Block(buffer.nbytes, *span) for buffer, span in spans.items()], ALIGNMENT, patience=PATIENCE
    )
    size = max((offset + buffer.nbytes for buffer, offset in zip(spans, offsets, strict=True)), default=0)
    limits.check_memory(taken + size, "the tensor arena")
    arena = aligned_bytes(size)
    memory = {buffer: arena[at : at + buffer.nbytes] for buffer, at in zip(spans, offsets, strict=True)}
    for buffer in kept:
        if buffer.storage is None:
            buffer.storage = memory[buffer]
    return memory, size
