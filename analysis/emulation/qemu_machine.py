"""QEMU, for the targets with Helium. It is driven through pipes, by the protocol that GDB speaks."""

import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from ...backends.compiler.targets.microcontroller import Core
from .loader import START, Image
from .machine import BasicBlock
from .timings import instruction_ends

BOARD = "-M mps3-an547 -display none -monitor none -serial none -nic none"  # a Cortex-M55
PACKET_BYTES = 1024
SP, LR, PC, XPSR = 13, 14, 15, 25  # GDB's numbers for the registers
THUMB_STATE = 1 << 24
SYSTEM_REGISTERS = {0xE000ED88: 0xF << 20, 0xE000ED14: 1 << 19}  # turn on Helium, and low-overhead loops
FAULT_HANDLER = 0x100  # where the vector table, at address 0, sends every exception


class QemuMachine:
    """Its memory holds the image, and ends with the stack at `end`. It counts no jumps."""

    def __init__(self, core: Core, image: Image, end: int) -> None:
        if not (program := shutil.which("qemu-system-arm")):
            raise RuntimeError(f"only QEMU emulates the {core.name}: install qemu-system-arm on the PATH")
        self._core, self._image, self._end = core, image, end
        command = [program, *BOARD.split(), "-S", "-gdb", "stdio", "-dfilter", f"{START}..{end}"]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._reader = ThreadPoolExecutor(1)
        self._log = self._reader.submit(self._read_log)
        try:
            self._ask("qXfer:features:read:target.xml:0,100")  # QEMU sets single registers only after this
            self.write(0, (FAULT_HANDLER | 1).to_bytes(4, "little") * 16)
            self.write(START, bytes(image.data))
            for address in (end, FAULT_HANDLER):
                self._ask(f"Z0,{address:x},2")  # a breakpoint
            for address, value in SYSTEM_REGISTERS.items():
                self.call("store", address, value)
        except BaseException:
            self.close()
            raise

    def read(self, address: int, size: int) -> bytes:
        parts = ((address + at, min(PACKET_BYTES, size - at)) for at in range(0, size, PACKET_BYTES))
        return b"".join(bytes.fromhex(self._ask(f"m{start:x},{length:x}")) for start, length in parts)

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), PACKET_BYTES):
            part = data[at : at + PACKET_BYTES]
            self._ask(f"M{address + at:x},{len(part):x}:{part.hex()}")

    def call(self, function: str, *arguments: int) -> int:
        entry = self._image.functions[function].start
        registers = {SP: self._end, LR: self._end | 1, PC: entry, XPSR: THUMB_STATE}
        for number, value in (registers | dict(enumerate(arguments))).items():
            self._ask(f"P{number:x}={value.to_bytes(4, 'little').hex()}")
        self._ask("c")
        if self._register(PC) != self._end:
            raise RuntimeError("the emulated firmware crashed")
        return self._register(0)

    def count(self, code: range) -> None:
        self._code = code
        self._ask(f"qRcmd,{b'log op,exec,nochain'.hex()}")

    def blocks(self) -> Iterator[BasicBlock]:
        self.close()
        for (address, instructions), runs in self._log.result().items():
            if address in self._code:
                ends = instruction_ends(self._image.read(address, 4 * instructions), self._core)
                yield BasicBlock(address, max(islice(ends, instructions)), runs, 0)

    def close(self) -> None:
        with self._process:
            self._process.kill()
            self._reader.shutdown()

    def _register(self, number: int) -> int:
        return int.from_bytes(bytes.fromhex(self._ask(f"p{number:x}")), "little")

    def _ask(self, request: str) -> str:
        """A packet is `$`, its text, `#` and a checksum of two digits; `+` acknowledges one."""
        source, sink = self._process.stdout, self._process.stdin
        assert source and sink
        sink.write(f"+${request}#{sum(request.encode()) % 256:02x}".encode())
        sink.flush()
        reply = bytearray()
        while reply[-3:-2] != b"#":
            if not (byte := source.read(1)):
                raise RuntimeError("qemu-system-arm stopped; version 7.2 is known to work")
            reply += byte
        return reply[:-3].partition(b"$")[2].decode()

    def _read_log(self) -> Counter[tuple[int, int]]:
        """The runs of each block, by its address and its number of instructions.

        A new block is listed with a line of dashes for each instruction. Then each run of it logs the same
        line, which has its address second between slashes.
        """
        assert self._process.stderr
        runs, lengths, listed = Counter[bytes](), {}, 0
        for line in self._process.stderr:
            if line.startswith(b"Trace"):
                runs[line] += 1
                if listed:
                    lengths[line], listed = listed, 0
            else:
                listed = 0 if line.startswith(b"OP:") else listed + line.startswith(b" ----")
        blocks = Counter[tuple[int, int]]()
        for line, length in lengths.items():
            blocks[int(line.split(b"/")[1], 16), length] += runs[line]
        return blocks
