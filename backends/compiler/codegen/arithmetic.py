"""Each instruction of a nest, on LLVM vectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from ...view import DType
from ..targets import InstructionSet
from .vectors import I16, Vector, VectorBuilder, stored_type, value_type

COMPARISONS = {
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
}  # fmt: skip
METHODS = {  # the builder's, for signed, unsigned and float operands
    "add": ("add", "add", "fadd"),
    "subtract": ("sub", "sub", "fsub"),
    "multiply": ("mul", "mul", "fmul"),
    "divide": ("", "", "fdiv"),
    "negative": ("", "", "fneg"),
    "quotient": ("sdiv", "udiv", ""),
    "bitwise_and": ("and_", "and_", ""),
    "bitwise_or": ("or_", "or_", ""),
    "bitwise_xor": ("xor", "xor", ""),
    "left_shift": ("shl", "shl", ""),
    "right_shift": ("ashr", "lshr", ""),
}
INTRINSICS = {"absolute": "fabs", "fma": "fmuladd", "maximum": "max", "minimum": "min"}


class Arithmetic:
    def __init__(self, builder: VectorBuilder, isa: InstructionSet) -> None:
        self.builder, self.isa = builder, isa

    def apply(self, op: str, source: DType, result: DType, *args: Vector, detail: Any = None) -> Vector:
        """`source` is the type of the first argument."""
        builder, kind = self.builder, {"i": 0, "u": 1, "b": 1, "f": 2}[source.kind]
        if op in METHODS:
            return getattr(builder, METHODS[op][kind])(*args)
        if op in COMPARISONS:
            floats = builder.fcmp_unordered if op == "not_equal" else builder.fcmp_ordered
            return (builder.icmp_signed, builder.icmp_unsigned, floats)[kind](COMPARISONS[op], *args)
        match op:
            case "where":
                return builder.select(*args)
            case "cast":
                return self.cast(args[0], source, result)
            case "bitcast":
                return builder.bitcast(args[0], value_type(result, builder.lanes(args[0])))
            case "multiply_high":
                return self.isa.multiply_high(builder, args[0], args[1], detail)
            case "rounding_shift":
                return self.isa.rounding_shift(builder, *args)
            case "saturate_byte":
                return self.isa.saturate_byte(builder, *args)
            case "interleave":
                return self._interleave(args, source, detail)
            case "fma_down" | "floor_cast":
                operation = partial(getattr(self.isa, op), builder)
                return builder.in_pieces(self.isa.vector_bytes // 4, operation, *args)
            case "maximum" | "minimum" if source.kind == "f":
                return self._float_extreme(">" if op == "maximum" else "<", *args)
        prefix = ("s", "u", "")[kind]
        return builder.intrinsic(f"llvm.{prefix}{INTRINSICS.get(op, op)}.{{}}", args[0].type, *args)

    def cast(self, x: Vector, source: DType, result: DType) -> Vector:
        builder, signed = self.builder, source.kind == "i"
        if source.kind == "f" and result.kind == "f":
            method = builder.fpext if result.itemsize > source.itemsize else builder.fptrunc
        elif source.kind == "f":
            method = builder.fptosi if result.kind == "i" else builder.fptoui
        elif result.kind == "f":
            method = builder.sitofp if signed else builder.uitofp
        elif source.kind == "b" or result.itemsize > source.itemsize:
            method = builder.sext if signed else builder.zext
        else:
            method = builder.trunc if result.itemsize < source.itemsize else builder.bitcast
        return method(x, value_type(result, builder.lanes(x)))

    def accumulate(self, how: str, dtype: DType, sums: Vector, *terms: Vector) -> Vector:
        """One step of a reduction."""
        builder = self.builder
        if how.endswith("_dot"):
            lanes = self.isa.vector_bytes // 4
            is_half = self.isa.splits_vectors and 2 * sums.type.count <= lanes
            return builder.in_pieces(lanes // 2 if is_half else lanes, getattr(self, how), sums, *terms)
        if how != "fma":
            return self.apply(how, dtype, dtype, sums, *terms)
        if dtype.kind == "f":
            return self.apply("fma", dtype, dtype, *terms, sums)
        return builder.add(sums, builder.mul(*terms))

    def pair_dot(self, sums: Vector, a: Vector, b: Vector) -> Vector:
        builder = self.builder
        b = builder.extend(builder.relane(b, 8), 16) if b.type.element == I16 else builder.relane(b, 16)
        return self.isa.pair_dot(builder, sums, builder.relane(a, 16), b)

    def quad_dot(self, sums: Vector, a: Vector, b: Vector) -> Vector:
        return self.isa.quad_dot(self.builder, sums, self.builder.relane(a, 8), self.builder.relane(b, 8))

    def lookup(self, table: Vector, index: Vector, dtype: DType) -> Vector:
        return self.builder.look_up(table, index, stored_type(dtype))

    def lookup_byte(self, table: Vector, index: Vector, dtype: DType) -> Vector:
        return self.isa.lookup_byte(self.builder, table, index)

    def assemble(self, sources: Sequence[Vector], cells: int, picks: Sequence[tuple[int, int]]) -> Vector:
        """Each cell's bytes are picked from those of the sources: by the source's number, and the byte's."""
        sizes = [source.type.count // cells for source in sources]
        lanes = [(number, cell * sizes[number] + byte) for cell in range(cells) for number, byte in picks]
        return self.builder.mixed(sources, lanes, self.isa.vector_bytes)

    def _interleave(self, rows: Sequence[Vector], dtype: DType, group: int) -> Vector:
        mixed = self.isa.interleave(self.builder, rows, group)
        return self.builder.relane(self.cast(mixed, dtype, np.dtype(f"i{4 // group}")), 32)

    def _float_extreme(self, beats: str, x: Vector, y: Vector) -> Vector:
        """A NaN on either side wins, as in NumPy. Against a constant number, that is one instruction."""
        builder = self.builder
        if isinstance(x, ir.Constant):
            x, y = y, x
        better = builder.select(builder.fcmp_ordered(beats, y, x), y, x)
        if isinstance(y, ir.Constant):
            number = y.constant[0].constant if builder.lanes(y) else y.constant
            if not np.isnan(number):
                return better
        return builder.select(builder.fcmp_unordered("uno", y, y), y, better)
