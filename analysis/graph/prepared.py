"""What Prepare and the recorded steps say of each operator: its shapes, its work and its errors."""

import graphlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ... import ops
from ...backends import Shape, Step, View
from ...backends.costs import with_runs
from ...backends.steps import Contract
from ...models.dry_run import DryRun, is_elementwise, record
from ...models.edit import with_shape
from ...schema import Model, ModelError, called_subgraphs, validate
from .nodes import StoredNode, nodes


@dataclass(frozen=True)
class PreparedNode(StoredNode):
    """An operator after Prepare. Its `graph`, `input` and `output` are still the file's own."""

    prepared: ops.Node | None = None  # as Prepare left it, if that succeeded on shapes that are known
    error: ModelError | None = None  # why minirt refuses the operator
    is_dynamic: bool = False  # Prepare needs values that only a run can tell
    dynamic_writes: tuple[int, ...] = ()  # its outputs of unknown size, also if an input is the cause
    multiply_accumulates: int = 0
    is_elementwise: bool = False

    @property
    def shapes(self) -> dict[int, Shape]:
        """Its outputs' shapes by tensor index: the computed ones, or else those in the file."""
        if self.prepared:
            return {tensor.index: tensor.shape for tensor in self.prepared.outputs}
        return {index: self.graph.tensors[index].shape for index in self.writes}


def prepare_nodes(model: Model) -> list[list[PreparedNode]]:
    """Each subgraph's operators, prepared for the inputs' stored shapes. Errors are kept, not raised."""
    try:
        validate(model)
    except ModelError as error:
        graphs = (nodes(model, graph) for graph in model.subgraphs)
        return [[PreparedNode(**vars(node), error=error) for node in graph] for graph in graphs]
    callees = {
        number: [callee for operator in graph.operators for callee in called_subgraphs(operator)]
        for number, graph in enumerate(model.subgraphs)
    }
    callers_first = reversed(list(graphlib.TopologicalSorter(callees).static_order()))
    # Older files do not tell a scalar from a tensor of unknown rank. Both count as scalars here.
    ranked = [
        replace(graph, tensors=[x if x.shape else replace(x, has_rank=True) for x in graph.tensors])
        for graph in model.subgraphs
    ]
    context = DryRun(replace(model, subgraphs=ranked))
    prepared = {number: list(_prepare_subgraph(context, number)) for number in callers_first}
    return [prepared[number] for number in callees]


def with_computed_shapes(model: Model, prepared: list[list[PreparedNode]] | None = None) -> Model:
    """The model with the shapes that Prepare computes in place of the stored ones, which may be stale."""
    graphs = []
    for graph, graph_nodes in zip(model.subgraphs, prepared or prepare_nodes(model), strict=True):
        shapes = {index: shape for node in graph_nodes for index, shape in node.shapes.items()}
        tensors = [with_shape(x, shapes.get(index, x.shape)) for index, x in enumerate(graph.tensors)]
        graphs.append(replace(graph, tensors=tensors))
    return replace(model, subgraphs=graphs)


def total_multiply_accumulates(model: Model, prepared: list[list[PreparedNode]] | None = None) -> int:
    """The sum over all operators. A loop's body counts once."""
    return sum(node.multiply_accumulates for graph in prepared or prepare_nodes(model) for node in graph)


def _prepare_subgraph(context: DryRun, number: int) -> Iterator[PreparedNode]:
    """Prepare each operator in turn, using the stored shapes wherever Prepare gives none."""
    graph, calls = context.graphs[number], context.calls[number]
    tensors = {index: graph.declared(index) for index in graph.spec.inputs}
    dynamic: set[int] = set()
    for index, arguments in zip(graph.spec.inputs, zip(*calls, strict=True), strict=False):
        tensors[index] = graph.declared(index, arguments[0].view)
        if any(argument.shape != arguments[0].shape for argument in arguments):
            dynamic.add(index)

    for position, node in enumerate(nodes(context.model, graph.spec)):
        placeholders = dynamic.intersection(node.reads)
        result = PreparedNode(**vars(node), dynamic_writes=_still_dynamic(node, placeholders))
        try:
            registration, prepared = graph.node(position, tensors)
            steps = record(registration, prepared)
        except ops.Dynamic:
            work = _multiply_accumulates(_steps_at_stored_size(registration, prepared))
            result = replace(
                result, is_dynamic=True, dynamic_writes=node.operator.outputs, multiply_accumulates=work
            )
        except ModelError as error:
            if isinstance(error, ops.UnsupportedError) or not placeholders:
                result = replace(result, error=error)
        else:
            result = replace(
                result,
                prepared=None if placeholders else prepared,
                multiply_accumulates=_multiply_accumulates(steps),
                is_elementwise=not registration.stateful and is_elementwise(prepared, steps),
            )
        outputs = result.prepared.outputs if result.prepared else map(graph.declared, node.writes)
        tensors |= {tensor.index: tensor for tensor in outputs}
        dynamic.update(result.dynamic_writes)
        yield result


def _steps_at_stored_size(registration: ops.Registration, node: ops.Node) -> list[Step]:
    """A dynamic operator's steps if its sizes turn out to be those that the file stores for its output."""
    position = registration.size_input
    if position is not None and (sizes := node.optional(position)):
        node.operands[position] = sizes.with_view(View.of(node.output.spec.shape, np.int64))
        with suppress(ops.Dynamic, ModelError):
            return record(registration, node)
    return []


def _still_dynamic(node: StoredNode, dynamic_reads: set[int]) -> tuple[int, ...]:
    """The outputs that follow dynamic inputs. A file that marks those inputs as open marks these too."""
    if not dynamic_reads:
        return ()
    tensors = node.graph.tensors
    is_marked = all(-1 in tensors[index].shape_signature for index in dynamic_reads)
    return tuple(index for index in node.writes if -1 in tensors[index].shape_signature or not is_marked)


def _multiply_accumulates(steps: Sequence[Step]) -> int:
    """The products that the contractions sum, in every time step of a recurrent layer."""
    return sum(runs * step.inputs[0].size for step, runs in with_runs(steps) if isinstance(step, Contract))
