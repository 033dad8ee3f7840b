"""Kernels to machine code, and machine code into this process."""

import functools
import marshal
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from ..compiler.ir.kernel import Kernel
from ..compiler.targets import Target
from .cache import cached

Emit: TypeAlias = Callable[[Any], None]
"""Adds functions to an llvmlite module."""

MODULE_KERNELS = 6  # compiled together; more take more memory, and no less time

if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM's lock from a thread that it lacks
    _lock = llvm.ffi.lib._lock
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__)


class Library:
    """Loaded code, which lives as long as this object."""

    def __init__(self, target: Target, description: object, modules: Sequence[Emit]) -> None:
        objects = cached(
            (target.isa.name, *target[1:], description),
            lambda: marshal.dumps([generate(target, emit) for emit in modules]),
        )
        # Code reaches its constants by 32-bit offsets, and only llvmlite's own allocator keeps the two close.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target), use_lmm=True)
        for code in marshal.loads(objects):
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()  # each on fresh pages: what is left of others may be too tight

    def address(self, name: str) -> int:
        address = int(self._engine.get_function_address(name))
        assert address, name
        return address


def load_kernels(target: Target, kernels: Sequence[Kernel]) -> tuple[Library, dict[Kernel, int]]:
    """The code of each distinct kernel, and its address."""
    distinct = list(dict.fromkeys(kernels))
    modules = [
        functools.partial(emit_kernels, target, distinct[first : first + MODULE_KERNELS], first=first)
        for first in range(0, len(distinct), MODULE_KERNELS)
    ]
    library = Library(target, distinct, modules)
    return library, {kernel: library.address(f"kernel{number}") for number, kernel in enumerate(distinct)}


def emit_kernels(target: Target, kernels: Sequence[Kernel], module: Any, first: int = 0) -> None:
    from ..compiler.codegen.loops import emit_kernel  # here, since code from the cache needs no generator

    for number, kernel in enumerate(kernels, first):
        emit_kernel(module, f"kernel{number}", kernel, target.isa)


def generate(target: Target, emit: Emit, assembly: bool = False) -> Any:
    """Only LLVM's code generator runs: the vectors and loops are explicit, so its optimizer adds little."""
    from llvmlite import ir

    from ..compiler.codegen.objects import parsed_module

    def with_data(module: Any) -> None:
        emit(module)
        # llvmlite's allocator aborts on x86 unless it has writable data to put its table of imports beside.
        room = ir.GlobalVariable(module, ir.IntType(8), "room")
        room.linkage, room.initializer = "internal", ir.IntType(8)(1)

    machine = _machine(target)
    with parsed_module(machine, with_data) as parsed:
        return machine.emit_assembly(parsed) if assembly else machine.emit_object(parsed)


def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )
