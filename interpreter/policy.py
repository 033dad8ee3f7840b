"""Compile or not: the one place that decides.

Floats differ in their last bits between the back ends. So the choice is made by counting and never by a
clock, and shapes that have answered on one back end stay there, unless the program is all integers.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

from ..backends import Step
from ..backends.costs import compilation, operations
from ..backends.host.obstacles import obstacle
from .settings import Settings

BACKENDS = ("auto", "numpy", "native")
OPERATIONS_TO_COMPILE = 350_000  # NumPy does about this many in the time that one step takes to compile
STEPS_OF_OVERHEAD = 100  # what any compilation costs, however short
FIRST_SHAPES = 4  # of a segment are compiled at once, on the guess that they will recur
FIRST_SHAPES_RUN = 2  # `auto` stops guessing once this many have run, as the input then keeps changing
MOST_VERDICTS = 100_000


def refusal(reason: object) -> ValueError:
    return ValueError(f"the native back end cannot run here: {reason}; choose the numpy back end")


class Policy:
    """A segment is the operators of one stage. It has a new stage for each set of shapes that it meets."""

    def __init__(self, settings: Settings) -> None:
        if settings.backend not in BACKENDS:
            raise ValueError(f"backend is {settings.backend!r}, but must be one of {', '.join(BACKENDS)}")
        if settings.backend == "native" and (reason := obstacle()):
            raise refusal(reason)
        self._backend, self._hint = settings.backend, settings.expected_runs
        self._steps_left = settings.limits.compiled_steps
        self._verdicts: dict[int, bool] = {}  # they outlive the stages, which may be dropped and made again
        self._seen: Counter[Hashable] = Counter()
        self._ran: Counter[Hashable] = Counter()

    def compiles(self, identity: int, segment: Hashable, steps: Sequence[Step], previous_runs: int) -> bool:
        """For a new stage. `previous_runs` says how often the segment's stage before it has run."""
        if self._backend == "numpy":
            return False
        if identity not in self._verdicts:
            if len(self._verdicts) >= MOST_VERDICTS:
                return False
            self._ran[segment] += previous_runs > 0
            runs = self._expected_runs(segment, previous_runs)
            self._seen[segment] += 1
            repays = runs == math.inf or runs >= self._break_even(steps)
            self._verdicts[identity] = repays and self._grant(steps)
        return self._verdicts[identity] and not obstacle()

    def runs_until_compiled(self, steps: Sequence[Step]) -> float:
        """For a stage on NumPy. It waits until it has cost as much as compiling will."""
        if self._backend == "numpy":
            return math.inf
        exact = all(view.dtype.kind not in "fc" for step in steps for view in step.views())
        return self._break_even(steps) if exact else math.inf

    def promotes(self, steps: Sequence[Step]) -> bool:
        """For a stage that has reached `runs_until_compiled`."""
        from ..backends.compiler.passes.lowering import approximates

        return not obstacle() and not approximates(steps) and self._grant(steps)

    def _expected_runs(self, segment: Hashable, previous_runs: int) -> float:
        is_auto = self._backend == "auto"
        if self._seen[segment] >= FIRST_SHAPES or (is_auto and self._ran[segment] >= FIRST_SHAPES_RUN):
            return max(previous_runs, 1)
        return self._hint if is_auto and self._hint is not None else math.inf

    def _break_even(self, steps: Sequence[Step]) -> float:
        return (compilation(steps) + STEPS_OF_OVERHEAD) * OPERATIONS_TO_COMPILE / max(operations(steps), 1)

    def _grant(self, steps: Sequence[Step]) -> bool:
        if granted := (cost := compilation(steps)) <= self._steps_left:
            self._steps_left -= cost
        return granted
