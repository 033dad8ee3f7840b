"""32-bit RISC-V, with multiplication and compressed instructions."""

import re

from .microcontroller import Core


class RiscV(Core):
    def frame_bytes(self, assembly: str) -> int:
        return sum(map(int, re.findall(r"addi\s+sp, sp, -(\d+)", assembly)))


RV32IMC = RiscV("rv32imc", "riscv32-unknown-elf", "+m,+c", 0, 27, cpu="generic-rv32")
