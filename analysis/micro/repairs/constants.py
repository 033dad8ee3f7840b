"""Working out ahead of time what TFLite Micro takes from the file: shapes and constants."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ....models import Builder, drop_unused
from ....models.edit import editable, with_shape
from ....models.replace import Build, Positions
from ....models.values import TensorRef
from ....schema import Buffer, Model, called_subgraphs, encode_values
from ...graph.nodes import byte_size, is_constant
from ...graph.prepared import PreparedNode
from .faults import Fault, Rebuilt, diagnose, mends, replacing

SMALL_BYTES = 1024  # a constant of this size costs less flash than the kernel that computes it


def close_open_dimensions(model: Model) -> Model:
    """Fix each open dimension at its stored size, since the other repairs hold for that size alone."""
    result, changed = editable(model), False
    for graph, nodes in zip(result.subgraphs, diagnose(model).nodes, strict=True):
        dynamic = {index for node in nodes for index in node.dynamic_writes}
        for index, tensor in enumerate(graph.tensors):
            if -1 in tensor.shape_signature and index not in dynamic:
                graph.tensors[index], changed = replace(tensor, shape_signature=()), True
    return result if changed else model


def store_shapes(model: Model) -> Model:
    """Store the computed shapes. The converter leaves placeholders where a size depends on an open batch."""
    shapes: dict[tuple[int, int], tuple[int, ...]] = {}
    for number, nodes in enumerate(diagnose(model).nodes):
        for node in (node for node in nodes if node.prepared):
            assert node.prepared
            shapes |= {(number, index): shape for index, shape in node.shapes.items()}
            for callee in called_subgraphs(node.operator):
                # The arguments are the last inputs, since IF has its condition in front.
                pairs = zip(model.subgraphs[callee].inputs[::-1], node.prepared.inputs[::-1], strict=False)
                shapes |= {(callee, index): argument.shape for index, argument in pairs}
    if all(model.subgraphs[n].tensors[index].shape == shape for (n, index), shape in shapes.items()):
        return model
    result = editable(model)
    for (number, index), shape in shapes.items():
        tensors = result.subgraphs[number].tensors
        tensors[index] = with_shape(tensors[index], shape)
    return result


@replacing
def fold_constants(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
    """Shape arithmetic, float16 and sparse weights, and whatever else does not depend on the input."""
    graph, diagnosis = model.subgraphs[number], diagnose(model)
    known = {index for index, x in enumerate(graph.tensors) if is_constant(model, x) or 0 in x.shape}
    for position, node in enumerate(diagnosis.nodes[number]):
        if not _is_foldable(node, known):
            continue
        written, read = (sum(byte_size(graph.tensors[i]) for i in side) for side in (node.writes, node.reads))
        if written <= read + SMALL_BYTES or (number, position) in diagnosis.findings:
            known.update(node.writes)
            yield position, partial(_outputs_as_constants, node)


def _is_foldable(node: PreparedNode, known: set[int]) -> bool:
    if not node.prepared or node.registration.stateful or not node.writes:
        return False
    if not all(x.is_constant and not x.dtype.hasobject for x in node.prepared.outputs):
        return False
    # In a called subgraph, Prepare also takes one call's arguments for constants, though calls differ.
    needs_no_values = node.name in ("SHAPE", "RANK") or not any(x.size for x in node.prepared.outputs)
    return needs_no_values or known.issuperset(node.reads)


def _outputs_as_constants(node: PreparedNode, b: Builder, *_: TensorRef) -> list[TensorRef]:
    assert node.prepared
    return [
        b.constant(x.view.array(), x.spec.type, quantization=x.spec.quantization)
        for x in node.prepared.outputs
    ]


def drop_dead_operators(model: Model) -> Model:
    """Drop the operators whose results nothing reads, which other repairs leave behind."""
    result, changed = editable(model), False
    for graph, nodes in zip(result.subgraphs, diagnose(model).nodes, strict=True):
        used = set(graph.outputs)
        for position, node in reversed(list(enumerate(nodes))):
            if node.registration.stateful or used.intersection(node.writes):
                used.update(node.reads)
            else:
                del graph.operators[position]
                changed = True
    return drop_unused(result) if changed else model


def densify(model: Model) -> Model:
    """TFLite Micro would read the stored values of sparse weights as if they were all of them."""
    if not any(tensor.sparsity for graph in model.subgraphs for tensor in graph.tensors):
        return model
    result = editable(model)
    for graph in result.subgraphs:
        for index in (index for index, tensor in enumerate(graph.tensors) if tensor.sparsity):
            dense = TensorRef.declared(result, graph, index).trials[0]
            result.buffers.append(Buffer(encode_values(dense.view.array(), dense.spec.type)))
            graph.tensors[index] = replace(dense.spec, sparsity=None, buffer=len(result.buffers) - 1)
    return drop_unused(result)


@mends("", "indices")
def narrow_indices(fault: Fault) -> Rebuilt:
    """Store indices as int32. Clipping is safe, as a value beyond int32 only ever means "to the end"."""
    inputs, limits = list(fault.inputs), np.iinfo(np.int32)
    for position, tensor in enumerate(fault.prepared.operands):
        if tensor and position not in fault.node.registration.data and tensor.dtype != np.int32:
            if not is_constant(fault.b.model, tensor.spec):
                return None
            indices = tensor.view.array().astype(np.int64)
            inputs[position] = indices.clip(limits.min, limits.max).astype(np.int32)
    narrowed: TensorRef = fault.same_operator(*inputs)
    return narrowed if any(isinstance(each, np.ndarray | np.generic) for each in inputs) else None
