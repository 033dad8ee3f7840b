"""Edits of a model's main graph. Each takes a model or its path, and returns a new model."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..ops import Registration
from ..schema import (
    BUILTIN_CODES,
    PLAN_METADATA,
    Buffer,
    Model,
    ModelError,
    OperatorCode,
    SignatureDef,
    Source,
    SubGraph,
    Tensor,
    TensorMap,
    called_subgraphs,
    encode_values,
    escape_controls,
    load,
)

TensorKey = str | int
"""A tensor's name or index."""


def as_model(source: Model | Source) -> Model:
    """The model itself, or the one in a file or in bytes."""
    return source if isinstance(source, Model) else load(source)


def editable(model: Model) -> Model:
    """A copy whose lists and operators can be changed. Its tensors are shared, so replace those."""
    graphs = [
        replace(graph, tensors=list(graph.tensors), operators=[replace(op) for op in graph.operators])
        for graph in model.subgraphs
    ]
    buffers, codes = list(model.buffers), list(model.operator_codes)
    return without_plan(replace(model, subgraphs=graphs, buffers=buffers, operator_codes=codes))


def find_tensor(graph: SubGraph, key: TensorKey) -> int:
    """The index of a tensor."""
    found = [index for index, tensor in enumerate(graph.tensors) if key in (index, tensor.name)]
    if len(found) != 1:
        problem = f"{len(found)} tensors are named" if found else "the graph has no tensor"
        raise ModelError(f"{problem} {key!r}; give an index below {len(graph.tensors)}, or a unique name")
    return found[0]


def operator_code(model: Model, operator: Registration, result_type: str) -> int:
    """The index of the code for an operator on this type, which is added to the model if it is new."""
    names = (operator.name, "") if operator.name in BUILTIN_CODES else ("CUSTOM", operator.name)
    wanted = (*names, operator.type_versions.get(result_type, operator.version))
    codes = [(code.builtin_code, code.custom_code, code.version) for code in model.operator_codes]
    if wanted not in codes:
        model.operator_codes.append(OperatorCode(*wanted))
    return [*codes, wanted].index(wanted)


def without_plan(model: Model) -> Model:
    """The model without its stored memory plan, which nearly any edit outdates."""
    return _without_metadata(model, PLAN_METADATA)


