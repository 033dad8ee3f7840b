"""A model seen as layers: the tensors that it computes from its inputs, and how they are linked."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...schema import Model, SubGraph
from ..data.ports import find_ports
from ..graph.caller import ModelCaller
from ..graph.entry import entered_at, with_main
from ..graph.nodes import StoredNode, is_constant, nodes, weight_sources
from .record import Record

Values = dict[int, np.ndarray]  # by tensor


@dataclass(frozen=True)
class Layer:
    """One result of an operator, or an input of the model, which has no `index`."""

    index: int | None
    operator: str
    tensor: int
    name: str

    def __str__(self) -> str:
        return "the input" if self.index is None else f"operator {self.index} ({self.operator})"


class Layers:
    """The layers behind one signature. What happens inside a loop or a branch is part of that operator."""

    def __init__(self, model: Model, signature: str | None) -> None:
        self.original, self.inputs = model, find_ports(model, signature)[0]
        self.model = entered_at(model, signature)
        self.graph = graph = self.model.subgraphs[0]
        self.weights = weight_sources(self.model, graph)
        self.writer: dict[int, StoredNode] = {}
        self.readers: defaultdict[int, list[int]] = defaultdict(list)  # the results computed from a tensor
        self.layers = {
            index: Layer(None, "input", index, graph.tensors[index].name) for index in graph.inputs
        }
        fixed = {index for index, x in enumerate(graph.tensors) if is_constant(model, x)} - {*graph.inputs}
        for position, node in enumerate(nodes(model, graph)):
            if node.reads and fixed.issuperset(node.reads) and not set(node.writes) & set(graph.outputs):
                fixed.update(node.writes)
                continue
            for index in node.writes:
                self.writer[index] = node
                self.layers[index] = Layer(position, node.name, index, graph.tensors[index].name)
                for read in dict.fromkeys(node.reads):
                    self.readers[read].append(index)
        self.numeric = [index for index in self.layers if graph.tensors[index].dtype.kind in "biufc"]
        self.shapes = {index: graph.tensors[index].shape for index in self.layers}
        self.record = Record(self.model)
        self.ports = self.record.ports

    def measure(self, values: Values) -> None:
        """Take the shapes from a run, since those in the file may be placeholders."""
        self.shapes |= {index: array.shape for index, array in values.items()}


class Probe:
    """Runs a graph, and gives its inputs along with the chosen tensors."""

    def __init__(
        self, model: Model, graph: SubGraph, tensors: Iterable[int], backend: str, runs: int
    ) -> None:
        self.inputs, self.outputs = graph.inputs, [index for index in tensors if index not in graph.inputs]
        self.model = with_main(model, graph, self.outputs)
        self.caller = ModelCaller(self.model, backend=backend, runs=runs)

    def __call__(self, arrays: Sequence[np.ndarray]) -> Values:
        values = zip([*self.inputs, *self.outputs], [*arrays, *self.caller(arrays)], strict=True)
        return {index: np.asarray(array) for index, array in values}


def difference(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """Absolute differences, flat: 0 where both hold the same NaN or infinity, infinite where one does."""
    expected, actual = expected.ravel(), actual.ravel()
    with np.errstate(all="ignore"):
        gaps = abs(np.subtract(expected, actual, dtype=np.result_type(expected, actual, float)))
    gaps[np.isnan(gaps)] = np.inf
    gaps[(expected == actual) | (np.isnan(expected) & np.isnan(actual))] = 0
    return np.asarray(gaps)
