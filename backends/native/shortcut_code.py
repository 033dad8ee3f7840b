"""The machine code of `shortcuts`."""

from typing import Any

from llvmlite import ir

from .shortcuts import FUNCTIONS, ArrayWord, RunWord
from .vectors import I32, I64, POINTER, Builder, Vector, integer

# Words of a NumPy array object. Its C interface inlines these places, so they cannot change.
TYPE = object.__basicsize__ // 8 - 1
DATA, RANK, SIZES, DTYPE, FLAGS = (TYPE + distance for distance in (1, 2, 3, 6, 7))
C_CONTIGUOUS = 1


class Method(Builder):
    """A function of a record and of one Python object. Objects are handled as their addresses."""

    def __init__(self, module: Any, name: str) -> None:
        function = ir.Function(module, ir.FunctionType(I64, [POINTER, POINTER]), name)
        super().__init__(function.append_basic_block())
        bound, self.argument = function.args
        self.record = self.word(bound, DATA, POINTER)

    def field(self, index: int, kind: Any = I64) -> Vector:
        return self.word(self.record, int(index), kind)

    def outside(self, function: str | int, *args: Vector) -> Vector:
        address = self.field(FUNCTIONS.index(function) if isinstance(function, str) else function)
        kind = ir.FunctionType(I64, [arg.type for arg in args])
        return self.call(self.inttoptr(address, kind.as_pointer()), args)

    def is_set(self, value: Vector) -> Vector:
        return self.icmp_signed("!=", value, integer(0))


def emit_shortcuts(module: Any) -> None:
    _emit_write(Method(module, "write"))
    _emit_read(Method(module, "read"))
    _emit_run(Method(module, "run"))


def _emit_write(code: Method) -> None:
    def expect(found: Vector, wanted: Vector) -> None:
        with code.if_then(code.icmp_signed("!=", found, wanted)):
            code.ret(code.outside("PyBool_FromLong", integer(0)))

    def compare_size(axis: Vector) -> list[Vector]:
        lists = code.word(value, SIZES, POINTER), code.at(code.record, 8 * ArrayWord.SIZES)
        expect(*(code.word(code.at(sizes, code.mul(axis, integer(8))), 0) for sizes in lists))
        return []

    value = code.argument
    expect(code.word(value, TYPE), code.field(ArrayWord.TYPE))
    expect(code.word(value, DTYPE), code.field(ArrayWord.DTYPE))
    expect(code.word(value, RANK, I32), code.field(ArrayWord.RANK, I32))
    expect(code.and_(code.word(value, FLAGS, I32), integer(C_CONTIGUOUS, I32)), integer(C_CONTIGUOUS, I32))
    code.repeat(integer(0), code.field(ArrayWord.RANK), compare_size)
    code.outside("memmove", code.field(ArrayWord.DATA), code.word(value, DATA), code.field(ArrayWord.BYTES))
    code.ret(code.outside("PyBool_FromLong", integer(1)))


def _emit_read(code: Method) -> None:
    kind, dtype, rank = code.field(ArrayWord.TYPE), code.field(ArrayWord.DTYPE), code.field(ArrayWord.RANK, I32)
    sizes, null = code.at(code.record, 8 * ArrayWord.SIZES), integer(0)
    code.outside("Py_IncRef", dtype)  # the new array takes a reference
    copy = code.outside("PyArray_NewFromDescr", kind, dtype, rank, sizes, null, null, integer(0, I32), null)
    with code.if_then(code.is_set(copy)):
        data = code.word(code.inttoptr(copy, POINTER), DATA)
        code.outside("memmove", data, code.field(ArrayWord.DATA), code.field(ArrayWord.BYTES))
    code.ret(copy)


def _emit_run(code: Method) -> None:
    thread, unlock = code.alloca(I64), code.is_set(code.field(RunWord.UNLOCK))
    with code.if_then(unlock):
        code.store(code.outside("PyEval_SaveThread"), thread)
    left = code.outside(RunWord.DISPATCH, code.field(RunWord.START), code.field(RunWord.CREW))
    with code.if_then(unlock):
        code.outside("PyEval_RestoreThread", code.load(thread))
    with code.if_then(code.is_set(left)):
        number = code.outside("PyLong_FromSize_t", left)
        with code.if_then(code.not_(code.is_set(number))):
            code.ret(number)
        result = code.outside("PyObject_CallOneArg", code.field(RunWord.RESUME), number)
        code.outside("Py_DecRef", number)
        code.ret(result)
    code.ret(code.outside("PyBool_FromLong", integer(1)))
