"""A model's operators as the file stores them, with their names and tensors looked up."""

import math
from dataclasses import dataclass
from typing import Any

from ...models.dry_run import unknown_operator
from ...ops import REGISTRY, Registration
from ...schema import Model, Operator, SubGraph, Tensor, fused_activation


@dataclass(frozen=True)
class StoredNode:
    """An operator in its graph. Asking for an input or option that it lacks gives an empty answer."""

    name: str
    operator: Operator
    graph: SubGraph

    @property
    def registration(self) -> Registration:
        """What is declared about the operator. One that minirt lacks has the defaults, and is stateful."""
        return REGISTRY.get(self.name) or unknown_operator(self.name)

    @property
    def reads(self) -> list[int]:
        return [index for index in self.operator.inputs if index >= 0]

    @property
    def writes(self) -> list[int]:
        return list(self.operator.outputs)

    @property
    def data(self) -> int:
        """The index of its first input that holds data, not indices or weights; -1 if it has none."""
        indices = (index for at, index in enumerate(self.operator.inputs) if at in self.registration.data)
        return next(indices, -1)

    @property
    def output(self) -> Tensor:
        return self.graph.tensors[self.writes[0]] if self.writes else _ABSENT

    @property
    def activation(self) -> str:
        return fused_activation(self.operator.options)

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def input(self, position: int) -> Tensor:
        return self.graph.tensors[self.operator.inputs[position]] if self.has(position) else _ABSENT

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.options, name, default)


_ABSENT = Tensor()


def nodes(model: Model, graph: SubGraph) -> list[StoredNode]:
    """The graph's operators, in the order in which they run."""
    return [StoredNode(model.operator_name(operator), operator, graph) for operator in graph.operators]


def element_count(tensor: Tensor, start: int = 0, stop: int | None = None) -> int:
    """The product of the tensor's stored dimensions, or of a slice of them."""
    return math.prod(tensor.shape[start:stop])


def byte_size(tensor: Tensor) -> int:
    """The bytes that the tensor takes in an arena, at its stored shape."""
    return element_count(tensor) * (0 if tensor.type == "RESOURCE" else tensor.dtype.itemsize)


def is_constant(model: Model, tensor: Tensor) -> bool:
    """Whether the file holds the tensor's values."""
    return len(model.buffers[tensor.buffer].data) > 0


def weight_sources(model: Model, graph: SubGraph) -> dict[int, int]:
    """Maps each constant, and each tensor that is only a conversion of one, to that constant's index."""
    sources = {index: index for index, tensor in enumerate(graph.tensors) if is_constant(model, tensor)}
    for node in nodes(model, graph):
        if node.registration.role == "conversion" and node.reads and node.reads[0] in sources:
            sources |= dict.fromkeys(node.writes, sources[node.reads[0]])
    return sources
