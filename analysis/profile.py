"""Where a model's time goes."""

import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..interpreter import Interpreter, Timing
from ..ops import Site
from ..schema import Model
from .data.c_arrays import ModelSource, open_model
from .data.preparation import Preparation
from .data.samples import Samples
from .data.sources import Sources
from .data.windows import is_warning
from .graph.entry import entered_at, signature_subgraph, with_shapes
from .graph.prepared import prepare_nodes

SECONDS, FEWEST_RUNS, MOST_RUNS = 0.5, 5, 10_000  # how long to go on, unless the caller says
MOST_STEPWISE_RUNS = 100
FusedSites = tuple[Site, ...]


@dataclass(frozen=True)
class Location:
    """One operator of the model."""

    subgraph: int
    index: int
    name: str

    @staticmethod
    def of(site: Site, main: int) -> "Location":
        """`main` is the subgraph that ran as subgraph 0."""
        return Location(site.subgraph or main, site.position, site.name)


@dataclass(frozen=True)
class OperatorRow:
    """An operator, or several that were fused."""

    operators: list[Location]

    @property
    def name(self) -> str:
        counts = Counter(place.name for place in self.operators)
        return " + ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


@dataclass(frozen=True)
class Row(OperatorRow):
    """An operator's time. Multiply-accumulates are not counted inside loops and branches."""

    seconds: float
    share: float
    multiply_accumulates: int
    gmacs_per_second: float | None
    in_python: bool = False  # whether native code returns to Python for it


@dataclass(frozen=True)
class Profile:
    """The times of whole invocations, and rows that add up to their median."""

    backend: str
    threads: int
    runs: int
    median_seconds: float
    p99_seconds: float
    rows: list[Row]
    free: list[Location]  # those that took no time: folded into constants, or only a new view of their input
    notes: list[str]

    def trace(self) -> str:
        """The rows end to end in Chrome's JSON trace format, which Perfetto opens."""

        def event(name: str, start: int, end: int, **details: object) -> dict[str, object]:
            span = {"ts": start / 1000, "dur": (end - start) / 1000}  # in microseconds
            return {"name": name, "ph": "X", "pid": 1, "tid": 1, **span, "args": details}

        ends = np.cumsum([0, *(round(1e9 * row.seconds) for row in self.rows)]).tolist()
        events = [event("invoke", 0, ends[-1], backend=self.backend, threads=self.threads)]
        for row, start, end in zip(self.rows, ends, ends[1:], strict=False):
            places = [vars(place) for place in row.operators]
            events.append(event(row.name, start, end, operators=places, macs=row.multiply_accumulates))
        return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})


def profile_model(
    model: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    runs: int | None = None,
    backend: str = "auto",
    threads: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> Profile:
    """Time `runs` invocations, or else about half a second of them, and then their steps."""
    if runs is not None and runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    model, preparation = open_model(model), preparation or Preparation()
    arrays, notes = timed_inputs(model, inputs, preparation, backend)
    entered = entered_at(model, preparation.signature)
    interpreter = Interpreter(model_content=entered, num_threads=threads, backend=backend)
    interpreter(*arrays)
    once = min(_seconds(interpreter.invoke) for _ in range(2))
    runs = runs or int(np.clip(SECONDS / max(once, 1e-9), FEWEST_RUNS, MOST_RUNS))
    jobs: list[Callable[[], Any]] = [partial(_seconds, interpreter.invoke)] * runs
    jobs += [interpreter.timings] * min(runs, MOST_STEPWISE_RUNS)
    results = []
    for job in jobs:
        results.append(job())
        if progress:
            progress(len(results), len(jobs))
    median, p99 = np.percentile(results[:runs], [50, 99]).tolist()

    place = partial(Location.of, main=signature_subgraph(model, preparation.signature))
    shapes = {details["index"]: details["shape"].tolist() for details in interpreter.get_tensor_details()}
    work = multiply_accumulates(with_shapes(interpreter.model, 0, shapes))
    in_python, rows = set(interpreter.python_operators()), []
    for group, seconds in apportion(results[runs:], median).items():
        products = sum(work.pop(site, 0) for site in group)
        speed = products / seconds / 1e9 if products and seconds else None
        is_python = not in_python.isdisjoint(group)
        rows.append(Row([*map(place, group)], seconds, seconds / median, products, speed, is_python))
    return Profile(interpreter.backend, threads, runs, median, p99, rows, [*map(place, work)], notes)


def apportion(runs: list[list[Timing]], whole: float) -> dict[FusedSites, float]:
    """Share the `whole` model's time among groups of operators, by their steps' times in several runs."""
    groups = group_sites(timing.sites for run in runs for timing in run)
    samples = {group: [0.0] * len(runs) for group in sorted(set(groups.values()))}
    for number, run in enumerate(runs):
        for timing in run:
            samples[groups[timing.sites[0]]][number] += timing.seconds
    steps = Counter(groups[timing.sites[0]] for timing in runs[-1] if timing.seconds)
    medians = {group: statistics.median(seconds) for group, seconds in samples.items()}
    # Timing a step costs a call from Python, which a real run does not pay, and which dwarfs a tiny step.
    excess = max(sum(medians.values()) - whole, 0) / max(steps.total(), 1)
    overhead = min([excess, *(0.95 * medians[group] / count for group, count in steps.items())])
    net = {group: seconds - overhead * steps[group] for group, seconds in medians.items() if seconds}
    scale = whole / (sum(net.values()) or 1)
    return {group: seconds * scale for group, seconds in net.items()}


def group_sites(steps: Iterable[FusedSites]) -> dict[Site, FusedSites]:
    """The group of each operator that leads a step: itself, and those fused into it that lead none.

    A layer's last step often lays out the next layer's input, so merging all that share a step would
    leave a whole network in one row.
    """
    distinct = dict.fromkeys(steps)
    leaders = {site: sites[0] for sites in distinct for site in sites}
    leaders |= {sites[0]: sites[0] for sites in distinct}
    members = defaultdict(list)
    for site, leader in sorted(leaders.items()):
        members[leader].append(site)
    return {leader: tuple(sites) for leader, sites in members.items()}


def multiply_accumulates(model: Model) -> dict[Site, int]:
    """Of each operator in the main subgraph."""
    nodes = prepare_nodes(model)[0]
    return {Site(0, index, node.name): node.multiply_accumulates for index, node in enumerate(nodes)}


def timed_inputs(
    model: Model, inputs: Sources, preparation: Preparation, backend: str
) -> tuple[list[np.ndarray], list[str]]:
    """The first invocation's inputs, and their notes without the warnings, since clipping costs no time."""
    samples = Samples(model, inputs, preparation, backend, batches=True)
    sample = next(iter(samples))
    notes = [line for line in samples.notes + sample.notes if not is_warning(line)]
    if len(samples) > 1 or sample.count > 1:
        notes.append("only the first invocation's inputs are timed")
    return sample.first, notes


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start
