"""64-bit Arm, with NEON."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .base import InstructionSet

if TYPE_CHECKING:
    from ..codegen.vectors import Builder, Vector


class Neon(InstructionSet):
    def quad_dot(self, builder: Builder, sums: Vector, a: Vector, b: Vector) -> Vector:
        return builder.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, a, b)


NEON = Neon("neon", "aarch64", "neon", 16, 32, has_widening_mac=True)
NEON_DOT = Neon("neondot", "aarch64", "neon dotprod", 16, 32, quad_type="int8", has_widening_mac=True)
