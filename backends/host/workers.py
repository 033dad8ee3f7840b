"""Worker threads. They spin in machine code while a program runs and just after, and sleep otherwise."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable

from ..view import Array
from .records import SharedWord

WHILE_RUNNING = 1 << 60
LINGERING_ROUNDS = 200  # about a millisecond: waking takes so long that the next run of a loop gains by it


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """One pool serves the process. A worker that comes late, or never, only leaves more to its caller."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lingering: Array | None = None
        self._count = 0

    def wake(self, shared: Array, assist: Callable[[], None], count: int) -> None:
        """Have `count` workers in `assist`, which returns once they have no rounds left."""
        previous, self._lingering = self._lingering, None
        if previous is not shared and previous is not None:
            previous[SharedWord.ROUNDS_LEFT] = 0
        shared[SharedWord.CLAIMS] = 0  # a fork may have copied unclaimed work
        shared[SharedWord.ROUNDS_LEFT] = WHILE_RUNNING
        while self._count < count:
            self._count += 1
            threading.Thread(target=self._serve, name="minirt-worker", daemon=True).start()
        for _ in range(count - (int(shared[SharedWord.PRESENT]) if previous is shared else 0)):
            self._jobs.put(assist)

    def dismiss(self, shared: Array) -> None:
        shared[SharedWord.ROUNDS_LEFT], self._lingering = LINGERING_ROUNDS, shared

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


WORKERS = Workers()
