"""A program as machine code: lowered, fused, compiled, and linked to its memory."""

import time
from collections.abc import Callable, Collection, Sequence

import numpy as np

from ..steps import Place, Step
from ..view import Buffer
from .bands import band
from .entry import load_dispatcher
from .fusion import fuse
from .kernel import Call, make_calls
from .linker import Linked
from .lowering import lower
from .machine import load_kernels
from .records import Field
from .target import host_target
from .workers import WORKERS, new_board, usable_cores

THREADED_CYCLES = 1_200_000  # a shorter program is not worth waking the workers


class Compiled:
    def __init__(self, steps: Sequence[Step], kept: Collection[Buffer], place: Place, threads: int) -> None:
        target, threads = host_target(), min(threads, usable_cores())
        fused = band(fuse(lower(steps, target.level), kept), kept)
        memory = place(fused)
        make_calls(fused, target.level, threads)
        calls = [step for step in fused if isinstance(step, Call)]
        self._library, code = load_kernels(target, [call.kernel for call in calls])
        worthwhile = sum(call.cycles for call in calls) > THREADED_CYCLES
        self._workers = threads - 1 if worthwhile else 0
        self._linked = Linked(fused, code, memory, self._workers + 1)
        self._start = self._linked.start
        self._board = new_board(self._linked.base)
        self._dispatcher = load_dispatcher(target)
        self.transfers = self._dispatcher.transfers
        self._dispatch = self._dispatcher.runner(self._board.ctypes.data)
        self._running_in = 0  # a process and not a flag, which a fork could copy while it is set

    def run(self, lead: Callable[[int], None] | None = None) -> None:
        """A second caller is refused: it would spoil the first's loop counters, checked indices and board."""
        if self._running_in == WORKERS.process:
            raise RuntimeError("This interpreter is running already: give each thread its own")
        try:
            self._running_in = WORKERS.process
            if self._workers or lead:
                self._with_workers(lead or self._go_on)
            elif record := self._dispatch(self._start):
                self._go_on(record)
        finally:
            self._running_in = 0

    def timings(self) -> list[tuple[Step, float]]:
        linked = self._linked
        seconds = dict.fromkeys(linked.steps.values(), 0.0)

        def stepwise(record: int) -> None:
            while record:
                step, cycles = linked.steps[record], (record - linked.base) // 8 + Field.CYCLES
                usual, linked.words[cycles] = linked.words[cycles], 1 << 60  # so it returns after this one
                advance = self._host if record in linked.actions else self._dispatch
                try:
                    start = time.perf_counter()
                    record = advance(record)
                    seconds[step] += time.perf_counter() - start
                finally:
                    linked.words[cycles] = usual

        self.run(stepwise)
        return list(seconds.items())

    def _go_on(self, record: int) -> None:
        while record:
            record = self._host(record) if record in self._linked.actions else self._dispatch(record)

    def _host(self, record: int) -> int:
        action, following = self._linked.actions[record]
        with np.errstate(all="ignore"):
            action()
        return following

    def _with_workers(self, lead: Callable[[int], None]) -> None:
        try:
            WORKERS.summon(self._board, self._assist, self._workers)
            lead(self._start)
        finally:
            WORKERS.dismiss(self._board)

    def _assist(self) -> None:
        self._dispatcher.assist(self._board.ctypes.data)
