"""Calling the dispatcher from Python, and copying its inputs and outputs."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..compiler.targets import Target
from ..view import Array, dense
from .cache import Parts, cached
from .library import address_of, load_library

PYTHON_FUNCTIONS = (
    "Py_IncRef",
    "PyBool_FromLong",
    "PyLong_AsVoidPtr",
    "PyLong_FromVoidPtr",
    "PyObject_CallNoArgs",
    "PyTuple_GetItem",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)
ONE_ARGUMENT, ANY_ARGUMENTS = 0x8, 0x80  # METH_O and METH_FASTCALL, the two that CPython calls fastest
NEW_FROM_DESCR = 94  # its place in NumPy's table of functions
MOST_TRANSFER_BYTES = 1 << 18  # beyond it NumPy copies as quickly, and lets other threads run

Transfers: TypeAlias = tuple[Callable[[Any], bool], Callable[[], Array]]


class _MethodDefinition(ctypes.Structure):
    """CPython's PyMethodDef, which is part of its stable ABI."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Dispatcher:
    def __init__(self, target: Target) -> None:
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        imports = {name: getattr(ctypes.pythonapi, name) for name in PYTHON_FUNCTIONS} | {"yield": give_way}
        imports |= {"memmove": ctypes.memmove, "PyArray_NewFromDescr": _numpy_function(NEW_FROM_DESCR)}
        objects = cached(f"dispatcher {target} {object.__basicsize__}", lambda: _generate(target))
        addresses = {f"minirt_{name}": address_of(function) for name, function in imports.items()}
        self._library = load_library(target, objects, addresses)
        self._run = _MethodDefinition(b"run", self._library.address("run"), ANY_ARGUMENTS, None)
        self._resume = _MethodDefinition(b"resume", self._library.address("resume"), ONE_ARGUMENT, None)
        self._write = _MethodDefinition(b"write", self._library.address("write"), ONE_ARGUMENT, None)
        self._read = _MethodDefinition(b"read", self._library.address("read"), ANY_ARGUMENTS, None)
        self.assist = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(self._library.address("assist"))
        # Functions made from it may outlive every name for it, as when the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def runner(self, shared: int, finish: Callable[[], None]) -> Callable[[], object]:
        """A function that runs a program from its start, and calls `finish` if that stops short."""
        run: Callable[[], object] = _new_builtin(ctypes.addressof(self._run), (shared, finish), None)
        return run

    def resumer(self, shared: int) -> Callable[[int], int]:
        """A function that runs from a record, and gives the one at which Python must go on, or 0."""
        resume: Callable[[int], int] = _new_builtin(ctypes.addressof(self._resume), shared, None)
        return resume

    def transfers(self, array: Array) -> Transfers | None:
        """The `write` and `read` of `transfers.py`, bound to an array, if it suits them."""
        is_dense = array.ndim and array.strides == dense(array.shape, array.itemsize)
        if not is_dense or array.dtype.hasobject or array.nbytes > MOST_TRANSFER_BYTES:
            return None
        write, read = (
            _new_builtin(ctypes.addressof(x), array.view(), None) for x in (self._write, self._read)
        )
        return write, read


load_dispatcher = functools.cache(Dispatcher)


def _numpy_function(place: int) -> int:
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return int(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)[place])


def _generate(target: Target) -> Parts:
    from .dispatcher import emit_dispatcher  # here, since code from the cache needs no generator
    from .generator import generate
    from .transfers import emit_transfers

    return generate(target, [emit_dispatcher, emit_transfers])
