"""What describes a microcontroller's core."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .base import InstructionSet

if TYPE_CHECKING:
    from ..codegen.vectors import Vector, VectorBuilder


@dataclass(frozen=True)
class Core(InstructionSet):
    """`architecture` is LLVM's triple, and `registers` counts the integer ones that code may use."""

    word_bytes: int = 4
    overlaps_tiles: bool = False
    cpu: str = ""
    float_registers: int = 0  # none if floats are computed by the compiler's helpers
    vector_registers: int = 0
    has_long_multiply: bool = True  # of two words, to 64 bits
    has_signed_loads: bool = True  # whether a signed byte is as cheap to load as an unsigned one
    has_unaligned_access: bool = False
    max_offset: int = 2047  # the largest offset in a load or a store, counted in its elements
    pipelines_loads: bool = False  # whether a load takes a cycle less after another
    keeps_order: bool = True  # false if LLVM's scheduling gains more, by pairing instructions, than it spills
    multiply_add_cycles: float = 2  # these two only guide the choice of tiles
    loop_cycles: float = 2

    def without_fpu(self) -> Core:
        return replace(self, float_registers=0)

    def operation(self, builder: VectorBuilder, op: str, *args: Vector, detail: Any) -> Vector | None:
        """The core's own form of a statement's operation, if it has one."""
        return None

    def frame_bytes(self, assembly: str) -> int:
        """The stack that one function takes, read from LLVM's listing of it."""
        raise NotImplementedError

    def uses_fpu(self, assembly: str) -> bool:
        return False

    def finish_object(self, code: bytes) -> bytes:
        return code
