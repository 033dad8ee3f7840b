"""Each instruction of a nest, on LLVM vectors."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir

from ..view import DType
from .target import Level
from .vectors import (
    BIT,
    BYTE,
    I16,
    I32,
    I64,
    Builder,
    Vector,
    integer,
    integers,
    stored_type,
    value_type,
    vector_type,
)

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
    def __init__(self, builder: Builder, level: Level) -> None:
        self.builder, self.level = builder, level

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
                return builder.bitcast(args[0], value_type(result, args[0].type.count))
            case "multiply_high":
                return self._multiply_high(args[0], args[1], *detail)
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
        return method(x, value_type(result, x.type.count))

    def accumulate(self, how: str, dtype: DType, sums: Vector, *terms: Vector) -> Vector:
        """One step of a fold."""
        builder = self.builder
        if how.endswith("_dot"):
            return builder.in_pieces(self.level.vector_bytes // 4, getattr(self, how), sums, *terms)
        if how != "fma":
            return self.apply(how, dtype, dtype, sums, *terms)
        if dtype.kind == "f":
            return self.apply("fma", dtype, dtype, *terms, sums)
        return builder.add(sums, builder.mul(*terms))

    def pair_dot(self, sums: Vector, a: Vector, b: Vector) -> Vector:
        builder, name, count = self.builder, self.level.pair_dot, 2 * sums.type.count
        if b.type.element == I16:  # pairs of bytes
            b = builder.sext(builder.bitcast(b, vector_type(BYTE, count)), vector_type(I16, count))
        a, b = (builder.bitcast(x, vector_type(I16, count)) for x in (a, b))
        if self.level.quad_dot:  # such CPUs accumulate pairs too
            return builder.intrinsic(name, sums.type, sums, a, b)
        return self._fenced(builder.add(sums, builder.intrinsic(name, sums.type, a, b)))

    def quad_dot(self, sums: Vector, a: Vector, b: Vector) -> Vector:
        builder, shorts = self.builder, vector_type(I16, 2 * sums.type.count)
        a, b = (builder.bitcast(x, vector_type(BYTE, 4 * sums.type.count)) for x in (a, b))
        if self.level.quad_dot:
            return builder.intrinsic(self.level.quad_dot, sums.type, sums, a, b)
        # AVX2 adds pairs of byte products with saturation, which moving a's sign to b keeps out of reach.
        size = builder.intrinsic("llvm.abs.{}", a.type, a, integer(0, BIT))
        signed = builder.intrinsic("llvm.x86.avx2.psign.b", b.type, b, a)
        pairs = builder.intrinsic("llvm.x86.avx2.pmadd.ub.sw", shorts, size, signed)
        return self.pair_dot(sums, builder.bitcast(pairs, sums.type), integers((0x10001,) * sums.type.count))

    def lookup(self, table: Vector, index: Vector, dtype: DType) -> Vector:
        if index.type.element != I32:
            index = self.builder.zext(index, vector_type(I32, index.type.count))
        return self.builder.gather(table, index, stored_type(dtype), stored_type(dtype))

    def lookup_byte(self, table: Vector, index: Vector, dtype: DType) -> Vector:
        """A shuffle looks up a row of 16 bytes, and gives 0 for a negative index.

        Each row holds its change from the last, so the rows up to the index's own combine to the answer.
        """
        if self.level.vector_bytes < 32 or index.type.count < 8:
            return self.lookup(table, index, dtype)
        builder, kind = self.builder, vector_type(BYTE, 32)  # both halves of the table, side by side

        def sixteen(index: Vector) -> Vector:
            low = builder.and_(builder.pick(index, [*range(16)] * 2), integers((127,) * 32, BYTE))
            found = []
            for row in range(8):
                changes = builder.load(builder.at(table, 256 + 32 * row), align=1, typ=kind)
                found.append(builder.intrinsic("llvm.x86.avx2.pshuf.b", kind, changes, low))
                low = builder.sub(low, integers((16,) * 32, BYTE))
            both = functools.reduce(builder.xor, found)
            upper = builder.icmp_signed("<", index, integers((0,) * 16, BYTE))
            return builder.select(upper, builder.pick(both, range(16, 32)), builder.pick(both, range(16)))

        return builder.in_pieces(16, sixteen, index)

    def _fenced(self, sums: Vector) -> Vector:
        """Stop LLVM from regrouping a chain of additions, which would need more registers than there are."""
        floats = self.builder.bitcast(sums, vector_type(ir.FloatType(), sums.type.count))
        return self.builder.bitcast(
            self.builder.intrinsic("llvm.arithmetic.fence.{}", floats.type, floats), sums.type
        )

    def _float_extreme(self, beats: str, x: Vector, y: Vector) -> Vector:
        """A NaN on either side wins, as in NumPy. Against a constant number, that is one instruction."""
        builder = self.builder
        if isinstance(x, ir.Constant):
            x, y = y, x
        better = builder.select(builder.fcmp_ordered(beats, y, x), y, x)
        if isinstance(y, ir.Constant) and not np.isnan(y.constant[0].constant):
            return better
        return builder.select(builder.fcmp_unordered("uno", y, y), y, better)

    def _multiply_high(
        self, x: Vector, y: Vector, quarters: int, ties_down: bool, doubled: bool = False
    ) -> Vector:
        """The high half of `x * y + quarters * 2**30`, less 2**31 where a negative x's ties go down."""
        builder, lanes = self.builder, x.type.count

        def wide_product(x: Vector, y: Vector) -> Vector:
            total = builder.add(builder.mul(x, y), integers((quarters << 30,) * x.type.count, I64))
            if ties_down:
                total = builder.sub(total, builder.and_(x, integers((1 << 31,) * x.type.count, I64)))
            return builder.add(total, total) if doubled else total

        if self.level.architecture != "x86_64" or lanes % 2:
            wide = vector_type(I64, lanes)
            product = wide_product(builder.sext(x, wide), builder.sext(y, wide))
            return builder.trunc(builder.lshr(product, integers((32,) * lanes, I64)), x.type)

        # x86 multiplies the even lanes in place, so the odd ones are moved there for a second product.
        def low_halves(vector: Vector, first: int) -> Vector:
            moved = builder.pick(vector, [lane | first for lane in range(lanes)])
            shift = integers((32,) * (lanes // 2), I64)
            return builder.ashr(builder.shl(builder.bitcast(moved, shift.type), shift), shift)

        even, odd = (
            builder.bitcast(wide_product(low_halves(x, n), low_halves(y, n)), x.type) for n in (0, 1)
        )
        return builder.pick(even, [lane + (lanes if lane % 2 else 1) for lane in range(lanes)], odd)
