"""Timing the steps of a run."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..backends import Executable, Step
from ..ops import Site

Result = TypeVar("Result")


class Timing(NamedTuple):
    """The time that a run spent in one step, and the operators that the step works for."""

    sites: tuple[Site, ...]
    seconds: float


class Stopwatch:
    def __init__(self) -> None:
        self._seconds: defaultdict[Step | Site, float] = defaultdict(float)

    def time_steps(self, executable: Executable) -> None:
        for step, seconds in executable.timings():
            self._seconds[step] += seconds

    def time_operator(self, site: Site, run: Callable[[], Result]) -> Result:
        """An operator that runs from Python. The steps of the subgraphs that it calls are timed apart."""
        start = time.perf_counter() - sum(self._seconds.values())
        result = run()
        seconds = time.perf_counter() - sum(self._seconds.values()) - start
        self._seconds[site] += seconds
        return result

    def timings(self) -> list[Timing]:
        timings = [Timing((p,) if isinstance(p, Site) else sites_of(p), s) for p, s in self._seconds.items()]
        return [timing for timing in timings if timing.sites]


def sites_of(step: Step) -> tuple[Site, ...]:
    return tuple(dict.fromkeys(site for site in step.origins if isinstance(site, Site)))
