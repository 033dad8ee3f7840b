"""What the generator needs to know about a CPU."""

import contextlib
import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np


class Level(NamedTuple):
    """An instruction set. A dot instruction adds a 32-bit lane's two or four products to its accumulator."""

    name: str
    architecture: str
    needs: str  # LLVM's names of the CPU features
    vector_bytes: int
    registers: int
    pair_dot: str = ""  # int16 x int16
    quad_dot: str = ""  # bytes x int8
    quad_type: str = ""  # of those bytes
    moves_signs: bool = False  # whether it can make up a dot of bytes: see Arithmetic.quad_dot


_AVX2 = "avx avx2 fma bmi bmi2"
_AVX512 = f"{_AVX2} avx512f avx512bw avx512dq avx512vl"

LEVELS = (  # best first
    Level(
        "avx512vnni", "x86_64", f"{_AVX512} avx512vnni", 64, 32,
        "llvm.x86.avx512.vpdpwssd.512", "llvm.x86.avx512.vpdpbusd.512", "uint8",
    ),
    Level("avx512", "x86_64", _AVX512, 64, 32, "llvm.x86.avx512.pmaddw.d.512"),
    Level(
        "avxvnni", "x86_64", f"{_AVX2} avxvnni", 32, 16,
        "llvm.x86.avx512.vpdpwssd.256", "llvm.x86.avx512.vpdpbusd.256", "uint8",
    ),
    Level("avx2", "x86_64", _AVX2, 32, 16, "llvm.x86.avx2.pmadd.wd", moves_signs=True),
    Level("sse4", "x86_64", "sse4.1", 16, 16, "llvm.x86.sse2.pmadd.wd"),
    Level("neondot", "aarch64", "neon dotprod", 16, 32, "", "llvm.aarch64.neon.sdot.v4i32.v16i8", "int8"),
    Level("neon", "aarch64", "neon", 16, 32),
    Level("generic", "", "", 16, 16),
)  # fmt: skip


class Target(NamedTuple):
    level: Level
    triple: str
    cpu: str  # whose timings LLVM schedules for; "" for no particular one
    features: str


def portable_target(level: Level, triple: str) -> Target:
    """For any CPU that has the instruction set."""
    return Target(level, triple, "", ",".join(f"+{feature}" for feature in level.needs.split()))


@functools.cache
def _host_features() -> dict[str, bool]:
    features = {}
    with contextlib.suppress(RuntimeError):  # LLVM cannot ask on every system
        features = dict(llvm.get_host_cpu_features())
    if _architecture() == "aarch64":  # and its answers are incomplete on Arm, where NumPy asks the kernel
        simd = np.show_config("dicts")["SIMD Extensions"]
        features |= {"neon": True, "dotprod": "ASIMDDP" in simd.get("baseline", []) + simd.get("found", [])}
    return features


def _architecture() -> str:
    return str(llvm.get_process_triple()).split("-")[0].replace("arm64", "aarch64")


@functools.cache
def host_levels() -> list[Level]:
    """The instruction sets that this machine runs, best first."""
    present = {name for name, there in _host_features().items() if there}
    return [
        level
        for level in LEVELS
        if level.architecture in (_architecture(), "") and present.issuperset(level.needs.split())
    ]


def host_target() -> Target:
    """The best instruction set of this machine, no better than the environment's MINIRT_ISA."""
    names = [level.name for level in LEVELS]
    cap = os.environ.get("MINIRT_ISA") or names[0]
    if cap not in names:
        raise ValueError(f"MINIRT_ISA is {cap!r}, but must be one of {', '.join(names)}")
    level = next(level for level in host_levels() if level.name in names[names.index(cap) :])
    triple = llvm.get_process_triple()
    triple += "-elf" if "windows" in triple else ""  # the one format that llvmlite loads there
    if level != host_levels()[0]:
        return portable_target(level, triple)
    # A virtual machine may lack what its CPU's name implies, so absent features are listed too.
    features = ",".join("-+"[present] + name for name, present in sorted(_host_features().items()))
    return Target(level, triple, llvm.get_host_cpu_name(), features)
