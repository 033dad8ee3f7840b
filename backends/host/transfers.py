"""The machine code of two built-in methods, which copy a value into an array and out of it.

On a tiny model, NumPy's general checking and copying take longer than all of the arithmetic.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..compiler.codegen.vectors import I32, I64, POINTER, Vector, VectorBuilder, integer

# Words of a NumPy array object. Its C interface inlines these places, so they cannot change.
TYPE = object.__basicsize__ // 8 - 1
DATA, RANK, SIZES, STRIDES, DTYPE, FLAGS = (TYPE + distance for distance in (1, 2, 3, 4, 6, 7))
C_CONTIGUOUS = integer(1, I32)


def emit_transfers(module: Any) -> None:
    """Each is bound to an array that has axes and dense strides."""
    write = ir.Function(module, ir.FunctionType(POINTER, [POINTER, POINTER]), "write")
    _emit_write(VectorBuilder(write.append_basic_block()), *write.args)
    read = ir.Function(module, ir.FunctionType(POINTER, [POINTER, POINTER, I64]), "read")
    _emit_read(VectorBuilder(read.append_basic_block()), read.args[0])


def _emit_write(builder: VectorBuilder, array: Vector, value: Vector) -> None:
    """Copy `value` in and give True, if it is a contiguous array of the very same type and shape."""

    def expect(read: Callable[[Vector], Vector]) -> None:
        with builder.if_then(builder.icmp_signed("!=", read(array), read(value))):
            builder.ret(builder.intrinsic("minirt_PyBool_FromLong", POINTER, integer(0)))

    def expect_size(axis: Vector) -> list[Vector]:
        place = builder.mul(axis, integer(8))
        expect(lambda x: builder.word(builder.at(builder.word(x, SIZES, POINTER), place), 0))
        return []

    expect(lambda x: builder.word(x, TYPE))
    expect(lambda x: builder.word(x, DTYPE))
    expect(lambda x: builder.word(x, RANK, I32))
    expect(lambda x: builder.and_(builder.word(x, FLAGS, I32), C_CONTIGUOUS))
    builder.repeat(integer(0), builder.zext(builder.word(array, RANK, I32), I64), expect_size)
    _move(builder, array, value, like=array)
    builder.ret(builder.intrinsic("minirt_PyBool_FromLong", POINTER, integer(1)))


def _emit_read(builder: VectorBuilder, array: Vector) -> None:
    """Give a copy, or null if there is no memory for one."""
    kind, dtype, sizes = (builder.word(array, word, POINTER) for word in (TYPE, DTYPE, SIZES))
    null = ir.Constant(POINTER, None)
    builder.intrinsic("minirt_Py_IncRef", ir.VoidType(), dtype)  # the copy takes a reference
    arguments = kind, dtype, builder.word(array, RANK, I32), sizes, null, null, integer(0, I32), null
    copy = builder.intrinsic("minirt_PyArray_NewFromDescr", POINTER, *arguments)
    with builder.if_then(builder.icmp_unsigned("!=", copy, null)):
        _move(builder, copy, array, like=array)
    builder.ret(copy)


def _move(builder: VectorBuilder, target: Vector, source: Vector, like: Vector) -> None:
    rows, row_bytes = (builder.word(builder.word(like, word, POINTER), 0) for word in (SIZES, STRIDES))
    pointers = (builder.word(array, DATA, POINTER) for array in (target, source))
    builder.intrinsic("minirt_memmove", POINTER, *pointers, builder.mul(rows, row_bytes))
