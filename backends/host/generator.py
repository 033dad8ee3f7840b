"""Making object code with LLVM. A process that finds all of its code in the cache never imports this."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.binding import ffi

from ..compiler.codegen.loops import emit_kernel
from ..compiler.codegen.objects import module_text, parsed_module
from ..compiler.ir.kernel import Kernel
from ..compiler.targets import Target
from .workers import usable_cores

Emit: TypeAlias = Callable[[Any], None]
"""Adds functions to an llvmlite module."""

MODULE_KERNELS = 6  # compiled together; more take more memory, and no less time
MOST_THREADS = 3  # Python cannot write modules fast enough for more

_generating = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a lock from a thread that it lacks
    for _lock in (ffi.lib._lock, _generating):  # a fork takes the last one first
        _release = partial(_lock.__exit__, None, None, None)
        os.register_at_fork(before=_lock.__enter__, after_in_parent=_release, after_in_child=_release)


def kernel_objects(target: Target, kernels: Sequence[Kernel]) -> list[bytes]:
    """Object files that define `kernel0`, `kernel1` and so on."""

    def emit(first: int, module: Any) -> None:
        for number, kernel in enumerate(kernels[first : first + MODULE_KERNELS], first):
            emit_kernel(module, f"kernel{number}", kernel, target.isa)

    return generate(target, [partial(emit, first) for first in range(0, len(kernels), MODULE_KERNELS)])


def generate(target: Target, modules: Sequence[Emit]) -> list[bytes]:
    """An object file for each module. Other threads compile them while this one writes the next.

    Only LLVM's code generator runs: the vectors and loops are explicit, so its optimizer adds little.
    """
    threads, compile_text = min(usable_cores(), MOST_THREADS, len(modules)), partial(_object_code, target)
    with _generating:
        if threads > 1:
            # Python refuses new threads while it shuts down, and a system may have none left.
            with suppress(RuntimeError), _pool(threads) as pool:
                return list(pool.map(compile_text, map(_text, modules)))
        return list(map(compile_text, map(_text, modules)))


def target_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


def _pool(threads: int) -> ThreadPoolExecutor:
    """Each thread gets its own share of the cores, as Linux may else leave them all on one for a second."""
    shares = list(range(threads))

    def settle() -> None:
        if hasattr(os, "sched_setaffinity"):
            with suppress(OSError):
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[shares.pop() :: threads])

    return ThreadPoolExecutor(threads, "minirt-compiler", settle)


def _text(emit: Emit) -> str:
    def with_data(module: Any) -> None:
        emit(module)
        # llvmlite's allocator aborts on x86 unless it has writable data to put its table of imports beside.
        room = ir.GlobalVariable(module, ir.IntType(8), "room")
        room.linkage, room.initializer = "internal", ir.IntType(8)(1)

    return module_text(with_data)


def _object_code(target: Target, text: str) -> bytes:
    """`emit_object` without llvmlite's lock, which lets only one thread into LLVM at a time.

    LLVM allows several, as long as each has its own context and target machine.
    """
    with (
        target_machine(target) as machine,
        parsed_module(machine, text) as module,
        ffi.OutputString() as error,
    ):
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, True, error)):
            raise AssertionError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code
