"""Whether this process can run native code. Finding out by trying could crash it."""

import ctypes
import importlib
import mmap
import re
import sys

import numpy as np

OLDEST_LLVMLITE = 0, 50
MEM_COMMIT, MEM_RELEASE, PAGE_EXECUTE_READ = 0x1000, 0x8000, 0x20  # of Windows


def obstacle() -> str | None:
    """Why native code cannot run here, or None if it can."""
    # Generated code reads the C structs of CPython's objects and NumPy's arrays.
    if sys.implementation.name != "cpython" or sys.maxsize < 2**32 or sys.byteorder != "little":
        return "it needs 64-bit CPython on a little-endian CPU"
    if _version(np.__version__) >= (3,):
        return f"it needs NumPy 2, not {np.__version__}"
    try:
        if _version(found := importlib.import_module("llvmlite").__version__) < OLDEST_LLVMLITE:
            return f"it needs llvmlite {'.'.join(map(str, OLDEST_LLVMLITE))} or later, not {found}"
        if not _may_execute():
            return "this process may not make memory executable"
        from .cpu import host

        host()  # which loads LLVM, unless this very installation of it has loaded before
    except (ImportError, OSError) as error:
        return f"it needs llvmlite, which does not load ({error})"
    return None


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _may_execute() -> bool:
    """Try what LLVM's loader does to its pages. It would ignore a refusal, and then jump into them."""
    size = ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.VirtualAlloc.restype = ctypes.c_void_p
        address = kernel.VirtualAlloc(None, size, MEM_COMMIT, PAGE_EXECUTE_READ)
        return bool(address and kernel.VirtualFree(ctypes.c_void_p(address), ctypes.c_size_t(0), MEM_RELEASE))
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        return not ctypes.CDLL(None).mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC)
