"""Checks that every index in a model is in range, so that other code need not."""

from collections.abc import Iterable, Sized

from .errors import ModelError, escape_controls
from .tables import Model, SubGraph


def check_indices(model: Model) -> None:
    """Refuse a model that refers to a tensor, buffer, operator code or signature's subgraph that it lacks."""
    if not model.subgraphs:
        raise ModelError("the model has no subgraphs")
    for number, subgraph in enumerate(model.subgraphs):
        _check_subgraph(model, subgraph, f" of subgraph {number}" if number else "")
    _check("the metadata", "buffer", [entry.buffer for entry in model.metadata], model.buffers)
    _check("the metadata", "buffer", model.metadata_buffer, model.buffers)
    for signature in model.signature_defs:
        owner = f"signature '{escape_controls(signature.signature_key)}'"
        _check(owner, "subgraph", [signature.subgraph_index], model.subgraphs)
        named = [entry.tensor_index for entry in signature.inputs + signature.outputs]
        _check(owner, "tensor", named, model.subgraphs[signature.subgraph_index].tensors)


def _check_subgraph(model: Model, subgraph: SubGraph, where: str) -> None:
    tensors = subgraph.tensors
    _check(f"an input{where}", "tensor", subgraph.inputs, tensors)
    _check(f"an output{where}", "tensor", subgraph.outputs, tensors)
    for index, tensor in enumerate(tensors):
        _check(
            f"tensor {index} '{escape_controls(tensor.name)}'{where}",
            "buffer",
            [tensor.buffer],
            model.buffers,
        )
    for index, operator in enumerate(subgraph.operators):
        _check(f"operator {index}{where}", "operator code", [operator.opcode_index], model.operator_codes)
        owner = f"operator {index} ({escape_controls(model.operator_name(operator)[:80])}){where}"
        present = [tensor for tensor in (*operator.inputs, *operator.intermediates) if tensor != -1]
        _check(owner, "tensor", (*present, *operator.outputs), tensors)


def _check(owner: str, noun: str, indices: Iterable[int], items: Sized) -> None:
    for index in indices:
        if not 0 <= index < len(items):
            raise ModelError(f"{owner} refers to {noun} {index}, but there are only {len(items)}")
