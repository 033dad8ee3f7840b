"""Running the float model on the samples, for each tensor's extremes and some runs to fit layers on."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....interpreter import Interpreter
from ....ops import Site
from ....schema import Model, SubGraph, escape_controls
from ...graph.entry import entered_at
from ...graph.nodes import StoredNode, is_constant
from ..graphs import Place, Runs, walk
from .extremes import Extremes
from .samples import Split

FITTING_VALUES = 2**25  # how many values of a subgraph the runs kept for fitting may hold at once
FITTING_CALLS = 100_000  # and how many operators they may run
FEWEST_RUNS, MOST_RUNS = 32, 4096
ROW_RUNS, ROW_VALUES = 256, 4096  # how many runs give `rows`, and about how many values each


@dataclass(frozen=True)
class Calibration:
    extremes: dict[Place, Extremes]
    # The values, in some runs of each subgraph, of the tensors from which its others can be computed again.
    sources: dict[Place, Runs]
    rows: dict[Place, Runs]  # some rows of each tensor that an operator like SOFTMAX reads


def is_replayable(model: Model, node: StoredNode) -> bool:
    """Whether the operator can be run by itself, on arrays of numbers."""
    tensors = [node.graph.tensors[index] for index in node.reads + node.writes]
    is_numeric = all(tensor.dtype.kind in "biufc" for tensor in tensors)
    return is_numeric and not node.registration.stateful and bool(_variable_inputs(model, node))


def calibrate(
    model: Model, entry: int, signature: str | None, split: Split, advance: Callable[[], None]
) -> Calibration:
    """Run the `entry` subgraph on the samples. Memory does not grow with their number."""
    observer, entered = _Observer(model, entry), entered_at(model, signature)
    interpreter = Interpreter(model_content=entered, hook=observer, expected_runs=split.calibration_windows)
    for recording in split.recordings(kept_aside=False):
        interpreter.reset_state()
        for inputs in recording.windows:
            for index, values in zip(entered.subgraphs[0].inputs, inputs, strict=True):
                observer.see(Place(entry, index), values.copy(), is_source=True)
            interpreter(*inputs)
            advance()
    for site, node in walk(model, entry):
        if site.subgraph not in observer.reached:
            name = escape_controls(node.graph.name)
            raise ValueError(f"no sample reaches {site}, in '{name}': add some that take that branch")
    sources, rows = (
        {place: x.runs() for place, x in kept.items()} for kept in (observer.reservoirs, observer.rows)
    )
    return Calibration({place: x for place, x in observer.extremes.items() if x.count}, sources, rows)


class _Reservoir:
    """An even sample of a tensor's runs. Those of one subgraph's tensors choose the same runs."""

    def __init__(self) -> None:
        self.kept: list[tuple[int, np.ndarray]] = []
        self.seen = 0
        self.random = random.Random(0)

    def add(self, values: np.ndarray, capacity: int) -> None:
        if self.seen < capacity:
            self.kept.append((self.seen, values))
        elif (slot := self.random.randrange(self.seen + 1)) < capacity:
            self.kept[slot] = self.seen, values
        self.seen += 1

    def runs(self) -> Runs:
        return [values for _, values in sorted(self.kept, key=lambda pair: pair[0])]


class _Observer:
    """The interpreter's hook. It looks at each tensor once in each run of its subgraph."""

    def __init__(self, model: Model, entry: int) -> None:
        self.model, self.entry = model, entry
        self.extremes: defaultdict[Place, Extremes] = defaultdict(Extremes)
        self.reservoirs: defaultdict[Place, _Reservoir] = defaultdict(_Reservoir)
        self.rows: dict[Place, _Reservoir] = {}
        self.random = np.random.default_rng(0)
        self.sizes: dict[Place, int] = {}
        self.capacities: dict[int, int] = {}  # of each subgraph's reservoirs
        self.reached: set[int] = set()
        # For each operator, the inputs that no earlier one has shown, and whether its outputs are sources.
        self.watched: dict[tuple[int, int], tuple[dict[int, Place], list[Place], bool]] = {}
        shown = {Place(entry, index) for index in model.subgraphs[entry].inputs}
        for site, node in walk(model, entry):
            reads = {
                Place(site.subgraph, node.operator.inputs[at]): at for at in _variable_inputs(model, node)
            }
            writes = [Place(site.subgraph, index) for index in node.writes]
            new = {at: place for place, at in reads.items() if place not in shown}
            self.watched[site.subgraph, site.position] = new, writes, not is_replayable(model, node)
            if node.registration.output_range and node.registration.axis:
                self.rows[Place(site.subgraph, node.data)] = _Reservoir()
            shown.update(reads, writes)

    def __call__(self, site: Site, inputs: list[np.ndarray | None], outputs: list[np.ndarray]) -> None:
        subgraph = site.subgraph or self.entry
        self.reached.add(subgraph)
        reads, writes, are_sources = self.watched[subgraph, site.position]
        for position, place in reads.items():
            self.see(place, np.asarray(inputs[position]), is_source=True)
        for place, values in zip(writes, outputs, strict=True):
            self.see(place, values, are_sources)

    def see(self, place: Place, values: np.ndarray, is_source: bool) -> None:
        self.sizes[place] = values.size
        if values.dtype == np.float32:
            self.extremes[place].add(values)
        if place in self.rows and values.ndim and values.size:
            rows = values.reshape(-1, values.shape[-1])
            count = min(max(ROW_VALUES // rows.shape[1], 1), len(rows))
            chosen = self.random.choice(len(rows), count, replace=False)
            self.rows[place].add(rows[chosen], ROW_RUNS)
        if is_source and values.dtype.kind in "biufc":
            reservoir = self.reservoirs[place]
            if reservoir.seen and place.subgraph not in self.capacities:  # a whole run has shown the sizes
                self.capacities[place.subgraph] = self._capacity(place.subgraph)
            reservoir.add(values, self.capacities.get(place.subgraph, FEWEST_RUNS))

    def _capacity(self, subgraph: int) -> int:
        graph = self.model.subgraphs[subgraph]
        sizes = Counter({x.index: size for x, size in self.sizes.items() if x.subgraph == subgraph})
        sources = sum(sizes[place.index] for place in self.reservoirs if place.subgraph == subgraph)
        values, calls = sources + _peak(graph, sizes), len(graph.operators)
        runs = min(FITTING_VALUES // max(values, 1), FITTING_CALLS // max(calls, 1))
        return min(max(runs, FEWEST_RUNS), MOST_RUNS)


def _variable_inputs(model: Model, node: StoredNode) -> list[int]:
    positions = filter(node.has, range(len(node.operator.inputs)))
    return [at for at in positions if not is_constant(model, node.input(at))]


def _peak(graph: SubGraph, sizes: Counter[int]) -> int:
    """The most values that the operators' results hold at once."""
    last_reads = {index: at for at, operator in enumerate(graph.operators) for index in operator.inputs}
    changes = np.zeros(len(graph.operators) + 1, np.int64)
    for at, operator in enumerate(graph.operators):
        for index in operator.outputs:
            changes[at] += sizes[index]
            changes[last_reads.get(index, at) + 1] -= sizes[index]
    return int(changes.cumsum().max())
