"""x86-64, from SSE4 to AVX-512 with VNNI."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ..ir.rounding import Rounding
from .base import InstructionSet, rounded_product

if TYPE_CHECKING:
    from ..codegen.vectors import Vector, VectorBuilder

PMADDWD = {16: "llvm.x86.sse2.pmadd.wd", 32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}
ROUND_DOWN = 9  # as AVX-512 encodes it, with exceptions off


class X86(InstructionSet):
    def pair_dot(self, builder: VectorBuilder, sums: Vector, a: Vector, b: Vector) -> Vector:
        if self.quad_type:  # VNNI accumulates pairs too
            return self._vnni(builder, "vpdpwssd", sums, a, b)
        products = builder.intrinsic(PMADDWD[4 * sums.type.count], sums.type, a, b)
        return builder.fenced(builder.add(sums, products))  # regrouped, the sums would need more registers

    def quad_dot(self, builder: VectorBuilder, sums: Vector, a: Vector, b: Vector) -> Vector:
        if self.quad_type:
            return self._vnni(builder, "vpdpbusd", sums, a, b)
        # AVX2 adds pairs of byte products with saturation. With a's sign moved to b, they cannot saturate.
        ones = builder.splat(1, builder.relane(sums, 16))
        signed = builder.intrinsic("llvm.x86.avx2.psign.b", b.type, b, a)
        pairs = builder.intrinsic("llvm.x86.avx2.pmadd.ub.sw", ones.type, builder.absolute(a), signed)
        return self.pair_dot(builder, sums, pairs, ones)

    def _vnni(self, builder: VectorBuilder, name: str, sums: Vector, a: Vector, b: Vector) -> Vector:
        return builder.intrinsic(f"llvm.x86.avx512.{name}.{32 * sums.type.count}", sums.type, sums, a, b)

    def fma_down(self, builder: VectorBuilder, x: Vector, y: Vector, addend: Vector) -> Vector:
        name = "llvm.x86.avx512.vfmadd.ps.512"
        return builder.intrinsic(name, x.type, x, y, addend, builder.literal(ROUND_DOWN, 32))

    def floor_cast(self, builder: VectorBuilder, x: Vector) -> Vector:
        name, spare = "llvm.x86.avx512.mask.cvtps2dq.512", builder.bits_of(x)
        every_lane, rounding = builder.literal(-1, 16), builder.literal(ROUND_DOWN, 32)
        return builder.intrinsic(name, spare.type, x, spare, every_lane, rounding)

    def interleave(self, builder: VectorBuilder, rows: Sequence[Vector], group: int) -> Vector:
        """Bytes can only be shuffled within 16, so whole words are interleaved first."""
        if group != 4 or 4 * rows[0].type.count % self.vector_bytes:
            return super().interleave(builder, rows, group)
        words = super().interleave(builder, [builder.relane(row, 32) for row in rows], group)
        name = "llvm.x86.avx2.pshuf.b" if self.vector_bytes == 32 else "llvm.x86.avx512.pshuf.b.512"
        order = builder.bytes_of([4 * (at % 4) + at % 16 // 4 for at in range(self.vector_bytes)])
        return builder.in_pieces(
            self.vector_bytes, lambda x: builder.intrinsic(name, x.type, x, order), builder.relane(words, 8)
        )

    def saturate_byte(self, builder: VectorBuilder, x: Vector, offset: Vector = None) -> Vector:
        """Two packs narrow four vectors, within each 16 bytes, and one shuffle puts the result in order."""
        count = self.vector_bytes // 4
        if x.type.count < 2 * count or self.vector_bytes == 16:
            return super().saturate_byte(builder, x, offset)

        def pack(name: str, bits: int, parts: Sequence[Vector]) -> Vector:
            name = f"llvm.x86.avx2.{name}" if self.vector_bytes == 32 else f"llvm.x86.avx512.{name}.512"
            return builder.intrinsic(name, builder.relane(parts[0], bits).type, parts[0], parts[-1])

        def narrow(x: Vector) -> Vector:
            parts = [builder.pick(x, range(at, at + count)) for at in range(0, x.type.count, count)]
            shorts = [pack("packssdw", 16, parts[at : at + 2]) for at in range(0, len(parts), 2)]
            packed = pack("packuswb", 8, [builder.add_saturated(y, offset) if offset else y for y in shorts])
            order = [at for part in range(len(parts)) for at in range(part, count, 4)]
            return builder.relane(builder.pick(builder.relane(packed, 32), order), 8)

        return builder.in_pieces(2 * count if x.type.count == 2 * count else 4 * count, narrow, x)

    def lookup_byte(self, builder: VectorBuilder, table: Vector, index: Vector) -> Vector:
        """A shuffle looks up a row of 16 bytes, and gives 0 for a negative index.

        Each row holds its change from the last, so the rows up to the index's own combine to the answer.
        """
        if self.vector_bytes < 32 or index.type.count < 8:
            return super().lookup_byte(builder, table, index)

        def sixteen(index: Vector) -> Vector:
            low = builder.pick(index, [*range(16)] * 2)  # for both halves of the table, side by side
            low = builder.and_(low, builder.splat(127, low))
            found = []
            for row in range(8):
                changes = builder.load(builder.at(table, 256 + 32 * row), align=1, typ=low.type)
                found.append(builder.intrinsic("llvm.x86.avx2.pshuf.b", low.type, changes, low))
                low = builder.sub(low, builder.splat(16, low))
            both = functools.reduce(builder.xor, found)
            upper = builder.icmp_signed("<", index, builder.splat(0, index))
            return builder.select(upper, builder.pick(both, range(16, 32)), builder.pick(both, range(16)))

        return builder.in_pieces(16, sixteen, index)

    def multiply_high(self, builder: VectorBuilder, x: Vector, y: Vector, rounding: Rounding) -> Vector:
        """x86 multiplies the even lanes in place, so the odd ones are moved there for a second product."""
        if (lanes := x.type.count) % 2:
            return super().multiply_high(builder, x, y, rounding)

        def low_halves(vector: Vector, first: int) -> Vector:
            moved = builder.relane(builder.pick(vector, [lane | first for lane in range(lanes)]), 64)
            shift = builder.splat(32, moved)
            return builder.ashr(builder.shl(moved, shift), shift)

        even, odd = (
            builder.relane(rounded_product(builder, low_halves(x, n), low_halves(y, n), rounding), 32)
            for n in (0, 1)
        )
        return builder.pick(even, [lane + (lanes if lane % 2 else 1) for lane in range(lanes)], odd)


class Vbmi(X86):
    """With permutations of bytes across a whole vector."""

    interleave = InstructionSet.interleave

    def lookup_byte(self, builder: VectorBuilder, table: Vector, index: Vector) -> Vector:
        """One permutation looks up 128 entries."""

        def sixty_four(index: Vector) -> Vector:
            parts = [builder.load(builder.at(table, at), align=1, typ=index.type) for at in range(0, 256, 64)]
            name = "llvm.x86.avx512.vpermi2var.qi.512"
            lower, upper = (
                builder.intrinsic(name, index.type, parts[n], index, parts[n + 1]) for n in (0, 2)
            )
            return builder.select(builder.icmp_signed("<", index, builder.splat(0, index)), upper, lower)

        return builder.in_pieces(64, sixty_four, index)


SSE4 = X86("sse4", "x86_64", "sse4.1", 16, 16, has_pair_dot=True)
AVX2 = X86("avx2", "x86_64", "avx avx2 fma bmi bmi2", 32, 16, has_pair_dot=True, has_psign_dot=True)
AVX512 = X86(
    "avx512",
    "x86_64",
    f"{AVX2.features} avx512f avx512bw avx512dq avx512vl",
    64,
    32,
    has_pair_dot=True,
    has_directed_rounding=True,
)
AVX_VNNI = replace(AVX2, name="avxvnni", features=f"{AVX2.features} avxvnni", quad_type="uint8")
AVX512_VNNI = replace(AVX512, name="avx512vnni", features=f"{AVX512.features} avx512vnni", quad_type="uint8")
AVX512_VBMI = replace(
    Vbmi(**vars(AVX512_VNNI)),
    name="avx512vbmi",
    features=f"{AVX512_VNNI.features} avx512vbmi",
    byte_lookup_cycles=1.5,
)
