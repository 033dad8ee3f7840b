"""A model's operators with their names and tensors looked up, for analyses that do not run it."""

import math
from dataclasses import dataclass
from typing import Any

from ...schema import Model, Operator, SubGraph, Tensor

# The inputs whose values decide the shape of an operator's result.
SHAPE_INPUTS = {
    name: positions
    for positions, names in {
        (0,): "FILL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM SPLIT TRANSPOSE_CONV UNIQUE WHERE",
        (1,): """ARG_MAX ARG_MIN BROADCAST_TO EXPAND_DIMS MEAN MIRROR_PAD ONE_HOT PAD PADV2 REDUCE_ALL
            REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
            RFFT2D SEGMENT_SUM SPARSE_TO_DENSE SUM TILE TOPK_V2 TRANSPOSE""",
        (2,): "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SLICE",
        (1, 2): "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND SPLIT_V",
        (0, 1, 2): "RANGE",
        (1, 2, 3): "STRIDED_SLICE",
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Node:
    """An operator in its graph. Asking for an input or option that it lacks gives an empty answer."""

    name: str
    operator: Operator
    graph: SubGraph

    @property
    def reads(self) -> list[int]:
        return [index for index in self.operator.inputs if index >= 0]

    @property
    def writes(self) -> list[int]:
        return list(self.operator.outputs)

    @property
    def output(self) -> Tensor:
        return self.graph.tensors[self.writes[0]] if self.writes else _ABSENT

    def has(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] >= 0

    def input(self, position: int) -> Tensor:
        return self.graph.tensors[self.operator.inputs[position]] if self.has(position) else _ABSENT

    def option(self, name: str, default: Any = 0) -> Any:
        return getattr(self.operator.options, name, default)


_ABSENT = Tensor()


def nodes(model: Model, graph: SubGraph) -> list[Node]:
    """The graph's operators, in the order in which they run."""
    return [Node(model.operator_name(operator), operator, graph) for operator in graph.operators]


def elements(tensor: Tensor, start: int = 0, stop: int | None = None) -> int:
    """The product of the tensor's stored dimensions, or of a slice of them."""
    return math.prod(tensor.shape[start:stop])


def byte_size(tensor: Tensor) -> int:
    """The bytes that the tensor takes in an arena, at its stored shape."""
    return elements(tensor) * (0 if tensor.type == "RESOURCE" else tensor.dtype.itemsize)


def is_constant(model: Model, tensor: Tensor) -> bool:
    """Whether the file holds the tensor's values."""
    return len(model.buffers[tensor.buffer].data) > 0


def value_shaped(model: Model, graph: SubGraph) -> dict[int, int]:
    """The tensors whose shape follows from values known only at run time, each with the operator to blame."""
    known = {index for index, tensor in enumerate(graph.tensors) if is_constant(model, tensor)}
    known |= {index for index, tensor in enumerate(graph.tensors) if tensor.shape == (0,)} - {*graph.inputs}
    causes: dict[int, int] = {}
    for position, node in enumerate(nodes(model, graph)):
        deciding = [node.operator.inputs[each] for each in SHAPE_INPUTS.get(node.name, ()) if node.has(each)]
        if node.name == "SLICE" and _runs_to_the_end(model, node):
            deciding = node.reads[1:]
        marked = [index for index in node.writes if -1 in graph.tensors[index].shape_signature]
        inherited = [index for index in node.reads if index in causes]
        # The converter writes a whole signature when it has proved the shape, as for a slice from i to i + 1.
        if not known.issuperset(deciding):
            causes |= dict.fromkeys(marked if _has_signatures(node) else node.writes, position)
        elif inherited:
            is_marked = -1 in graph.tensors[inherited[0]].shape_signature
            causes |= dict.fromkeys(marked if is_marked else node.writes, causes[inherited[0]])
        elif node.name in ("SHAPE", "RANK") or (node.reads and known.issuperset(node.reads)):
            known.update(node.writes)
    return causes


def _runs_to_the_end(model: Model, node: Node) -> bool:
    size = model.constant(node.input(2))
    return size is not None and -1 in size and -1 in node.output.shape_signature


def _has_signatures(node: Node) -> bool:
    return bool(node.output.shape_signature) or elements(node.output) > 1


def weight_sources(model: Model, graph: SubGraph) -> dict[int, int]:
    """Each constant's index by its own, and by those of the tensors that it is only unpacked into."""
    sources = {index: index for index, tensor in enumerate(graph.tensors) if is_constant(model, tensor)}
    for node in nodes(model, graph):
        if node.name in ("DEQUANTIZE", "DENSIFY") and node.reads and node.reads[0] in sources:
            sources |= dict.fromkeys(node.writes, sources[node.reads[0]])
    return sources
