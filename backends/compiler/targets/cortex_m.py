"""Arm's Cortex-M cores: plain Thumb, the DSP extension's dual multiply-accumulate, and Helium."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..ir.rounding import ROUNDING_DOUBLING
from .microcontroller import Core

if TYPE_CHECKING:
    from ..codegen.vectors import Vector, VectorBuilder

SOFT_FLOAT = "-fpregs,-vfp2sp,-mve,+soft-float"
DEFAULT_R9_USE, ANY_FLOAT_ABI = b"\x0e\x00", b"\x1c\x03"  # build attributes: a tag, and its value


class CortexM(Core):
    def without_fpu(self) -> Core:
        if not self.float_registers:
            return self
        return replace(
            self,
            features=f"{self.features},{SOFT_FLOAT}",
            float_registers=0,
            vector_bytes=0,  # Helium lives in the FPU's registers
        )

    def operation(self, builder: VectorBuilder, op: str, *args: Vector, detail: Any) -> Vector | None:
        if op == "pair_dot":
            sums, a, b = args
            return builder.intrinsic(
                f"llvm.arm.sml{'al' if sums.type.width == 64 else 'a'}d", sums.type, a, b, sums
            )
        if op == "widen_bytes":
            (word,), (first, signed) = args, detail
            if first:
                word = builder.or_(builder.lshr(word, builder.index(8)), builder.shl(word, builder.index(24)))
            return builder.intrinsic(f"llvm.arm.{'us'[signed]}xtb16", word.type, word)
        if op == "vector_dot":
            sums, a, b = args
            lanes = f"v{a.type.count}{a.type.element}"
            flags = [builder.index(0)] * 3  # signed lanes, added, in their order
            if sums.type.width == 32:
                return builder.intrinsic(f"llvm.arm.mve.vmldava.{lanes}", sums.type, *flags, sums, a, b)
            name = f"llvm.arm.mve.vmlldava.{lanes}"
            return builder.in_halves(
                sums, lambda kind, *halves: builder.intrinsic(name, kind, *flags, *halves, a, b)
            )
        if op == "multiply_high" and detail == ROUNDING_DOUBLING and builder.lanes(args[0]) == 4:
            return builder.intrinsic("llvm.arm.mve.vqrdmulh.{}", args[0].type, *args)
        if op == "rounding_shift" and builder.lanes(args[0]) == 4:
            flags = [builder.index(flag) for flag in (0, 1, 0)]  # not saturating, rounding, signed
            return builder.intrinsic("llvm.arm.mve.vshl.vector.v4i32.v4i32", args[0].type, *args, *flags)
        return None

    def frame_bytes(self, assembly: str) -> int:
        lists = re.findall(r"\tv?push(?:\.w)?\t\{(.*)\}", assembly)
        saved = sum(8 if name[0] == "d" else 4 for names in lists for name in names.split(", "))
        steps = re.findall(r"\tsubw?(?:\.w)?\tsp, (?:sp, )?#(\d+)|\[sp, #-(\d+)\]!", assembly)
        if re.search(r"\tadd\tsp, r", assembly):  # Thumb-1 loads the size of a large frame from a literal
            steps += [(2**32 - int(word), "") for word in re.findall(r"\.long\t(42949\d{5})", assembly)]
        return saved + sum(int(one or other) for one, other in steps) + 8 * ("\tbfc\t" in assembly)

    def uses_fpu(self, assembly: str) -> bool:
        return bool(re.search(r"^\tv\w", assembly, re.MULTILINE))

    def finish_object(self, code: bytes) -> bytes:
        """Make it link quietly into any firmware, which LLVM has no option for.

        No float is passed to or from a model, so an attribute that says so replaces one that says nothing.
        And GNU ld warns if only some objects have a note on the stack's permissions, which GCC's have not.
        """
        at = code.index(DEFAULT_R9_USE, code.rindex(b"aeabi\0\x01") + 11)
        before, _, after = (code[:at] + ANY_FLOAT_ABI + code[at + 2 :]).rpartition(b".note.GNU-stack")
        return before + b".comment.minirt" + after


M0_PLUS = CortexM(
    "cortex-m0plus", "thumbv6m-unknown-none-eabi", "+strict-align,+use-misched", 0, 9, cpu="cortex-m0plus",
    max_offset=31, has_long_multiply=False, has_signed_loads=False, multiply_add_cycles=2.5, loop_cycles=5,
)  # fmt: skip
M3 = CortexM(
    "cortex-m3", "thumbv7m-unknown-none-eabi", "", 0, 14, cpu="cortex-m3",
    has_unaligned_access=True, pipelines_loads=True, loop_cycles=4,
)  # fmt: skip
# Each FPU is taken to be of single precision, as on most chips, so that the code runs on all of them.
M4 = replace(
    M3, name="cortex-m4", cpu="cortex-m4", architecture="thumbv7em-unknown-none-eabi", features="-fp64",
    float_registers=32, has_pair_dot=True, multiply_add_cycles=1,
)  # fmt: skip
M7 = replace(M4, name="cortex-m7", cpu="cortex-m7", pipelines_loads=False, keeps_order=False)
M33 = replace(M4, name="cortex-m33", cpu="cortex-m33", architecture="thumbv8m.main-unknown-none-eabi")
M55 = replace(
    M4, name="cortex-m55", cpu="cortex-m55", architecture="thumbv8.1m.main-unknown-none-eabi",
    vector_bytes=16, vector_registers=8, pipelines_loads=False, loop_cycles=1.5,
)  # fmt: skip
M85 = replace(M55, name="cortex-m85", cpu="cortex-m85")
