"""Which instruction sets this machine has."""

import contextlib
import functools
import itertools
import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..compiler.targets import VECTOR_SETS, InstructionSet, Target
from .cache import Parts, cached

CHANGING = "cpu MHz", "bogomips"  # lines of /proc/cpuinfo
HALF_WIDTH_CPUS = "znver4", "icelake-client", "tigerlake", "rocketlake"  # AVX-512 on 256-bit multipliers


class Host(NamedTuple):
    """This machine, in LLVM's terms."""

    triple: str
    cpu: str
    features: str  # a virtual machine may lack what its CPU's name implies, so absent ones are listed too


@functools.cache
def host() -> Host:
    """On Linux the answer is cached, so that running cached code does not load LLVM."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            first_core = [x for x in itertools.takewhile(str.strip, lines) if not x.startswith(CHANGING)]
    except OSError:
        answers = _ask_llvm()
    else:  # under an emulator the file describes the real CPU, but NumPy sees the emulated one
        answers = cached(repr((first_core, os.uname().machine, _numpy_features())), _ask_llvm)
    return Host(*(str(answer, "ascii") for answer in answers))


def _ask_llvm() -> Parts:
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), {}
    with contextlib.suppress(RuntimeError):  # LLVM cannot ask on every system
        features = dict(llvm.get_host_cpu_features())
    if (
        _architecture(triple) == "aarch64"
    ):  # and its answers are incomplete on Arm, where NumPy asks the kernel
        features |= {"neon": True, "dotprod": _numpy_features().get("ASIMDDP", False)}
    listed = ",".join("-+"[present] + name for name, present in sorted(features.items()))
    triple += "-elf" if "windows" in triple else ""  # the one format that llvmlite loads there
    return [answer.encode() for answer in Host(triple, llvm.get_host_cpu_name(), listed)]


def _numpy_features() -> dict[str, bool]:
    return dict(np._core._multiarray_umath.__cpu_features__)  # type: ignore[attr-defined]


def _architecture(triple: str) -> str:
    return triple.split("-")[0].replace("arm64", "aarch64")


@functools.cache
def host_instruction_sets() -> list[InstructionSet]:
    """The instruction sets that this machine runs, best first."""
    present = {feature[1:] for feature in host().features.split(",") if feature.startswith("+")}
    return [
        isa
        for isa in VECTOR_SETS
        if isa.architecture in (_architecture(host().triple), "") and present.issuperset(isa.features.split())
    ]


def host_target() -> Target:
    """The best instruction set of this machine, no better than the environment's MINIRT_ISA."""
    names = [isa.name for isa in VECTOR_SETS]
    cap = os.environ.get("MINIRT_ISA") or names[0]
    if cap not in names:
        raise ValueError(f"MINIRT_ISA is {cap!r}, but must be one of {', '.join(names)}")
    isa = next(isa for isa in host_instruction_sets() if isa.name in names[names.index(cap) :])
    if isa != host_instruction_sets()[0]:
        return Target.portable(isa, host().triple)
    splits_vectors = isa.vector_bytes == 64 and host().cpu in HALF_WIDTH_CPUS
    return Target(replace(isa, splits_vectors=splits_vectors), *host())
