"""Built-in functions that set an input, run a program and copy an output.

On a tiny model, ctypes and NumPy's general copying take ten times as long as the arithmetic. These are
what a C extension would be. Each is bound to a record of words, which also holds the addresses of the
functions that it calls, so that its code can be cached.
"""

import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..view import Array
from .machine import Library
from .target import host_target

PYTHON_FUNCTIONS = """Py_IncRef Py_DecRef PyBool_FromLong PyLong_FromSize_t PyObject_CallOneArg
    PyEval_SaveThread PyEval_RestoreThread""".split()  # noqa: SIM905
FUNCTIONS = [*PYTHON_FUNCTIONS, "memmove", "PyArray_NewFromDescr"]
NEW_FROM_DESCR = 94  # its place in NumPy's table of functions
METH_NOARGS, METH_O = 4, 8

# The words of a record, after the addresses of FUNCTIONS. An array's sizes start at SIZES.
ArrayWord = enum.IntEnum("ArrayWord", "DATA BYTES TYPE DTYPE RANK SIZES", start=len(FUNCTIONS))
RunWord = enum.IntEnum("RunWord", "DISPATCH START CREW RESUME UNLOCK", start=len(FUNCTIONS))


class _Record(np.ndarray):
    keeps: object  # whatever its words point into


def writer(array: Array) -> Callable[[object], bool]:
    """`write(value)` copies into `array`, if `value` is a contiguous array of its very type and shape."""
    return _bind("write", _describe(array), array)


def reader(array: Array) -> Callable[[], Array]:
    """The same as `array.copy`."""
    return _bind("read", _describe(array), array)


def runner(dispatch: int, start: int, crew: int, resume: Callable[[int], None], unlock: bool) -> Any:
    """Calls the dispatcher, without the GIL if `unlock`, and then `resume(record)` if it left one."""
    return _bind("run", [dispatch, start, crew, id(resume), unlock], resume)


def _describe(array: Array) -> list[int]:
    assert type(array) is np.ndarray and array.flags.c_contiguous and array.ndim and not array.dtype.hasobject
    return [array.ctypes.data, array.nbytes, id(np.ndarray), id(array.dtype), array.ndim, *array.shape]


def _bind(name: str, words: list[int], keeps: object) -> Any:
    addresses, methods, _ = _load()
    record = np.array(addresses + words, np.uint64).view(_Record)
    record.keeps = keeps
    create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return create(("PyCFunction_NewEx", ctypes.pythonapi))(methods[name].ctypes.data, record, None)


@functools.cache
def _load() -> tuple[list[int], dict[str, Array], object]:
    """The addresses of FUNCTIONS, a PyMethodDef for each shortcut, and what those point into."""

    def emit(module: Any) -> None:
        from .shortcut_code import emit_shortcuts

        emit_shortcuts(module)

    library = Library(host_target(), ("shortcuts", object.__basicsize__), emit)
    label = np.frombuffer(b"shortcut\0", np.uint8)
    methods = {
        name: np.array([label.ctypes.data, library.address(name), flags, 0], np.uint64)
        for name, flags in {"write": METH_O, "read": METH_NOARGS, "run": METH_NOARGS}.items()
    }
    unwrap = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    numpy_functions = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    functions = [*(getattr(ctypes.pythonapi, name) for name in PYTHON_FUNCTIONS), ctypes.memmove]
    addresses = [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]
    loaded = [*addresses, numpy_functions[NEW_FROM_DESCR]], methods, (library, label)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(loaded))  # never freed: a shortcut may outlive this module
    return loaded
