"""Guard pages: machine code that steps outside any buffer dies at once."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from minirt.backends import View
from minirt.interpreter import arena

PAGE = mmap.PAGESIZE
SIDES = ("start", "end")


def fenced(array, side):
    """A copy between two pages that cannot be touched, right against the one at its `side`."""
    if array.dtype.hasobject:
        return array
    inner = -(-array.nbytes // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * PAGE), np.uint8)
    for offset in (0, PAGE + inner):
        address = ctypes.c_void_p(pages.ctypes.data + offset)
        assert ctypes.pythonapi.mprotect(address, ctypes.c_size_t(PAGE), 0) == 0
    start = PAGE if side == "start" else PAGE + inner - array.nbytes
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def guard_pages(side):
    """Fence every tensor, temporary, state, constant and set of packed weights that is allocated inside."""
    if side is None:
        yield
        return
    from minirt.backends.host.call_records import CallRecords

    allocate, state, address = arena.allocate, View.state, CallRecords._address

    def allocate_apart(layout, live_out, *limits):
        unplaced = [buffer for buffer in live_out if buffer.storage is None]
        memory = allocate(layout, live_out, *limits)
        memory = {buffer: fenced(array | 0xA5, side) for buffer, array in memory.items()}  # stale, not zero
        for buffer in unplaced:
            buffer.storage = memory[buffer]
        return memory

    def address_apart(records, buffer, offset):
        if buffer.constant and buffer not in moved:
            moved[buffer], buffer.storage = buffer.storage, fenced(buffer.storage, side)
        return address(records, buffer, offset)

    moved = {}
    with (
        mock.patch.object(arena, "allocate", allocate_apart),
        mock.patch.object(View, "state", lambda array: state(fenced(array, side))),
        mock.patch.object(CallRecords, "_address", address_apart),
    ):
        yield
