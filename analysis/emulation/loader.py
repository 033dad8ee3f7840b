"""Links relocatable objects into one image of memory, so that no linker need be installed."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import SymbolTableSection

from ...backends.planner import align

START = 0x6000_0000  # where QEMU's board has its large RAM


@dataclass
class Image:
    """The bytes from `START` on. The objects' code comes first, in their order, and then their constants."""

    data: bytearray = field(default_factory=bytearray)
    functions: dict[str, range] = field(default_factory=dict)  # the addresses of each one's code
    references: dict[int, str] = field(default_factory=dict)  # by address, the symbol that code names there

    def read(self, address: int, size: int) -> bytes:
        return bytes(self.data[address - START : address - START + size])


def undefined_symbols(code: bytes) -> list[str]:
    symbols = _symbols(ELFFile(io.BytesIO(code))).iter_symbols()
    return [symbol.name for symbol in symbols if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"]


def link(objects: Sequence[bytes]) -> Image:
    image, files = Image(), [ELFFile(io.BytesIO(code)) for code in objects]
    sections = {(file, n): section for file in files for n, section in enumerate(file.iter_sections())}
    starts = {}
    for key, section in sorted(sections.items(), key=lambda x: not x[1]["sh_flags"] & SH_FLAGS.SHF_EXECINSTR):
        if section["sh_type"] == "SHT_PROGBITS" and section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
            image.data += bytes(align(len(image.data), section["sh_addralign"] or 1) - len(image.data))
            starts[key] = START + len(image.data)
            image.data += section.data()

    symbols, public = {file: list(_symbols(file).iter_symbols()) for file in files}, {}
    for file in files:
        for symbol in symbols[file]:
            if symbol["st_info"]["type"] == "STT_FUNC":
                public[symbol.name] = starts[file, symbol["st_shndx"]] + symbol["st_value"]
                start = public[symbol.name] & ~1  # the lowest bit only marks Thumb code
                image.functions[symbol.name] = range(start, start + symbol["st_size"])

    for (file, _), section in sections.items():
        if isinstance(section, RelocationSection) and (file, section["sh_info"]) in starts:
            for relocation in section.iter_relocations():
                symbol = symbols[file][relocation["r_info_sym"]]
                home = starts.get((file, symbol["st_shndx"]))
                target = public[symbol.name] if home is None else home + symbol["st_value"]
                place = starts[file, section["sh_info"]] + relocation["r_offset"]
                size, patch = _RELOCATIONS[file["e_machine"], relocation["r_info_type"]]
                old = int.from_bytes(image.read(place, size), "little")
                new = patch(old, target + relocation.entry.get("r_addend", 0), place) % 256**size
                image.data[place - START : place - START + size] = new.to_bytes(size, "little")
                image.references[place] = symbol.name
    return image


def _symbols(file: ELFFile) -> SymbolTableSection:
    table = file.get_section_by_name(".symtab")
    assert isinstance(table, SymbolTableSection)
    return table


# Where an instruction keeps a number, as (first bit in the number, first bit in the instruction, width).
Fields = Sequence[tuple[int, int, int]]
THUMB_MOVE = (0, 16, 8), (8, 28, 3), (11, 10, 1), (12, 0, 4)
THUMB_BRANCH = (1, 16, 11), (12, 0, 10), (22, 27, 1), (23, 29, 1), (24, 10, 1)
RISCV_UPPER, RISCV_LOWER = [(12, 12, 20)], [(0, 20, 12)]


def _insert(word: int, number: int, fields: Fields) -> int:
    for source, target, width in fields:
        mask = (1 << width) - 1
        word = word & ~(mask << target) | (number >> source & mask) << target
    return word


def _thumb_move(word: int, target: int, shift: int) -> int:
    """Arm keeps the addend in the instruction itself, as a signed 16-bit number."""
    addend = sum((word >> at & (1 << width) - 1) << to for to, at, width in THUMB_MOVE)
    return _insert(word, (target + (addend ^ 0x8000) - 0x8000) >> shift, THUMB_MOVE)


def _thumb_branch(word: int, target: int, place: int) -> int:
    distance = target - place - 4
    return _insert(word, distance ^ (3 << 22 if distance >= 0 else 0), THUMB_BRANCH)


def _riscv_upper(word: int, target: int) -> int:
    return _insert(word, target + 0x800, RISCV_UPPER)  # rounded, as the lower part is added with its sign


def _riscv_call(pair: int, target: int, place: int) -> int:
    distance = target - place
    return _riscv_upper(pair % 2**32, distance) | _insert(pair >> 32, distance, RISCV_LOWER) << 32


# By the number that the processor's ELF supplement gives it: the bytes that it changes, and how.
_RELOCATIONS: dict[tuple[str, int], tuple[int, Callable[[int, int, int], int]]] = {
    ("EM_ARM", 2): (4, lambda word, target, _: word + target),  # ABS32
    ("EM_ARM", 10): (4, _thumb_branch),  # THM_CALL
    ("EM_ARM", 30): (4, _thumb_branch),  # THM_JUMP24
    ("EM_ARM", 47): (4, lambda word, target, _: _thumb_move(word, target, 0)),  # THM_MOVW_ABS_NC
    ("EM_ARM", 48): (4, lambda word, target, _: _thumb_move(word, target, 16)),  # THM_MOVT_ABS
    ("EM_RISCV", 1): (4, lambda _, target, __: target),  # 32
    ("EM_RISCV", 19): (8, _riscv_call),  # CALL_PLT
    ("EM_RISCV", 26): (4, lambda word, target, _: _riscv_upper(word, target)),  # HI20
    ("EM_RISCV", 27): (4, lambda word, target, _: _insert(word, target, RISCV_LOWER)),  # LO12_I
}
