"""Sparse constants. They are made dense as they are loaded, so that any operator can take one."""

import numpy as np

from ...backends import Array, Program, Shape
from ...backends.view import dense
from ...schema import DimensionMetadata, Model, ModelError, Sparsity
from ..core.limits import Limits
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor


def constant_values(model: Model, tensor: Tensor, limits: Limits) -> Array | None:
    """A tensor's data in its full shape, or None if the file holds none."""
    values, sparsity = model.constant(tensor.spec), tensor.spec.sparsity
    if sparsity is None:
        return values
    if tensor.dtype.hasobject:
        raise ModelError(f"{tensor} is sparse, but only numbers can be")
    return _densify(tensor, sparsity, np.empty(0, tensor.dtype) if values is None else values, limits)


def _densify(tensor: Tensor, sparsity: Sparsity, values: Array, limits: Limits) -> Array:
    """Put a sparse tensor's stored values in their places, with 0 everywhere else."""
    limits.check_memory(tensor.size * tensor.dtype.itemsize, tensor)
    places = np.zeros(1, np.int64)  # in the flat result, of each node on the current level of the tree
    try:
        for (size, stride), level in zip(_levels(tensor.shape, sparsity), sparsity.dim_metadata, strict=True):
            if level.format == "DENSE":
                limits.check_memory(places.nbytes * size, "its index")
                places = np.add.outer(places, np.arange(size) * stride).ravel()
            else:
                counts, indices = _children(level, len(places), size)
                places = np.repeat(places, counts) + indices * stride
        if len(places) != len(values):
            raise ModelError(f"it stores {len(values)} values for {len(places)} places")
    except ModelError as error:
        raise ModelError(f"{tensor} is sparse, but {error}") from None
    result = np.zeros(tensor.size, tensor.dtype)
    result[places] = values
    return result.reshape(tensor.shape)


def _levels(shape: Shape, sparsity: Sparsity) -> list[tuple[int, int]]:
    """The size and flat stride of each level: the tensor's axes in blocks, and the blocks' own axes."""
    order, blocked = sparsity.traversal_order, sparsity.block_map
    count = len(shape) + len(blocked)
    if len(sparsity.dim_metadata) != count or sorted(order) != list(range(count)):
        raise ModelError(f"its traversal order and metadata do not describe {count} axes")
    axes = list(zip(shape, dense(shape, 1), strict=True))
    if len(set(blocked) & set(range(len(shape)))) != len(blocked):
        raise ModelError(f"its block map does not name distinct axes of the shape {list(shape)}")
    for position, axis in enumerate(blocked, start=len(shape)):
        block, (size, stride) = sparsity.dim_metadata[order.index(position)].dense_size, axes[axis]
        if block < 1 or size % block:
            raise ModelError(f"blocks of {block} do not tile axis {axis} of the shape {list(shape)}")
        axes[axis] = (size // block, stride * block)
        axes.append((block, stride))
    return [axes[axis] for axis in order]


def _children(level: DimensionMetadata, parents: int, size: int) -> tuple[Array, Array]:
    """Of a compressed level: how many children each parent has, and all their indices."""
    segments, indices = (
        np.array(vector.values if vector else (), np.int64)
        for vector in (level.array_segments, level.array_indices)
    )
    counts = np.diff(segments)
    if len(segments) != parents + 1 or (segments[0], segments[-1]) != (0, len(indices)) or (counts < 0).any():
        raise ModelError(f"its segments do not share {len(indices)} indices among {parents} rows")
    if ((indices < 0) | (indices >= size)).any():
        raise ModelError(f"it has an index outside an axis of size {size}")
    return counts, indices


def prepare_densify(node: Node) -> None:
    node.define(node.input(0).shape, node.input(0).dtype)


@register("DENSIFY", prepare_densify, inputs=1, role="conversion")
def eval_densify(node: Node, program: Program, _: None) -> None:
    node.output.assign(program, node.input(0).view)
