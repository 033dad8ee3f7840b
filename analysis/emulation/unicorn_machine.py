"""Unicorn, which emulates every target but those with Helium."""

import ctypes
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import unicorn
from unicorn import arm_const as arm
from unicorn import riscv_const as riscv
from unicorn.unicorn_py3.unicorn import uclib

from ...backends.compiler.targets.microcontroller import Core
from ...backends.planner import align
from .loader import START, Image
from .machine import BasicBlock
from .timings import is_thumb

PAGE_BYTES = 4096
RISCV_FPU_ON = 1 << 13  # in the register mstatus

# Unicorn calls this at each block, of which a run has up to hundreds of millions: too many for Python.
# The table has a row (size, runs, jumps) for every even address, after one that holds the last block's end.
_HOOK = f"""
define void @hook(ptr %cpu, i64 %address, i32 %bytes, ptr %table) {{
  %offset = sub i64 %address, {START - 2}
  %number = lshr i64 %offset, 1
  %row = getelementptr [3 x i64], ptr %table, i64 %number
  %counters = getelementptr i64, ptr %row, i64 1
  %size = zext i32 %bytes to i64
  store i64 %size, ptr %row

  %last_end = load i64, ptr %table
  %jumped = icmp ne i64 %address, %last_end
  %step = select i1 %jumped, <2 x i64> <i64 1, i64 1>, <2 x i64> <i64 1, i64 0>
  %old = load <2 x i64>, ptr %counters, align 8
  %new = add <2 x i64> %old, %step
  store <2 x i64> %new, ptr %counters, align 8
  %end = add i64 %address, %size
  store i64 %end, ptr %table
  ret void
}}"""


@cache
def _hook_engine() -> Any:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_HOOK), machine)
    engine.finalize_object()
    return engine


class UnicornMachine:
    """Its memory holds the image, and ends with the stack at `end`."""

    def __init__(self, core: Core, image: Image, end: int) -> None:
        self._image, self._end, self._thumb = image, end, is_thumb(core)
        self._cpu: Any
        if self._thumb:
            # This core runs the code of all the others, and has the FPU that the stand-ins need.
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB, arm.UC_CPU_ARM_CORTEX_M7)
            self._arguments = arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1
            self._stack, self._link = arm.UC_ARM_REG_SP, arm.UC_ARM_REG_LR
        else:
            self._cpu = unicorn.Uc(unicorn.UC_ARCH_RISCV, unicorn.UC_MODE_RISCV32)
            self._cpu.reg_write(riscv.UC_RISCV_REG_MSTATUS, RISCV_FPU_ON)
            self._arguments = riscv.UC_RISCV_REG_A0, riscv.UC_RISCV_REG_A1
            self._stack, self._link = riscv.UC_RISCV_REG_SP, riscv.UC_RISCV_REG_RA
        self._cpu.mem_map(START, align(end + 4 - START, PAGE_BYTES))
        self.write(START, bytes(image.data))

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._cpu.mem_write(address, data)

    def call(self, function: str, *arguments: int) -> int:
        for register, value in zip(self._arguments, arguments, strict=False):
            self._cpu.reg_write(register, value)
        self._cpu.reg_write(self._stack, self._end)
        self._cpu.reg_write(self._link, self._end | self._thumb)
        entry = self._image.functions[function].start | self._thumb
        with ThreadPoolExecutor(1) as thread:  # so that Ctrl-C can stop an endless loop
            try:
                thread.submit(self._cpu.emu_start, entry, self._end).result()
            except unicorn.UcError as error:
                raise RuntimeError(f"the emulated firmware crashed: {error}") from error
            finally:
                self._cpu.emu_stop()
        return int(self._cpu.reg_read(self._arguments[0]))

    def count(self, code: range) -> None:
        self._table = np.zeros((1 + (code.stop - START) // 2, 3), np.int64)
        hook = _hook_engine().get_function_address("hook")
        # The Python binding takes only Python functions as hooks, so this calls the C library under it.
        status = uclib.uc_hook_add(
            self._cpu._uch, ctypes.byref(ctypes.c_size_t()), unicorn.UC_HOOK_BLOCK, ctypes.c_void_p(hook),
            ctypes.c_void_p(self._table.ctypes.data), ctypes.c_uint64(code[0]), ctypes.c_uint64(code[-1]),
        )  # fmt: skip
        assert status == unicorn.UC_ERR_OK
        self._cpu.ctl_flush_tb()  # code that was translated before would skip the hook

    def blocks(self) -> Iterator[BasicBlock]:
        rows = self._table[1:]
        for number in np.flatnonzero(rows[:, 1]).tolist():
            yield BasicBlock(START + 2 * number, *rows[number].tolist())

    def close(self) -> None:
        del self._cpu
