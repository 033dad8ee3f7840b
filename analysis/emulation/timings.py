"""What straight-line code costs, by the instruction tables of Arm's technical reference manuals.

Memory has no wait states. Where a manual gives a range, its middle is taken.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import capstone

from ...backends.compiler.targets.microcontroller import Core


class Cost(NamedTuple):
    instructions: int
    cycles: int


@dataclass(frozen=True)
class Timings:
    refill: int  # the cycles that a taken branch adds, to refill the pipeline
    slow: Mapping[str, int]  # cycles by a regex for the mnemonic; loads and stores are counted apart
    overlaps_transfers: bool  # whether a load or a store can begin while the one before it ends

    def cycles(self, code: bytes) -> int:
        """Without the refill, if it ends in a branch."""
        total, loaded = 0, None  # the register that the last instruction filled, if it was a single load
        for _, _, mnemonic, operands in _DECODER.disasm_lite(code, 0):
            address = re.findall(r"#?-?\w+", operands.partition("[")[2])
            follows_load = self.overlaps_transfers and loaded is not None and loaded not in address
            loaded = None
            if re.match("v?(ldm|stm|push|pop)", mnemonic):
                registers = re.findall(r"\w+", operands.partition("{")[2])
                total += 1 + sum(2 if name.startswith("d") else 1 for name in registers)
                total += "pc" in registers and not self.overlaps_transfers
            elif re.match(r"(ldr|str)d|v(ldr|str)\S* d", f"{mnemonic} {operands}"):
                total += 3
            elif re.match("v?ldr", mnemonic):
                total, loaded = total + 2 - follows_load, operands.partition(",")[0]
            elif re.match("v?str", mnemonic):
                has_index = any(not part.startswith("#") for part in address[1:2])
                total += 1 if follows_load or (self.overlaps_transfers and not has_index) else 2
            else:
                total += next((n for pattern, n in self.slow.items() if re.match(pattern, mnemonic)), 1)
        return total


_DECODER = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
_THUMB_2 = {"[su]div": 7, "tb[bh]": 2}
# Arm publishes no such tables for the Cortex-M7 and later cores.
TIMINGS = {
    "cortex-m0plus": Timings(1, {"bl$": 2}, overlaps_transfers=False),  # with the one-cycle multiplier
    "cortex-m3": Timings(2, _THUMB_2 | {"ml[as]": 2, "[su]mull": 4, "[su]mlal": 5}, overlaps_transfers=True),
    "cortex-m4": Timings(2, _THUMB_2 | {"vdiv|vsqrt": 14, "v(n?ml|fn?m)[as]": 3}, overlaps_transfers=True),
}


def is_thumb(core: Core) -> bool:
    return core.architecture.startswith("thumb")


def instruction_ends(code: bytes, core: Core) -> Iterator[int]:
    """The offset after each instruction. Its first two bytes tell whether it has four."""
    at = 0
    while at < len(code):
        is_long = code[at + 1] >= 0b1110_1000 if is_thumb(core) else code[at] & 0b11 == 0b11
        at += 4 if is_long else 2
        yield at
