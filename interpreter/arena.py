"""The arena: one aligned block of memory for a program's scratch buffers."""

from collections.abc import Collection

from ..backends import Buffer, Memory
from ..backends.layout import Layout
from ..backends.view import aligned_bytes
from ..ops import Limits


def allocate(layout: Layout, live_out: Collection[Buffer], limits: Limits, taken: int) -> Memory:
    """Each buffer's bytes. The `live_out` ones keep theirs as storage, so that later stages find them."""
    limits.check_memory(taken + layout.nbytes, "the tensor arena")
    arena = aligned_bytes(layout.nbytes)
    memory = {buffer: arena[at : at + buffer.nbytes] for buffer, at in layout.offsets.items()}
    for buffer in live_out:
        if buffer.storage is None:
            buffer.storage = memory[buffer]
    return memory
