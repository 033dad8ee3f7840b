"""Making object code with LLVM. A process that finds all of its code in the cache never imports this."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Self, TypeAlias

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
    threads = min(usable_cores(), MOST_THREADS, len(modules))
    with _generating:
        if threads > 1:
            with suppress(RuntimeError):  # the system has no threads left, or Python is shutting down
                return _in_threads(target, modules, threads)
        jobs = (_Job(target, emit) for emit in modules)
        return [job.run().finish() for job in jobs]


def target_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(target.triple)
    return kind.create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


class _Job:
    """One module on its way through LLVM. Other threads do only `run`, as each call costs them the GIL."""

    def __init__(self, target: Target, emit: Emit) -> None:
        def with_data(module: Any) -> None:
            emit(module)
            # llvmlite's allocator aborts on x86 without writable data to put its table of imports beside.
            room = ir.GlobalVariable(module, ir.IntType(8), "room")
            room.linkage, room.initializer = "internal", ir.IntType(8)(1)

        self._resources = ExitStack()
        self._machine = self._resources.enter_context(target_machine(target))
        self._module = self._resources.enter_context(parsed_module(self._machine, module_text(with_data)))

    def run(self) -> Self:
        """This is `emit_object` without llvmlite's lock, which lets only one thread into LLVM at a time.

        LLVM allows several, as long as each has its own context and target machine.
        """
        emit_object, self._error = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn, ffi.OutputString()
        self._buffer = emit_object(self._machine, self._module, True, self._error)
        return self

    def finish(self) -> bytes:
        with self._resources:
            assert self._buffer, str(self._error)
            self._resources.callback(ffi.lib.LLVMPY_DisposeMemoryBuffer, self._buffer)
            start = ffi.lib.LLVMPY_GetBufferStart(self._buffer)
            return ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(self._buffer))


def _in_threads(target: Target, modules: Sequence[Emit], threads: int) -> list[bytes]:
    shares, objects = list(range(threads)), []

    def settle() -> None:
        """Give each thread its own share of the cores: Linux may leave new threads on one for a second."""
        if hasattr(os, "sched_setaffinity"):
            with suppress(OSError):
                os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[shares.pop() :: threads])

    with ThreadPoolExecutor(threads, "minirt-compiler", settle) as pool:
        waiting: deque[Future[_Job]] = deque()
        for emit in modules:
            waiting.append(pool.submit(_Job(target, emit).run))
            if len(waiting) > 2 * threads:  # more would only take memory
                objects.append(waiting.popleft().result().finish())
        return objects + [future.result().finish() for future in waiting]
