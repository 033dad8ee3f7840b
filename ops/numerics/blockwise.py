"""Blockwise quantization: each run of a matrix's row has its own scale, kept in another tensor."""

import numpy as np

from ...backends import Array
from ...schema import ModelError
from ..core.node import Node, UnsupportedError
from ..core.tensor import Tensor


def block_scales(node: Node, weights: Tensor) -> Array | None:
    """The float32 scales as [rows, blocks], or None if the tensor is not quantized by blocks."""
    details = weights.spec.quantization and weights.spec.quantization.details
    if not details:
        return None
    if details.table != "BlockwiseQuantization":
        raise UnsupportedError(f"{weights} has {details.table}; quantize it by channels or by blocks")
    node.expect(weights, np.int8, rank=2)
    (rows, depth), size = weights.shape, details.block_size
    if details.block_shape not in ((), (1, size)):
        raise UnsupportedError(f"{weights} has blocks of {list(details.block_shape)}; use a block_size alone")
    node.require(
        0 < size <= depth and depth % size == 0, f"{weights} has rows of {depth}, in blocks of {size}"
    )
    count = rows * depth // size
    scales, zero_points = (_constant(node, index) for index in (details.scales, details.zero_points))
    if scales is None or scales.dtype.kind != "f" or scales.size != count:
        raise ModelError(f"{weights} needs {count} constant float scales in tensor {details.scales}")
    # An omitted index reads as 0, so only integers, one for each block, can be meant as zero points.
    is_listed = zero_points is not None and zero_points.dtype.kind in "iu" and zero_points.size == count
    if zero_points is not None and is_listed and zero_points.any():
        raise UnsupportedError(f"{weights} has a zero point for each block; quantize it symmetrically")
    return scales.astype(np.float32).reshape(rows, depth // size)


def _constant(node: Node, index: int) -> Array | None:
    model = node.context.model
    tensors = model.subgraphs[node.site.subgraph].tensors
    return model.constant(tensors[index]) if 0 <= index < len(tensors) else None
