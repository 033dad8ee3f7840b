"""The microcontroller targets, by name."""

from dataclasses import replace

from .cortex_m import M0_PLUS, M3, M4, M7, M33, M55, M85
from .riscv import RV32IMC

PORTABLE_C = replace(RV32IMC, name="c", registers=22)  # tiles for a 32-bit core with many registers
CORES = {core.name: core for core in (M0_PLUS, M3, M4, M7, M33, M55, M85, RV32IMC, PORTABLE_C)}
