"""Calling the dispatcher from Python."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from .machine import Library
from .target import Target

PYTHON_FUNCTIONS = ("PyLong_AsVoidPtr", "PyLong_FromVoidPtr", "PyEval_SaveThread", "PyEval_RestoreThread")
ONE_ARGUMENT = 8  # CPython's METH_O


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
        for name, function in imports.items():
            llvm.add_symbol(f"minirt_{name}", ctypes.cast(function, ctypes.c_void_p).value)
        self._library = Library(target, "dispatcher", _emit)
        self._run = _MethodDefinition(b"run", self._library.address("run"), ONE_ARGUMENT, None)
        self.assist = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(self._library.address("assist"))
        # Functions made from it may outlive every name for it, as when the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def runner(self, crew: int) -> Callable[[int], int]:
        """A function that runs from a record, and gives the one at which Python must go on, or 0."""
        run: Callable[[int], int] = _new_builtin(ctypes.addressof(self._run), crew, None)
        return run


load_dispatcher = functools.cache(Dispatcher)


def _emit(module: Any) -> None:
    from .dispatcher import emit_dispatcher  # here, since code from the cache needs no generator

    emit_dispatcher(module)
