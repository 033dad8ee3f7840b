"""A program as machine code in this process: compiled, loaded, and bound to its memory."""

import time
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..compiler.ir.kernel import Call
from ..layout import Layout
from ..steps import Check, Jump, Label, Step
from ..view import Array, Buffer, Memory
from .builds import build, cached_build, distinct_kernels
from .call_records import CallRecords
from .cpu import host_target
from .library import load_library
from .python_calls import Transfers, load_dispatcher
from .records import RecordWord
from .workers import WORKERS, new_shared_words, usable_cores

THREADED_CYCLES = 1_200_000  # a shorter program is not worth waking the workers


class Compiled:
    backend = "native"

    def __init__(
        self,
        steps: Sequence[Step],
        live_out: Collection[Buffer],
        allocate: Callable[[Layout], Memory],
        threads: int,
        may_cache_weights: bool = False,
    ) -> None:
        target, threads = host_target(), min(threads, usable_cores())
        steps, layout, objects = (cached_build if may_cache_weights else build)(
            steps, live_out, target, threads
        )
        memory, calls = allocate(layout), [step for step in steps if isinstance(step, Call)]
        self.python_steps: Sequence[Step] = [
            s for s in steps if not isinstance(s, Call | Check | Jump | Label)
        ]
        self.runs = 0
        self._library = load_library(target, objects, {})
        code = {
            kernel: self._library.address(f"kernel{n}") for n, kernel in enumerate(distinct_kernels(calls))
        }
        self._workers = threads - 1 if sum(call.cycles for call in calls) > THREADED_CYCLES else 0
        self._records = CallRecords(steps, code, memory, self._workers + 1)
        self._start, self._shared = self._records.start, new_shared_words(self._records.base)
        self._dispatcher = load_dispatcher(target)
        self._dispatch = self._dispatcher.runner(self._shared.ctypes.data)

    def run(self) -> None:
        self.runs += 1
        if self._workers:
            self._with_workers(self._go_on)
        elif record := self._dispatch(self._start):
            self._go_on(record)

    def transfers(self, array: Array) -> Transfers | None:
        return self._dispatcher.transfers(array)

    def timings(self) -> list[tuple[Step, float]]:
        records = self._records
        seconds = dict.fromkeys(records.steps.values(), 0.0)

        def stepwise(record: int) -> None:
            while record:
                step, cycles = records.steps[record], (record - records.base) // 8 + RecordWord.CYCLES
                usual, records.words[cycles] = records.words[cycles], 1 << 60  # so it returns after this one
                advance = self._in_python if record in records.actions else self._dispatch
                try:
                    start = time.perf_counter()
                    record = advance(record)
                    seconds[step] += time.perf_counter() - start
                finally:
                    records.words[cycles] = usual

        self._with_workers(stepwise)
        return list(seconds.items())

    def _go_on(self, record: int) -> None:
        while record:
            record = self._in_python(record) if record in self._records.actions else self._dispatch(record)

    def _in_python(self, record: int) -> int:
        action, following = self._records.actions[record]
        with np.errstate(all="ignore"):
            action()
        return following

    def _with_workers(self, lead: Callable[[int], None]) -> None:
        try:
            WORKERS.wake(self._shared, self._assist, self._workers)
            lead(self._start)
        finally:
            WORKERS.dismiss(self._shared)

    def _assist(self) -> None:
        self._dispatcher.assist(self._shared.ctypes.data)
