"""Which instruction sets this machine has."""

import contextlib
import functools
import os

import llvmlite.binding as llvm
import numpy as np

from ..compiler.targets import VECTOR_SETS, InstructionSet, Target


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
def host_instruction_sets() -> list[InstructionSet]:
    """The instruction sets that this machine runs, best first."""
    present = {name for name, there in _host_features().items() if there}
    return [
        isa
        for isa in VECTOR_SETS
        if isa.architecture in (_architecture(), "") and present.issuperset(isa.features.split())
    ]


def host_target() -> Target:
    """The best instruction set of this machine, no better than the environment's MINIRT_ISA."""
    names = [isa.name for isa in VECTOR_SETS]
    cap = os.environ.get("MINIRT_ISA") or names[0]
    if cap not in names:
        raise ValueError(f"MINIRT_ISA is {cap!r}, but must be one of {', '.join(names)}")
    isa = next(isa for isa in host_instruction_sets() if isa.name in names[names.index(cap) :])
    triple = llvm.get_process_triple()
    triple += "-elf" if "windows" in triple else ""  # the one format that llvmlite loads there
    if isa != host_instruction_sets()[0]:
        return Target.portable(isa, triple)
    # A virtual machine may lack what its CPU's name implies, so absent features are listed too.
    features = ",".join("-+"[present] + name for name, present in sorted(_host_features().items()))
    return Target(isa, triple, llvm.get_host_cpu_name(), features)
