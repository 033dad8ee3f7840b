"""Kernels to machine code, and machine code into this process."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm

from .cache import cached
from .kernel import Kernel
from .target import Target


class Library:
    """Loaded code, which lives as long as this object."""

    def __init__(self, target: Target, description: object, emit: Callable[[Any], None]) -> None:
        code = cached((target, description), lambda: object_code(target, emit))
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        address = int(self._engine.get_function_address(name))
        assert address, name
        return address


def load_kernels(target: Target, kernels: Sequence[Kernel]) -> tuple[Library, dict[Kernel, int]]:
    """The code of each distinct kernel, and its address."""
    distinct = list(dict.fromkeys(kernels))
    library = Library(target, distinct, functools.partial(emit_kernels, target, distinct))
    return library, {kernel: library.address(f"kernel{number}") for number, kernel in enumerate(distinct)}


def emit_kernels(target: Target, kernels: Sequence[Kernel], module: Any) -> None:
    from .loops import LoopNest  # here, since code from the cache needs no generator

    for number, kernel in enumerate(kernels):
        LoopNest(module, f"kernel{number}", kernel, target.level).emit()


def object_code(target: Target, emit: Callable[[Any], None], assembly: bool = False) -> Any:
    """Only LLVM's code generator runs: the vectors and loops are explicit, so its optimizer adds little."""
    from llvmlite import ir

    module = ir.Module(context=ir.Context())
    module.triple = target.triple
    emit(module)
    machine = _machine(target)
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        return machine.emit_assembly(parsed) if assembly else machine.emit_object(parsed)


def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )
