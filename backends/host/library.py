"""Loading object code into this process. The code lives as long as its library."""

import ctypes
import mmap
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from ..compiler.targets import Target
from .cache import Parts

# The parts of ELF-64 that LLVM writes for x86-64.
HEADER = struct.Struct("<40xQ12xH")  # where the sections are listed, and their number
SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
SYMBOL = struct.Struct("<I2xHQ8x")  # name, section, offset
RELOCATION = struct.Struct("<QIIq")  # place, type, symbol, addend
PROGBITS, SYMTAB, RELA = 1, 2, 4
ALLOC, UNDEFINED = 2, 0
PC32, PLT32 = 2, 4  # relocations that give the distance to a symbol, or to a jump to it
JUMP = b"\xff\x25\0\0\0\0"  # to the address in the word that follows


class Library(Protocol):
    def address(self, name: str) -> int: ...


def load_library(target: Target, objects: Parts, imports: Mapping[str, int]) -> Library:
    """What the code calls is found in `imports`, or else in the process."""
    if target.triple.startswith("x86_64") and "linux" in target.triple:
        return ElfLibrary(objects, imports)
    return LlvmLibrary(target, objects, imports)


class LlvmLibrary:
    """LLVM's own loader, which serves every system."""

    def __init__(self, target: Target, objects: Parts, imports: Mapping[str, int]) -> None:
        import llvmlite.binding as llvm

        from .generator import target_machine

        for name, address in imports.items():
            llvm.add_symbol(name, address)
        # Code reaches its constants by 32-bit offsets, and only llvmlite's own allocator keeps the two close.
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), target_machine(target), use_lmm=True
        )
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(bytes(code)))
            self._engine.finalize_object()  # each on fresh pages: what is left of others may be too tight

    def address(self, name: str) -> int:
        address = int(self._engine.get_function_address(name))
        assert address, name
        return address


class _Section(NamedTuple):
    kind: int
    flags: int
    start: int
    size: int
    link: int  # for symbols, the section of their names
    patched: int  # for relocations, the section that they apply to
    alignment: int

    def read(self, code: bytes) -> bytes:
        return code[self.start : self.start + self.size]


class ElfLibrary:
    """A loader for x86-64 Linux. It spares a process the time and the memory that LLVM's library takes.

    The code refers to its own parts only by their distance, so it is linked first and mapped afterwards.
    """

    def __init__(self, objects: Parts, imports: Mapping[str, int]) -> None:
        self._imports, self._image = imports, bytearray(1)  # an empty image could not be mapped
        self._places: dict[str, int] = {}
        for code in objects:
            self._link(bytes(code))
        self._pages = mmap.mmap(-1, len(self._image), mmap.MAP_PRIVATE)
        self._pages.write(self._image)
        del self._image
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
        span = ctypes.c_void_p(self._base), ctypes.c_size_t(len(self._pages))
        if ctypes.CDLL(None).mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
            raise MemoryError("the system refuses to make more memory executable")

    def address(self, name: str) -> int:
        return self._base + self._places[name]

    def _link(self, code: bytes) -> None:
        table, count = HEADER.unpack_from(code)
        sections = list(map(_Section._make, SECTION.iter_unpack(code[table : table + count * SECTION.size])))
        placed = {
            number: self._append(section.read(code), section.alignment)
            for number, section in enumerate(sections)
            if section.kind == PROGBITS and section.flags & ALLOC
        }
        symbols = next(section for section in sections if section.kind == SYMTAB)
        names, targets = sections[symbols.link].read(code), {}
        for number, (start, home, offset) in enumerate(SYMBOL.iter_unpack(symbols.read(code))):
            name = names[start : names.index(0, start)].decode()
            if home in placed:
                targets[number] = self._places[name] = placed[home] + offset
            elif name and home == UNDEFINED:
                address = self._imports.get(name) or address_of(ctypes.CDLL(None)[name])
                targets[number] = self._append(JUMP + address.to_bytes(8, "little"), 16)
        for section in sections:
            if section.kind == RELA and section.patched in placed:
                for offset, kind, symbol, addend in RELOCATION.iter_unpack(section.read(code)):
                    assert kind in (PC32, PLT32), kind
                    place = placed[section.patched] + offset
                    struct.pack_into("<i", self._image, place, targets[symbol] + addend - place)

    def _append(self, content: bytes, alignment: int) -> int:
        self._image += bytes(-len(self._image) % max(alignment, 1)) + content
        return len(self._image) - len(content)


def address_of(function: Any) -> int:
    """Of a function that ctypes has found."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0
