"""Walking all the subgraphs of a model, editing them, and running one operator by itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...models.edit import drop_unused, operator_code
from ...ops import REGISTRY, Site
from ...schema import Buffer, Model, Operator, Options, SubGraph, Tensor, called_subgraphs, type_name
from ..graph.caller import ModelCaller
from ..graph.nodes import StoredNode, is_constant, nodes

Runs = list[np.ndarray]
"""A tensor's values in each of several runs of its subgraph."""


@dataclass(frozen=True, order=True)
class Place:
    """Where a tensor is in its model."""

    subgraph: int
    index: int

    def tensor(self, model: Model) -> Tensor:
        return model.subgraphs[self.subgraph].tensors[self.index]


def reachable(model: Model, entries: Sequence[int]) -> list[int]:
    """These subgraphs, and all those that they call."""
    found = list(dict.fromkeys(entries))
    for number in found:
        for operator in model.subgraphs[number].operators:
            found += [callee for callee in called_subgraphs(operator) if callee not in found]
    return found


def walk(model: Model, entry: int) -> Iterator[tuple[Site, StoredNode]]:
    """Every operator that a run of this subgraph may reach."""
    for number in reachable(model, [entry]):
        for position, node in enumerate(nodes(model, model.subgraphs[number])):
            yield Site(number, position, node.name), node


def floats(graph: SubGraph, indices: Sequence[int]) -> list[int]:
    """Those of the tensors that are float32."""
    return [index for index in indices if graph.tensors[index].type == "FLOAT32"]


def activations(model: Model, graph: SubGraph, indices: Sequence[int]) -> list[int]:
    """Those of the tensors that are float32 and not constants, each once."""
    return [x for x in dict.fromkeys(floats(graph, indices)) if not is_constant(model, graph.tensors[x])]


def editable(model: Model) -> Model:
    """A copy whose lists can be changed. The tensors, operators and weights in them are still shared."""
    graphs = [replace(x, tensors=list(x.tensors), operators=list(x.operators)) for x in model.subgraphs]
    return replace(
        model, subgraphs=graphs, buffers=list(model.buffers), operator_codes=list(model.operator_codes)
    )


def add_tensor(graph: SubGraph, tensor: Tensor) -> int:
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def holding(model: Model, tensor: Tensor, values: np.ndarray) -> Tensor:
    """The tensor as a constant with these values, for which the model gets a buffer."""
    model.buffers.append(Buffer(values.tobytes()))
    return Tensor(values.shape, type_name(values.dtype), len(model.buffers) - 1, tensor.name, has_rank=True)


def make_operator(
    name: str, model: Model, inputs: Sequence[int], output: int, type: str, options: Mapping[str, object] = {}
) -> Operator:
    """An operator in the version for data of this type."""
    table = REGISTRY[name].options
    code = operator_code(model, REGISTRY[name], type)
    return Operator(code, tuple(inputs), (output,), Options(table, **options) if table else None)


def with_options(operator: Operator, **changes: object) -> Operator:
    """The operator with these options changed, as far as it has them."""
    if operator.options is None:
        return operator
    fields = {name: changes.get(name, value) for name, value in operator.options.fields.items()}
    return replace(operator, options=Options(operator.options.table, **fields))


def run_operator(model: Model, graph: SubGraph, operator: Operator, values: Mapping[int, Runs]) -> list[Runs]:
    """Each output of one operator, given the `values` of those inputs that are not constants."""
    inputs = tuple(index for index in dict.fromkeys(operator.inputs) if index in values)
    tensors = list(graph.tensors)
    for index in inputs:
        shape = values[index][0].shape
        tensors[index] = replace(tensors[index], shape=shape, shape_signature=(-1,) * len(shape), buffer=0)
    alone = SubGraph(tensors, inputs, operator.outputs, [operator])
    small = drop_unused(Model(model.version, model.operator_codes, [alone], buffers=model.buffers))
    runs = list(zip(*(values[index] for index in inputs), strict=True))
    caller = ModelCaller(small, runs=len(runs))
    return [list(column) for column in zip(*map(caller, runs), strict=True)]
