"""Writing down a program's calls, jumps and checks as records, with their addresses."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..compiler.ir.kernel import Call, Kernel
from ..numpy import bind
from ..steps import Check, Jump, Label, Step
from ..view import Buffer, Memory, View, aligned_bytes
from .records import RecordWord

SHARED_CYCLES = 8_000  # a shorter call is not worth sharing among threads
CHUNK_CYCLES = 40_000
CHUNKS_PER_THREAD = 4  # so that the others take over from one that is held up
RECORD_CYCLES = 100_000_000  # a longer call is cut into several, between which Ctrl-C gets through
STEP_CYCLES = 20
TRUE = View.of(True)


class CallRecords:
    """A program's records, and everything that they point at."""

    def __init__(
        self, steps: Sequence[Step], code: Mapping[Kernel, int], memory: Memory, threads: int
    ) -> None:
        self._code, self._memory, self._threads = code, memory, threads
        self._addresses: dict[Buffer, int] = {}  # which also keeps the buffers alive
        records: list[tuple[Step, list[int]]] = []
        landings: dict[Step, int] = {}
        for step in steps:
            if isinstance(step, Label):
                landings[step] = len(records)
            else:
                calls = self._calls(step) if isinstance(step, Call) else [[0] * RecordWord.POINTERS]
                records += [(step, words) for words in calls]
        count = len(records)
        for step in steps:  # a failed check goes on at a record of its own, where Python raises the error
            if isinstance(step, Check):
                landings[step] = len(records)
                records.append((step, [0] * RecordWord.POINTERS))

        sizes = [8 * len(words) for _, words in records]
        self.words = aligned_bytes(sum(sizes)).view(np.uint64)
        self.base = self.words.ctypes.data
        places = list(itertools.accumulate(sizes, initial=self.base))
        onward = [*places[:count], 0]
        self.start = onward[0]
        self.steps = {place: step for place, (step, _) in zip(places, records, strict=False)}
        self.actions: dict[int, tuple[Callable[[], object], int]] = {}  # Python's part, and the next record
        for number, (step, words) in enumerate(records):
            words[RecordWord.NEXT] = onward[min(number + 1, count)]
            if isinstance(step, Jump | Check) and number < count:
                flag = step.inputs[0] if step.inputs else TRUE
                words[RecordWord.FLAG], words[RecordWord.CYCLES] = (
                    self._address(flag.buffer, flag.offset),
                    STEP_CYCLES,
                )
                landing = onward[landings[step.target]] if isinstance(step, Jump) else places[landings[step]]
                words[RecordWord.OTHERWISE if step.inputs else RecordWord.NEXT] = landing
            elif not isinstance(step, Call):
                self.actions[places[number]] = bind(step, memory), words[RecordWord.NEXT]
        self.words[:] = [word for _, words in records for word in words]

    def _calls(self, call: Call) -> list[list[int]]:
        pieces = min(int(call.cycles // RECORD_CYCLES) + 1, call.turns)
        records = []
        for piece in range(pieces):
            words = [0] * RecordWord.POINTERS + [self._address(*pointer) for pointer in call.pointers]
            begin, end = call.turns * piece // pieces, call.turns * (piece + 1) // pieces
            words[RecordWord.KERNEL] = self._code[call.kernel]
            words[RecordWord.CYCLES] = int(call.cycles / pieces) + STEP_CYCLES
            words[RecordWord.BEGIN], words[RecordWord.END], words[RecordWord.LAST_START] = (
                begin,
                end,
                call.last_start,
            )
            if self._threads > 1 and call.cycles > SHARED_CYCLES and end - begin > 1:
                each = min(int(call.cycles // CHUNK_CYCLES) + 1, CHUNKS_PER_THREAD)
                words[RecordWord.CHUNKS] = min(end - begin, each * self._threads, 0xFFFF)
            records.append(words)
        return records

    def _address(self, buffer: Buffer, offset: int) -> int:
        if buffer not in self._addresses:
            storage = self._memory[buffer] if buffer.storage is None else buffer.storage
            self._addresses[buffer] = storage.__array_interface__["data"][0]
        return self._addresses[buffer] + offset
