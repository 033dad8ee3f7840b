"""All that the compiler knows of CPUs."""

from .aarch64 import NEON, NEON_DOT
from .base import GENERIC, InstructionSet, Target
from .x86 import AVX2, AVX512, AVX512_VBMI, AVX512_VNNI, AVX_VNNI, SSE4

VECTOR_SETS = AVX512_VBMI, AVX512_VNNI, AVX512, AVX_VNNI, AVX2, SSE4, NEON_DOT, NEON, GENERIC  # best first

__all__ = ["GENERIC", "VECTOR_SETS", "InstructionSet", "Target"]
