"""A model rewired so that any signature, with any inputs and outputs, is its main subgraph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...models.edit import without_plan
from ...schema import Model, SubGraph
from ..data.ports import find_ports


def with_main(model: Model, graph: SubGraph, outputs: Iterable[int]) -> Model:
    """The model with this graph in place of subgraph 0, which no operator calls."""
    main = replace(graph, outputs=tuple(outputs))
    return replace(without_plan(model), subgraphs=[main, *model.subgraphs[1:]], signature_defs=[])


def signature_subgraph(model: Model, signature: str | None) -> int:
    """The subgraph that a signature enters."""
    keys = {entry.signature_key: entry.subgraph_index for entry in model.signature_defs}
    return 0 if signature is None else keys[signature]


def entered_at(model: Model, signature: str | None) -> Model:
    """The model whose main subgraph takes and gives what the signature does, in the same order."""
    inputs, outputs = ([port.index for port in side] for side in find_ports(model, signature))
    graph = model.subgraphs[signature_subgraph(model, signature)]
    return with_main(model, replace(graph, inputs=tuple(inputs)), outputs)


def with_shapes(model: Model, subgraph: int, shapes: Mapping[int, Sequence[int]]) -> Model:
    """The model with these shapes, none of them open, for a subgraph's tensors, which are given by index."""
    graphs = list(model.subgraphs)
    tensors = [
        replace(x, shape=tuple(shapes[n]), shape_signature=()) if n in shapes else x
        for n, x in enumerate(graphs[subgraph].tensors)
    ]
    graphs[subgraph] = replace(graphs[subgraph], tensors=tensors)
    return replace(model, subgraphs=graphs)


def with_stored_batch(model: Model, signature: str | None) -> Model:
    """The model whose inputs have no open batch size, so that data is read as firmware is given it."""
    ports, subgraph = find_ports(model, signature)[0], signature_subgraph(model, signature)
    graph = replace(model.subgraphs[subgraph], tensors=list(model.subgraphs[subgraph].tensors))
    for port in (port for port in ports if len(port.shape) > 1):
        graph.tensors[port.index] = replace(port.tensor, shape_signature=port.shape[:1] + port.open_shape[1:])
    return replace(model, subgraphs=[*model.subgraphs[:subgraph], graph, *model.subgraphs[subgraph + 1 :]])
