"""Rewrites that keep a float model's answers, and leave it fit to be quantized."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import ops
from ...models.dry_run import DryRun
from ...models.edit import drop_unused, without_plan
from ...ops.core.registry import Substitute
from ...ops.numerics.blockwise import block_scales
from ...ops.numerics.quantization import channel_parameters, dequantize
from ...schema import Model, Operator, SubGraph, Tensor, called_subgraphs
from ..graph.nodes import StoredNode, is_constant, nodes
from ..graph.prepared import PreparedNode, prepare_nodes, with_computed_shapes
from .fusion import fuse
from .graphs import add_tensor, editable, holding, make_operator, reachable, with_options
from .support import describe


class Simplified(NamedTuple):
    model: Model
    assumptions: dict[str, str]  # by the name of a tensor: what is wrong if the samples give it a NaN


def simplify(model: Model, type: str, may_assume: bool = False) -> Simplified:
    """The model with plain float32 weights, and with operators that have a form in this type if possible.

    With `may_assume`, that includes substitutes which are right only for some data.
    """
    model = editable(without_plan(model))
    for graph in model.subgraphs:
        _inline_composites(model, graph)
    model = _without_unused_subgraphs(model)
    for number, prepared in enumerate(prepare_nodes(model)):
        if error := next((node.error for node in prepared if node.error), None):
            raise error
        _fold_constants(model, model.subgraphs[number], prepared)
        _expand_weights(model, number)
    model = with_computed_shapes(model)
    assumptions: dict[str, str] = {}
    for number, graph in enumerate(model.subgraphs):
        fuse(model, graph)
        assumptions |= _substitute(model, number, type, may_assume)
    return Simplified(with_computed_shapes(drop_unused(model)), assumptions)


def _inline_composites(model: Model, graph: SubGraph) -> None:
    """Put each composite operator's decomposition in its place."""
    operators, waiting = [], nodes(model, graph)[::-1]
    while waiting:
        node = waiting.pop()
        if node.registration.role != "composite":
            operators.append(node.operator)
            continue
        called = model.subgraphs[called_subgraphs(node.operator)[0]]
        moved = {-1: -1, **dict(zip(called.inputs, node.operator.inputs, strict=True))}
        written = {index for operator in called.operators for index in operator.outputs}
        results = dict(zip(called.outputs, node.writes, strict=True))
        if len(results) < len(node.writes) or not written.issuperset(results):
            operators.append(node.operator)  # a result that no operator of its own writes cannot be renamed
            continue
        moved |= results
        moved |= {at: add_tensor(graph, x) for at, x in enumerate(called.tensors) if at not in moved}
        for inner in reversed(nodes(model, called)):
            old = inner.operator
            reads, writes, spare = (
                tuple(moved[x] for x in xs) for xs in (old.inputs, old.outputs, old.intermediates)
            )
            operator = replace(old, inputs=reads, outputs=writes, intermediates=spare)
            waiting.append(replace(inner, operator=operator, graph=graph))
    graph.operators = operators


def _without_unused_subgraphs(model: Model) -> Model:
    """Nothing runs such a subgraph, so it could not be calibrated."""
    kept = sorted(reachable(model, [0, *(entry.subgraph_index for entry in model.signature_defs)]))
    graphs = [model.subgraphs[number] for number in kept]
    for graph in graphs:
        for at, operator in enumerate(graph.operators):
            fields = operator.options.fields if operator.options else {}
            callees = {
                name: kept.index(old) for name, old in fields.items() if name.endswith("subgraph_index")
            }
            graph.operators[at] = with_options(operator, **callees)
    signatures = [replace(x, subgraph_index=kept.index(x.subgraph_index)) for x in model.signature_defs]
    return replace(model, subgraphs=graphs, signature_defs=signatures)


