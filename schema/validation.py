"""Contradictions that can be found without knowing what any operator computes."""

import graphlib
import math

import numpy as np

from .enums import BUILTIN_CODES, ENUMS, PACKED_BITS
from .errors import ModelError, escape_controls
from .fields import OPTIONS_TABLES
from .indices import check_indices
from .memory_plan import check_stored_plan
from .tables import Model, Operator, Quantization, SubGraph, Tensor
from .values import check_shape, check_size, decode_values


def validate(model: Model) -> None:
    """Raise a `ModelError` if the model contradicts itself. Each operator's own rules are left to Prepare."""
    check_indices(model)
    calls: dict[int, set[int]] = {}
    checked_strings: set[tuple[int, int]] = set()
    for number, subgraph in enumerate(model.subgraphs):
        where = f" of subgraph {number}" if number else ""
        for index, tensor in enumerate(subgraph.tensors):
            try:
                _check_tensor(model, tensor, checked_strings)
            except ModelError as error:
                raise ModelError(f"{_describe(subgraph, index)}{where} {error}") from None
        _check_operators(model, subgraph, where)
        calls[number] = {callee for operator in subgraph.operators for callee in called_subgraphs(operator)}
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError as error:
        raise ModelError(f"subgraph {error.args[1][0]} calls itself, directly or through others") from None
    check_stored_plan(model)


def called_subgraphs(operator: Operator) -> list[int]:
    """The subgraphs that an operator's options name."""
    called: list[int] = []
    for name, value in operator.options.fields.items() if operator.options else ():
        if "subgraph" in name or name == "called_computations":
            called += value if isinstance(value, tuple) else [value]
    return called


def _describe(subgraph: SubGraph, index: int) -> str:
    return f"tensor {index} '{escape_controls(subgraph.tensors[index].name)}'"


def _check_tensor(model: Model, tensor: Tensor, checked_strings: set[tuple[int, int]]) -> None:
    if tensor.type not in ENUMS["TensorType"]:
        raise ModelError(f"has the unknown type {tensor.type}")
    if tensor.external_buffer:
        raise ModelError("keeps its data in another file; convert the model with its weights inside")
    check_shape(tensor.shape)
    check_shape(tuple(1 if size == -1 else size for size in tensor.shape_signature))
    data = model.buffers[tensor.buffer].data
    if len(data) and not tensor.sparsity:
        if not tensor.dtype.hasobject:
            check_size(len(data), tensor.type, tensor.shape)
        elif (key := (id(data), math.prod(tensor.shape))) not in checked_strings:
            checked_strings.add(key)
            decode_values(data, tensor.type, tensor.shape)
    for dimension in tensor.sparsity.dim_metadata if tensor.sparsity else ():
        vectors = filter(None, (dimension.array_segments, dimension.array_indices))
        known = all(vector.table in OPTIONS_TABLES for vector in vectors)
        if not known or dimension.format not in ENUMS["DimensionType"]:
            raise ModelError("is sparse in an unknown format")
    if tensor.quantization:
        _check_quantization(tensor, tensor.quantization)


def _check_quantization(tensor: Tensor, quantization: Quantization) -> None:
    scale, zero_point, axis = quantization.scale, quantization.zero_point, quantization.quantized_dimension
    if quantization.details and quantization.details.table not in OPTIONS_TABLES:
        raise ModelError(f"has the unknown kind of quantization {quantization.details.table}")
    if not len(scale) or tensor.dtype.kind not in "iu":
        return
    if len(zero_point) != len(scale):
        raise ModelError(f"has {len(scale)} scales but {len(zero_point)} zero points")
    if len(scale) > 1:
        if len(tensor.shape) == 1:
            axis = 0  # early converters gave a bias the axis of its weights
        if not 0 <= axis < len(tensor.shape) or tensor.shape[axis] != len(scale):
            raise ModelError(f"has {len(scale)} scales for axis {axis} of its shape {list(tensor.shape)}")
    if not all(0 < extreme < np.inf for extreme in _extremes(scale)):
        wrong = scale[~(np.isfinite(scale) & (scale > 0))][0]
        raise ModelError(
            f"has the scale {wrong}, but a scale must be positive and finite. A converter can write that"
            " for a tensor that it saw only as zeros: quantize the float model again, with `minirt quantize`"
        )
    bits = PACKED_BITS.get(tensor.type, 8 * tensor.dtype.itemsize)
    lowest = -(2 ** (bits - 1)) if tensor.dtype.kind == "i" else 0
    for extreme in _extremes(zero_point):
        if not lowest <= extreme < lowest + 2**bits:
            raise ModelError(f"has the zero point {extreme}, which is outside the range of {tensor.type}")


def _extremes(values: np.ndarray) -> tuple[float, ...]:
    """Most tensors have one value, for which NumPy's reductions are slow."""
    return (values.item(),) if values.size == 1 else (values.min().item(), values.max().item())


def _check_operators(model: Model, subgraph: SubGraph, where: str) -> None:
    """Follow the operators in order: each tensor gets its value once, before it is read."""
    origins = dict.fromkeys(subgraph.inputs, "an input of the graph")
    always_readable = {-1}
    for index, tensor in enumerate(subgraph.tensors):
        if tensor.is_variable or 0 in tensor.shape:
            always_readable.add(index)
        elif len(model.buffers[tensor.buffer].data):
            origins[index] = "a constant"
    for number, operator in enumerate(subgraph.operators):
        owner = f"operator {number} ({escape_controls(model.operator_name(operator)[:80])}){where}"
        _check_options(model, operator, owner)
        # A custom operator may list its scratch memory among its inputs, as Vela's does.
        for index in operator.inputs if model.operator_name(operator) in BUILTIN_CODES else ():
            if index not in origins and index not in always_readable:
                raise ModelError(f"{owner} reads {_describe(subgraph, index)} before anything writes it")
        for index in operator.outputs:
            if index in origins:
                raise ModelError(f"{owner} writes {_describe(subgraph, index)}, which is {origins[index]}")
            origins[index] = f"already written by operator {number}"
    for index in subgraph.outputs:
        if index not in origins and index not in always_readable:
            raise ModelError(f"{_describe(subgraph, index)}{where} is an output, but nothing writes it")


def _check_options(model: Model, operator: Operator, owner: str) -> None:
    options = operator.options
    if options is None or model.operator_name(operator) not in BUILTIN_CODES:
        return  # an operator from a newer schema is refused with all else that is unsupported
    if options.table not in OPTIONS_TABLES:
        raise ModelError(f"{owner} has the unknown kind of options {options.table}")
    if options.table in model.unread:  # ignoring an option might change the answer
        raise ModelError(f"{owner} may depend on {model.unread[options.table]}")
    for field in OPTIONS_TABLES[options.table].values():
        names = ENUMS.get(field.kind.strip("[]"))
        value = getattr(options, field.name)
        if names and not set(value if isinstance(value, tuple) else [value]) <= set(names):
            raise ModelError(f"{owner} has {field.name} {value}, which is not one of {', '.join(names)}")
    for callee in called_subgraphs(operator):
        if not 0 <= callee < len(model.subgraphs):
            raise ModelError(f"{owner} calls subgraph {callee}, but there are only {len(model.subgraphs)}")
