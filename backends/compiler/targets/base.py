"""What describes an instruction set, and the portable form of each operation that one may do better."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ..ir.rounding import Rounding

if TYPE_CHECKING:  # describing a CPU must not cost the import of the code generator
    from ..codegen.vectors import Vector, VectorBuilder


@dataclass(frozen=True)
class InstructionSet:
    """A dot instruction adds the two or four products within each 32-bit lane to that lane's sum."""

    name: str
    architecture: str
    features: str  # LLVM's names for what the CPU must have
    vector_bytes: int
    registers: int
    word_bytes: int = 8  # of a pointer, and of a loop counter
    overlaps_tiles: bool = True  # whether a last tile repeats some cells, where others have a smaller one
    splits_vectors: bool = False  # whether a register takes two passes, and half of one a single pass
    has_pair_dot: bool = False  # of int16 by int16
    quad_type: str = ""  # the type of the bytes that a dot instruction multiplies by int8, if there is one
    has_psign_dot: bool = False  # whether three instructions make up a dot of int8 by int8
    has_widening_mac: bool = False  # whether one instruction multiplies int16 lanes and adds to int32 ones
    has_directed_rounding: bool = False  # whether a float instruction can round down by itself
    has_rounding_multiply: bool = False  # whether ROUNDING_DOUBLING and a rounding shift are instructions
    byte_lookup_cycles: float = 5  # code that costs more than this is worth replacing by a table

    def pair_dot(self, builder: VectorBuilder, sums: Vector, a: Vector, b: Vector) -> Vector:
        raise NotImplementedError

    def quad_dot(self, builder: VectorBuilder, sums: Vector, a: Vector, b: Vector) -> Vector:
        raise NotImplementedError

    def fma_down(self, builder: VectorBuilder, x: Vector, y: Vector, addend: Vector) -> Vector:
        """`x * y + addend` in float32, rounded once, and down."""
        raise NotImplementedError

    def floor_cast(self, builder: VectorBuilder, x: Vector) -> Vector:
        """From float32 to int32, rounded down."""
        raise NotImplementedError

    def interleave(self, builder: VectorBuilder, rows: Sequence[Vector], group: int) -> Vector:
        """For each lane, `group` elements side by side, one from each row. The last row fills any gap."""
        lanes = rows[0].type.count
        order = [min(row, len(rows) - 1) * lanes + lane for lane in range(lanes) for row in range(group)]
        return builder.pick(builder.join(rows), order)

    def saturate_byte(self, builder: VectorBuilder, x: Vector, offset: Vector = None) -> Vector:
        """From int32 to `clip(x + offset, 0, 255)` as bytes. The offset is one int16 in every lane."""
        if offset:
            x = builder.add_saturated(builder.narrowed(x, 16, -(2**15), 2**15 - 1), offset)
        return builder.narrowed(x, 8, 0, 255)

    def lookup_byte(self, builder: VectorBuilder, table: Vector, index: Vector) -> Vector:
        """Look bytes up in a table of 256."""
        return builder.look_up(table, index, index.type.element)

    def rounding_shift(self, builder: VectorBuilder, x: Vector, count: Vector) -> Vector:
        """Shift right by `-count`, which is positive, with ties rounded up."""
        one = builder.splat(1, x)
        ahead = builder.ashr(x, builder.xor(count, builder.splat(-1, count)))
        return builder.add(builder.ashr(ahead, one), builder.and_(ahead, one))

    def multiply_high(self, builder: VectorBuilder, x: Vector, y: Vector, rounding: Rounding) -> Vector:
        """The high halves of `rounded_product`."""
        product = rounded_product(builder, builder.extend(x, 64), builder.extend(y, 64), rounding)
        return builder.trunc(builder.lshr(product, builder.splat(32, product)), x.type)


def rounded_product(builder: VectorBuilder, x: Vector, y: Vector, rounding: Rounding) -> Vector:
    """In 64-bit lanes."""
    quarters, ties_down, doubled = rounding
    total = builder.add(builder.mul(x, y), builder.splat(quarters << 30, x))
    if ties_down:
        total = builder.sub(total, builder.and_(x, builder.splat(1 << 31, x)))
    return builder.add(total, total) if doubled else total


GENERIC = InstructionSet("generic", "", "", 16, 16)


class Target(NamedTuple):
    """An instruction set, and what LLVM needs to be told besides."""

    isa: InstructionSet
    triple: str
    cpu: str  # whose timings LLVM schedules for; "" for no particular one
    features: str

    @staticmethod
    def portable(isa: InstructionSet, triple: str) -> Target:
        """For any CPU that has the instruction set."""
        return Target(isa, triple, "", ",".join(f"+{feature}" for feature in isa.features.split()))
