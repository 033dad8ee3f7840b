"""Moving operators into those before them. Each one that goes saves a rounding, and lets gains through."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ...schema import ENUMS, Model, Operator, SubGraph, Tensor
from ..graph.nodes import StoredNode, is_constant, nodes
from .graphs import activations, add_tensor, holding, run_operator, with_options
from .layers import is_layer, weights_of
from .support import obstacle

FAR = 2.0**20  # a gain is measured over so long a stretch that an offset cannot blur it


def fuse(model: Model, graph: SubGraph) -> None:
    """Fuse each RELU, and each scaling or shift of a layer's channels, such as a batch normalization's."""
    reads = Counter([*graph.outputs, *(index for operator in graph.operators for index in operator.inputs)])
    kept: list[StoredNode] = []
    # For a tensor with no activation yet: where its operator is in `kept`, then any reshapes that follow it.
    chains: dict[int, list[int]] = {}
    for node in nodes(model, graph):
        facts, sources = node.registration, activations(model, graph, node.reads)
        chain = chains.get(sources[0]) if len(sources) == 1 and reads[sources[0]] == 1 else None
        if chain and (fused := _fused(model, kept[chain[0]], node, sources[0], reads)):
            kept[chain[0]] = replace(kept[chain[0]], operator=fused)
            for index in (kept[at].writes[0] for at in chain):  # these no longer hold what their names say
                graph.tensors[index] = replace(graph.tensors[index], name=f"{node.output.name}/part_{index}")
            last = kept[chain[-1]]
            kept[chain[-1]] = replace(last, operator=replace(last.operator, outputs=node.operator.outputs))
            if fused.options and fused.options.fused_activation_function == "NONE":
                chains[node.writes[0]] = chain
            continue
        has_own_scale = facts.scales != "kept" and not facts.output_range and not facts.stateful
        if chain and facts.role == "reshape" and node.output.shape[-1:] == node.input(0).shape[-1:]:
            chains[node.writes[0]] = [*chain, len(kept)]
        elif has_own_scale and node.option("fused_activation_function") == "NONE":
            chains[node.writes[0]] = [len(kept)]
        kept.append(node)
    graph.operators = [node.operator for node in kept]


def _fused(
    model: Model, first: StoredNode, second: StoredNode, link: int, reads: Counter[int]
) -> Operator | None:
    """The first operator doing the work of both, if it can. The second reads its result as tensor `link`."""
    if second.registration.role == "activation" and second.name in ENUMS["ActivationFunctionType"]:
        return with_options(first.operator, fused_activation_function=second.name)
    if not is_layer(first) or obstacle(model, first) or not (affine := _channel_affine(model, second, link)):
        return None
    facts, inputs, (gain, offset) = weights_of(first), dict(enumerate(first.operator.inputs)), affine
    weights, bias = (model.constant(first.input(at)) for at in (facts.input, facts.bias))
    changed = {facts.bias: offset if bias is None else bias.ravel() * gain + offset}
    if not np.allclose(gain, 1, 1e-6, 0):
        if reads[inputs[facts.input]] > 1:
            return None
        by_channel = np.moveaxis(np.asarray(weights), facts.layout[0], -1)
        changed[facts.input] = np.moveaxis(by_channel * gain, -1, facts.layout[0])
    for at, values in changed.items():
        name = first.input(at).name or f"{first.output.name}/bias"
        inputs[at] = add_tensor(first.graph, holding(model, Tensor(name=name), values))
    operator = replace(first.operator, inputs=tuple(inputs.values()))
    return with_options(operator, fused_activation_function=second.option("fused_activation_function"))


def _channel_affine(model: Model, node: StoredNode, source: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Each channel's gain and offset, if the operator is arithmetic with a constant that does no more."""
    shape, constants = node.output.shape, [x for x in map(node.input, (0, 1)) if is_constant(model, x)]
    is_arithmetic = node.option("fused_activation_function") and not is_layer(node)
    if not (is_arithmetic and len(node.reads) == 2 and len(constants) == 1):
        return None
    if not shape or shape != node.graph.tensors[source].shape or set(constants[0].shape[:-1]) - {1}:
        return None
    plain = with_options(node.operator, fused_activation_function="NONE")
    probes = [np.full(shape[-1], value, np.float32) for value in (0, FAR, -FAR)]
    offset, above, below = (x.ravel() for x in run_operator(model, node.graph, plain, {source: probes})[0])
    is_affine = (np.abs(offset) < FAR).all() and np.isfinite(above - below).all()  # not a mask or a divisor
    return ((above - below) / (2 * FAR), offset) if is_affine else None
