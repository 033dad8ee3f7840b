"""Worker threads. They spin in machine code while a program runs, and sleep on a queue otherwise."""

import os
import queue
import threading
from collections.abc import Callable


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """One pool serves the process. A job that starts late, or never, only leaves more to its caller."""

    def __init__(self) -> None:
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def start(self, job: Callable[[], None], count: int) -> None:
        while self._count < count:
            self._count += 1
            threading.Thread(target=self._serve, name="minirt-worker", daemon=True).start()
        for _ in range(count):
            self._jobs.put(job)

    def _reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._count = 0
        self.process = os.getpid()  # quicker to read than to ask for

    def _serve(self) -> None:
        while True:
            self._jobs.get()()


WORKERS = Workers()
