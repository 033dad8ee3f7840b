"""A program as machine code in this process: compiled, loaded, and bound to its memory."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from ..compiler.ir.kernel import Call
from ..layout import Layout
from ..steps import Check, Jump, Label, Step
from ..view import Array, Buffer, Memory, aligned_bytes
from .builds import build, cached_build, distinct_kernels
from .call_records import CallRecords
from .cpu import host_target
from .library import Library, load_library
from .python_calls import Dispatcher, Transfers, load_dispatcher
from .records import RecordWord, SharedWord
from .workers import WORKERS, usable_cores

BRIEF_CYCLES = 100_000  # a shorter program keeps the GIL, as winning it back can take longer than a run
# Workers are worth waking for a long program, or for a shorter one that has a few long calls.
THREADED_CYCLES = 1_200_000
LONG_CALL_CYCLES = 30_000  # of one call
LONG_CALLS_TOTAL_CYCLES = 120_000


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
        library = load_library(target, objects, {})
        code = {kernel: library.address(f"kernel{n}") for n, kernel in enumerate(distinct_kernels(calls))}
        cycles = sum(call.cycles for call in calls)
        long_calls = sum(call.cycles for call in calls if call.cycles > LONG_CALL_CYCLES and call.turns > 1)
        threads = threads if cycles > THREADED_CYCLES or long_calls > LONG_CALLS_TOTAL_CYCLES else 1
        self._dispatcher = load_dispatcher(target)
        records = CallRecords(steps, code, memory, threads)
        walk = self._walk = _Walk(records, library, self._dispatcher, threads)
        walk.shared[SharedWord.IS_BRIEF] = cycles < BRIEF_CYCLES
        self.run = self._dispatcher.runner(walk.shared.ctypes.data, walk.finish)
        if threads > 1:
            self.run = partial(walk.with_workers, self.run)

    @property
    def runs(self) -> int:
        return int(self._walk.shared[SharedWord.RUNS])

    def transfers(self, array: Array) -> Transfers | None:
        return self._dispatcher.transfers(array)

    def timings(self) -> list[tuple[Step, float]]:
        records = self._walk.records
        seconds = dict.fromkeys(records.steps.values(), 0.0)

        def stepwise() -> None:
            record = records.start
            while record:
                step, cycles = records.steps[record], (record - records.base) // 8 + RecordWord.CYCLES
                usual, records.words[cycles] = records.words[cycles], 1 << 60  # so it returns after this one
                try:
                    start = time.perf_counter()
                    record = self._walk.advance(record)
                    seconds[step] += time.perf_counter() - start
                finally:
                    records.words[cycles] = usual

        self._walk.with_workers(stepwise)
        return list(seconds.items())


class _Walk:
    """Python's part in walking the records. It keeps alive all that they need.

    It is apart from `Compiled` so that `run` can refer to it without making a reference cycle.
    """

    def __init__(self, records: CallRecords, library: Library, dispatcher: Dispatcher, threads: int) -> None:
        self.records, self._library, self._dispatcher = records, library, dispatcher
        self._workers = threads - 1
        self.shared = aligned_bytes(8 * SharedWord.SIZE).view(np.int64)
        self.shared[[SharedWord.RECORDS, SharedWord.START]] = records.base, records.start
        self._resume = dispatcher.resumer(self.shared.ctypes.data)

    def finish(self) -> None:
        """Run the rest of the program, from the record at which the native `run` stopped."""
        record = self.shared.item(SharedWord.STOP)
        while record:
            record = self.advance(record)

    def advance(self, record: int) -> int:
        """Do one Python step, or as much as native code can; gives the next record, or 0."""
        if record not in self.records.actions:
            return self._resume(record)
        action, following = self.records.actions[record]
        with np.errstate(all="ignore"):
            action()
        return following

    def with_workers(self, lead: Callable[[], object]) -> None:
        try:
            WORKERS.wake(self.shared, self._assist, self._workers)
            lead()
        finally:
            WORKERS.dismiss(self.shared)

    def _assist(self) -> None:
        self._dispatcher.assist(self.shared.ctypes.data)
