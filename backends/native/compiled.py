"""A program as machine code: lowered, fused, compiled, and linked to its memory."""

import ctypes
import itertools
import time
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..numpy import bind
from ..steps import Check, Jump, Label, Place, Step
from ..view import Array, Buffer, View, aligned_bytes
from .fusion import fuse
from .kernel import Call, Kernels
from .lowering import lower
from .machine import load_dispatcher, load_kernels
from .nest import Nest
from .records import Crew, Field
from .target import host_target
from .workers import WORKERS, usable_cores, yield_address

SHARED_CYCLES = 8_000  # a step shorter than this is not worth sharing among threads
THREADED_CYCLES = 400_000  # nor is a program shorter than this worth waking them
CHUNKS_PER_THREAD = 4
RECORD_CYCLES = 100_000_000  # a longer call is cut into several, between which Ctrl-C gets through
TRUE = View.of(True)


class Compiled:
    def __init__(self, steps: Sequence[Step], kept: Collection[Buffer], place: Place, threads: int) -> None:
        target = host_target()
        steps = fuse(lower(steps, target.level), kept)
        self._memory = place(steps)
        kernels = Kernels(target.level)
        calls = {step: kernels.call(step) for step in steps if isinstance(step, Nest)}
        distinct = list(dict.fromkeys(call.kernel for call in calls.values()))
        self._library, addresses = load_kernels(target, distinct)
        self._kernels = dict(zip(distinct, addresses, strict=True))
        worthwhile = sum(call.cycles for call in calls.values()) > THREADED_CYCLES
        self._threads = min(threads, usable_cores()) if worthwhile else 1
        self._held: dict[Buffer, int] = {}
        self._link(steps, calls)

        dispatcher = load_dispatcher(target)
        self._dispatch = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)(
            dispatcher.address("run")
        )
        self._assist = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(dispatcher.address("assist"))
        self._crew = aligned_bytes(8 * Crew.SIZE).view(np.uint64)
        self._crew[Crew.RECORDS], self._crew[Crew.YIELD] = self._base, yield_address()
        self._crew_address = self._crew.ctypes.data

    @property
    def run(self) -> Callable[[], None]:
        """Not stored: that would be a reference cycle, and keep the arena until the next collection."""
        return self._run_alone if self._threads == 1 else self._run_together

    def timings(self) -> list[tuple[Step, float]]:
        seconds: dict[Step, float] = dict.fromkeys(self._steps.values(), 0.0)

        def stepwise() -> None:
            record = self._start
            while record:
                step, cycles = self._steps[record], (record - self._base) // 8 + Field.CYCLES
                usual, self._records[cycles] = self._records[cycles], 1 << 60  # so it returns after this one
                try:
                    start = time.perf_counter()
                    record = (
                        self._host(record)
                        if record in self._actions
                        else self._dispatch(record, self._crew_address)
                    )
                    seconds[step] += time.perf_counter() - start
                finally:
                    self._records[cycles] = usual

        self._run_together(stepwise)
        return list(seconds.items())

    def _run_alone(self) -> None:
        record = self._dispatch(self._start, self._crew_address)
        while record:
            record = self._dispatch(self._host(record), self._crew_address)

    def _run_together(self, lead: Callable[[], None] | None = None) -> None:
        try:
            self._crew[Crew.ACTIVE] = 1
            WORKERS.start(lambda: self._assist(self._crew_address), self._threads - 1)
            (lead or self._run_alone)()
        finally:
            self._crew[Crew.ACTIVE] = 0

    def _host(self, record: int) -> int:
        """Do what the dispatcher left to Python, if anything, and give the record to go on at."""
        if record not in self._actions:
            return record
        action, following = self._actions[record]
        with np.errstate(all="ignore"):
            action()
        return following

    def _address(self, buffer: Buffer, offset: int) -> int:
        if buffer not in self._held:  # which also keeps the buffer alive
            storage: Array = self._memory[buffer] if buffer.storage is None else buffer.storage
            self._held[buffer] = storage.__array_interface__["data"][0]
        return self._held[buffer] + offset

    def _link(self, steps: Sequence[Step], calls: dict[Step, Call]) -> None:
        records: list[tuple[Step, list[int]]] = []
        landings: dict[Step, int] = {}
        for step in steps:
            if isinstance(step, Label):
                landings[step] = len(records)
            elif step in calls:
                named = Step(origins=step.origins)  # the nest itself would keep unpacked weights alive
                records += [(named, words) for words in self._call_records(calls[step])]
            else:
                records.append((step, [0] * Field.POINTERS))
        # A failed check goes on to a record of its own, where Python raises the error.
        count = len(records)
        for step, _ in records[:count]:
            if isinstance(step, Check):
                landings[step] = len(records)
                records.append((step, [0] * Field.POINTERS))

        sizes = [8 * len(words) for _, words in records]
        self._records = aligned_bytes(sum(sizes)).view(np.uint64)
        self._base = self._records.ctypes.data
        places = list(itertools.accumulate(sizes, initial=self._base))
        onward = [*places[:count], 0]
        self._start = onward[0]
        self._steps = {place: step for place, (step, _) in zip(places, records, strict=False)}
        self._actions: dict[int, tuple[Callable[[], object], int]] = {}
        for number, (step, words) in enumerate(records):
            words[Field.NEXT] = onward[min(number + 1, count)]
            if isinstance(step, Jump | Check) and number < count:
                flag = step.inputs[0] if step.inputs else TRUE
                words[Field.FLAG], words[Field.CYCLES] = self._address(flag.buffer, flag.offset), 50
                landing = onward[landings[step.target]] if isinstance(step, Jump) else places[landings[step]]
                words[Field.OTHERWISE if step.inputs else Field.NEXT] = landing
            elif not words[Field.KERNEL]:
                self._actions[places[number]] = bind(step, self._memory), words[Field.NEXT]
        self._records[:] = [word for _, words in records for word in words]

    def _call_records(self, call: Call) -> list[list[int]]:
        pieces = min(int(call.cycles // RECORD_CYCLES) + 1, call.turns)
        records = []
        for piece in range(pieces):
            words = [0] * Field.POINTERS + [self._address(*pointer) for pointer in call.pointers]
            begin, end = call.turns * piece // pieces, call.turns * (piece + 1) // pieces
            words[Field.KERNEL], words[Field.CYCLES] = (
                self._kernels[call.kernel],
                int(call.cycles / pieces) + 10,
            )
            words[Field.BEGIN], words[Field.END], words[Field.LAST_START] = begin, end, call.last_start
            if self._threads > 1 and call.cycles > SHARED_CYCLES and end - begin > 1:
                words[Field.CHUNKS] = min(end - begin, CHUNKS_PER_THREAD * self._threads, 0xFFFF)
            records.append(words)
        return records
