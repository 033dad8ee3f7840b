"""Tensors and operators described as LiteRT's dictionaries."""

from typing import Any, TypeAlias

import numpy as np

from ..backends import Shape
from ..schema import Model, Sparsity, SubGraph, Tensor

Details: TypeAlias = dict[str, Any]


def tensor_details(model: Model, graph: SubGraph, index: int, shape: Shape) -> Details:
    tensor = graph.tensors[index]
    parameters = _quantization(model, graph, tensor)
    scales, zero_points = parameters["scales"], parameters["zero_points"]
    single = scales.size == zero_points.size == 1
    return {
        "name": tensor.name,
        "index": index,
        "shape": _integers(shape),
        "shape_signature": _integers(tensor.shape_signature or shape),
        "dtype": _scalar_type(tensor),
        "quantization": (float(scales[0]), int(zero_points[0])) if single else (0.0, 0),
        "quantization_parameters": parameters,
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def operator_details(model: Model, position: int) -> Details:
    graph = model.subgraphs[0]
    operator = graph.operators[position]
    return {
        "index": position,
        "op_name": model.operator_name(operator),
        "inputs": _integers(operator.inputs),
        "outputs": _integers(operator.outputs),
        "operand_types": [_scalar_type(graph.tensors[index]) for index in operator.inputs if index >= 0],
        "result_types": [_scalar_type(graph.tensors[index]) for index in operator.outputs if index >= 0],
    }


def _quantization(model: Model, graph: SubGraph, tensor: Tensor) -> Details:
    def stored(index: int) -> Any:
        values = model.constant(graph.tensors[index]) if 0 <= index < len(graph.tensors) else None
        return () if values is None else values.ravel()

    scales, zero_points, axis, block_size = (), (), 0, 0
    quantization: Any = tensor.quantization
    if quantization and (blocks := quantization.details) and blocks.table == "BlockwiseQuantization":
        scales, zero_points = stored(blocks.scales), stored(blocks.zero_points)
        axis, block_size = quantization.quantized_dimension, blocks.block_size
    elif quantization and quantization.scale.size:
        scales, zero_points, axis = (
            quantization.scale,
            quantization.zero_point,
            quantization.quantized_dimension,
        )
    return {
        "scales": np.array(scales, np.float16 if block_size else np.float32),
        "zero_points": _integers(zero_points),
        "quantized_dimension": axis,
        "block_size": block_size,
    }


def _sparsity(sparsity: Sparsity) -> Details:
    axes = [
        {"format": 0, "dense_size": axis.dense_size}
        if axis.format == "DENSE"
        else {
            "format": 1,
            "array_segments": _integers(getattr(axis.array_segments, "values", ())),
            "array_indices": _integers(getattr(axis.array_indices, "values", ())),
        }
        for axis in sparsity.dim_metadata
    ]
    return {
        "traversal_order": _integers(sparsity.traversal_order),
        "block_map": _integers(sparsity.block_map),
        "dim_metadata": axes,
    }


def _scalar_type(tensor: Tensor) -> type:
    return np.bytes_ if tensor.type == "STRING" else tensor.dtype.type


def _integers(values: Any) -> Any:
    return np.array(values, np.int32)
