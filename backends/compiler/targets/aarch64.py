"""64-bit Arm, with NEON."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ..ir.rounding import ROUNDING_DOUBLING, Rounding
from .base import InstructionSet

if TYPE_CHECKING:
    from ..codegen.vectors import Vector, VectorBuilder


class Neon(InstructionSet):
    def quad_dot(self, builder: VectorBuilder, sums: Vector, a: Vector, b: Vector) -> Vector:
        return builder.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, a, b)

    def multiply_high(self, builder: VectorBuilder, x: Vector, y: Vector, rounding: Rounding) -> Vector:
        if rounding != ROUNDING_DOUBLING:
            return super().multiply_high(builder, x, y, rounding)
        return _by_fours(builder, "sqrdmulh", x, y)

    def rounding_shift(self, builder: VectorBuilder, x: Vector, count: Vector) -> Vector:
        return _by_fours(builder, "srshl", x, count)


def _by_fours(builder: VectorBuilder, name: str, *args: Vector) -> Vector:
    def operation(x: Vector, y: Vector) -> Vector:
        return builder.intrinsic(f"llvm.aarch64.neon.{name}.v4i32", x.type, x, y)

    return builder.in_pieces(4, operation, *args)


NEON = Neon("neon", "aarch64", "neon", 16, 32, has_widening_mac=True, has_rounding_multiply=True)
NEON_DOT = replace(NEON, name="neondot", features="neon dotprod", quad_type="int8")