def with_shape(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The tensor with another stored shape. Its open dimensions stay open."""
    if shape == tensor.shape:
        return tensor
    signature = tensor.shape_signature
    pairs = zip(signature, shape, strict=True) if len(signature) == len(shape) else ()
    return replace(tensor, shape=shape, shape_signature=tuple(-1 if old == -1 else new for old, new in pairs))


def add_constant(model: Model, graph: SubGraph, like: Tensor, values: np.ndarray) -> int:
    """Add a constant with the name, type and quantization of `like`, in place, and give its index."""
    model.buffers.append(Buffer(encode_values(values, like.type)))
    buffer = len(model.buffers) - 1
    graph.tensors.append(replace(like, shape=values.shape, shape_signature=(), sparsity=None, buffer=buffer))
    return len(graph.tensors) - 1


def expose(model: Model | Source, *tensors: TensorKey) -> Model:
    """Make intermediate tensors outputs too, after the present ones."""
    model = as_model(model)
    graph = model.subgraphs[0]
    added = [index for index in _find_all(graph, tensors) if index not in graph.outputs]
    return _with_main(model, replace(graph, outputs=(*graph.outputs, *added)))


def cut(
    model: Model | Source,
    inputs: TensorKey | Sequence[TensorKey] = (),
    outputs: TensorKey | Sequence[TensorKey] = (),
) -> Model:
    """The part of the model that computes `outputs` from `inputs`. Either defaults to the model's own."""
    model = as_model(model)
    graph = model.subgraphs[0]
    starts = _find_all(graph, inputs)
    ends = _find_all(graph, outputs) or graph.outputs
    kept, needed = _needed_operators(model, set(starts), ends)
    missing = [index for index in graph.inputs if index in needed and index not in starts]
    if starts and missing:
        names = ", ".join(f"'{escape_controls(graph.tensors[index].name)}'" for index in missing)
        raise ModelError(f"the outputs also depend on {names}: add that to the inputs, or cut elsewhere")
    tensors = list(graph.tensors)
    for index in starts:
        tensors[index] = replace(tensors[index], buffer=0, is_variable=False, sparsity=None)
    operators = []
    for operator in (graph.operators[position] for position in kept):
        # An operator that is kept for one of its outputs must not overwrite another that is now an input.
        written = list(operator.outputs)
        for at in (at for at, index in enumerate(written) if index in starts):
            tensors.append(replace(tensors[written[at]], name=f"{tensors[written[at]].name}_unused"))
            written[at] = len(tensors) - 1
        operators.append(replace(operator, outputs=tuple(written)))
    part = replace(graph, tensors=tensors, inputs=starts or tuple(missing), outputs=ends, operators=operators)
    return drop_unused(_with_main(model, part))


def drop_unused(model: Model | Source) -> Model:
    """Remove the tensors, buffers and operator codes that nothing refers to."""
    model = as_model(model)
    numberings = [_numbering(_used_tensors(graph)) for graph in model.subgraphs]
    for signature in model.signature_defs:
        numbering = numberings[signature.subgraph_index]
        for entry in signature.inputs + signature.outputs:
            numbering.setdefault(entry.tensor_index, len(numbering))
    graphs = [_renumbered(*pair) for pair in zip(model.subgraphs, numberings, strict=True)]
    if any(len(new.tensors) < len(old.tensors) for new, old in zip(graphs, model.subgraphs, strict=True)):
        model = without_plan(model)
    constants = [tensor.buffer for graph in graphs for tensor in graph.tensors]
    buffers = _numbering([0, *constants, *(entry.buffer for entry in model.metadata), *model.metadata_buffer])
    codes = _numbering(operator.opcode_index for graph in graphs for operator in graph.operators)
    for graph in graphs:
        graph.tensors = [replace(tensor, buffer=buffers[tensor.buffer]) for tensor in graph.tensors]
        graph.operators = [replace(op, opcode_index=codes[op.opcode_index]) for op in graph.operators]
    return replace(
        model,
        subgraphs=graphs,
        operator_codes=[model.operator_codes[index] for index in codes],
        buffers=[model.buffers[index] for index in buffers],
        metadata=[replace(entry, buffer=buffers[entry.buffer]) for entry in model.metadata],
        metadata_buffer=tuple(buffers[index] for index in model.metadata_buffer),
        signature_defs=[_renumbered_signature(s, numberings[s.subgraph_index]) for s in model.signature_defs],
    )


def _find_all(graph: SubGraph, keys: TensorKey | Sequence[TensorKey]) -> tuple[int, ...]:
    listed = keys if isinstance(keys, Sequence) and not isinstance(keys, str) else [keys]
    return tuple(dict.fromkeys(find_tensor(graph, key) for key in listed))


def without_interface_metadata(model: Model) -> Model:
    """The model without the metadata that describes each input and output, for when those change."""
    return _without_metadata(model, "TFLITE_METADATA")


def _without_metadata(model: Model, name: str) -> Model:
    return replace(model, metadata=[entry for entry in model.metadata if entry.name != name])


def _with_main(model: Model, graph: SubGraph) -> Model:
    """Replace the main graph, and bring what describes its inputs and outputs up to date."""

    def named(entries: list[TensorMap], indices: Sequence[int]) -> list[TensorMap]:
        by_name = {entry.name: entry.tensor_index for entry in entries if entry.tensor_index in indices}
        for index in indices:
            if index not in by_name.values():
                name = graph.tensors[index].name
                by_name[name if name and name not in by_name else f"{name}:{index}"] = index
        return [TensorMap(*pair) for pair in by_name.items()]

    signatures = [
        replace(old, inputs=named(old.inputs, graph.inputs), outputs=named(old.outputs, graph.outputs))
        if old.subgraph_index == 0
        else old
        for old in model.signature_defs
    ]
    if (graph.inputs, graph.outputs) != (model.subgraphs[0].inputs, model.subgraphs[0].outputs):
        model = without_interface_metadata(model)
    return without_plan(replace(model, subgraphs=[graph, *model.subgraphs[1:]], signature_defs=signatures))


def _needed_operators(model: Model, starts: set[int], ends: Sequence[int]) -> tuple[list[int], set[int]]:
    """The positions of the operators that lead from `starts` to `ends`, and the tensors that they read."""
    graph = model.subgraphs[0]
    writers = {index: at for at, operator in enumerate(graph.operators) for index in operator.outputs}
    # Reading a variable or a table depends on whatever writes it, though no tensor links the two.
    updaters: dict[object, list[int]] = {}
    initializers = []

    def resource(index: int) -> object:
        options = graph.operators[writers[index]].options if index in writers else None
        return repr(options) if options and graph.tensors[index].type == "RESOURCE" else index

    for at, operator in enumerate(graph.operators):
        if not operator.inputs and not operator.outputs:  # such as CALL_ONCE
            initializers.append(at)
        for index in (index for index in operator.inputs if index >= 0):
            tensor = graph.tensors[index]
            writes = not operator.outputs or called_subgraphs(operator)
            if tensor.is_variable or (tensor.type == "RESOURCE" and writes):
                updaters.setdefault(resource(index), []).append(at)

    kept: set[int] = set()
    needed: set[int] = set()
    waiting = list(ends)
    while waiting:
        index = waiting.pop()
        if index < 0 or index in needed:
            continue
        needed.add(index)
        if index in starts:
            continue
        positions = [writers[index]] if index in writers else []
        positions += updaters.pop(resource(index), [])
        if graph.tensors[index].type == "RESOURCE":
            positions += initializers
        for at in set(positions) - kept:
            kept.add(at)
            waiting += graph.operators[at].inputs
    if any(called_subgraphs(graph.operators[at]) for at in kept):
        kept.update(initializers)  # a subgraph may open a resource by itself
    return sorted(kept), needed


def _numbering(indices: Iterable[int]) -> dict[int, int]:
    """Consecutive new numbers for the indices that are in use."""
    return {old: new for new, old in enumerate(sorted(set(indices) - {-1}))}


def _quantization_tensors(tensor: Tensor) -> dict[str, int]:
    """Blockwise quantization keeps its scales and zero points in other tensors."""
    details = tensor.quantization.details if tensor.quantization else None
    fields = details.fields if details else {}
    return {name: fields[name] for name in ("scales", "zero_points") if fields.get(name, -1) >= 0}


def _used_tensors(graph: SubGraph) -> set[int]:
    used = {*graph.inputs, *graph.outputs}
    for operator in graph.operators:
        used.update(operator.inputs, operator.outputs, operator.intermediates)
    used.discard(-1)
    return used.union(*(_quantization_tensors(graph.tensors[index]).values() for index in used))


def _renumbered(graph: SubGraph, numbering: dict[int, int]) -> SubGraph:
    def new(indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(numbering.get(index, -1) for index in indices)

    def moved(tensor: Tensor) -> Tensor:
        links = _quantization_tensors(tensor)
        if not (links and tensor.quantization and tensor.quantization.details):
            return tensor
        details = copy.copy(tensor.quantization.details)
        vars(details).update(zip(links, new(links.values()), strict=True))
        return replace(tensor, quantization=replace(tensor.quantization, details=details))

    operators = [
        replace(op, inputs=new(op.inputs), outputs=new(op.outputs), intermediates=new(op.intermediates))
        for op in graph.operators
    ]
    tensors = [moved(graph.tensors[index]) for index in numbering]
    return replace(
        graph, tensors=tensors, inputs=new(graph.inputs), outputs=new(graph.outputs), operators=operators
    )


def _renumbered_signature(signature: SignatureDef, numbering: dict[int, int]) -> SignatureDef:
    inputs, outputs = (
        [TensorMap(entry.name, numbering[entry.tensor_index]) for entry in entries]
        for entries in (signature.inputs, signature.outputs)
    )
    return replace(signature, inputs=inputs, outputs=outputs)