def _fold_constants(model: Model, graph: SubGraph, prepared: list[PreparedNode]) -> None:
    """Store what follows from constants, such as unpacked float16 weights."""

    def can_store(x: ops.Tensor) -> bool:
        is_plain = x.is_constant and x.size > 0 and x.dtype.kind in "biuf" and x.index not in graph.outputs
        return is_plain and not (x.spec.is_variable and x.view.array().any())  # a state starts at 0

    graph.operators = []
    for node in prepared:
        outputs = node.prepared.outputs if node.prepared and not node.registration.stateful else []
        is_fixed = all(is_constant(model, graph.tensors[index]) for index in node.reads)
        if not (outputs and is_fixed and all(map(can_store, outputs))):
            graph.operators.append(node.operator)
            continue
        for x in (x for x in outputs if not x.spec.is_variable):
            stored = holding(model, x.spec, x.view.array())
            graph.tensors[x.index] = replace(stored, quantization=x.spec.quantization)


def _expand_weights(model: Model, number: int) -> None:
    """Give float operators float32 weights in place of float16, sparse or dynamic-range ones."""
    graph, stored = model.subgraphs[number], _stored_nodes(model, number)
    for node in (node for node in stored if node.outputs and node.output.dtype == np.float32):
        for weights in (x for x in node.operands if x and x.is_constant):
            values = weights.view.array()
            if (scales := block_scales(node, weights)) is not None:
                values = values * scales.repeat(weights.shape[1] // scales.shape[1], axis=1)
            elif weights.holds_codes:
                is_mislabelled = values.dtype == np.uint8 and not weights.zero_points.any()  # as in old files
                values = dequantize(
                    values.view(np.int8) if is_mislabelled else values, *channel_parameters(weights)
                )
            if values.dtype.kind == "f" and (weights.dtype != np.float32 or weights.spec.sparsity):
                graph.tensors[weights.index] = holding(model, weights.spec, values.astype(np.float32))


def _stored_nodes(model: Model, number: int) -> list[ops.Node]:
    """A subgraph's operators as Prepare is given them, with the shapes in the file."""
    graph = DryRun(model).graphs[number]
    written = (index for operator in graph.spec.operators for index in operator.outputs)
    tensors = {index: graph.declared(index) for index in (*graph.spec.inputs, *written)}
    return [graph.node(position, tensors)[1] for position in range(len(graph.sites))]


def _substitute(model: Model, number: int, type: str, may_assume: bool) -> dict[str, str]:
    """Replace the float operators that declare a substitute, and give the assumptions that this makes."""
    graph, operators = model.subgraphs[number], []
    assumptions: dict[str, str] = {}
    for node, operands in zip(nodes(model, graph), _stored_nodes(model, number), strict=True):
        declared = node.registration.substitute
        substitute = declared(operands, type) if declared and node.output.type == "FLOAT32" else None
        if substitute is None or (substitute.condition and not may_assume):
            operators.append(node.operator)
            continue
        operators += (parts := _write_substitute(model, graph, node, substitute))
        if substitute.condition:
            problem = f"{describe([node])} is quantized only if {substitute.condition}"
            assumptions |= {graph.tensors[part.outputs[0]].name: problem for part in parts}
    graph.operators = operators
    return assumptions


def _write_substitute(
    model: Model, graph: SubGraph, node: StoredNode, substitute: Substitute
) -> list[Operator]:
    """The operators to put in place of this one."""
    operators: list[Operator] = []
    made: dict[int, int] = {}  # by identity, so that an inner result which is used twice is computed once

    def operand(given: ops.Tensor | np.ndarray | Substitute) -> int:
        if isinstance(given, ops.Tensor):
            return given.index
        if id(given) not in made:
            name = f"{node.output.name}/part_{len(graph.tensors)}"
            if isinstance(given, Substitute):
                made[id(given)] = write(given, add_tensor(graph, replace(node.output, name=name)))
            else:
                made[id(given)] = add_tensor(graph, holding(model, Tensor(name=name), given))
        return made[id(given)]

    def write(part: Substitute, output: int) -> int:
        inputs = [operand(given) for given in part.inputs]
        operators.append(make_operator(part.name, model, inputs, output, "FLOAT32", part.options))
        return output

    write(substitute, node.writes[0])
    return operators
