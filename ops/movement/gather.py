"""GATHER and GATHER_ND: slices of a tensor, picked by checked indices."""

import math

import numpy as np

from ...backends import Program
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..numerics.common_scale import register_same_scale


def prepare_gather(node: Node) -> tuple[int, int]:
    """Gives the axis, and the number of leading axes that the data and the indices share."""
    x, indices = node.inputs
    node.expect(indices, np.int16, *INDEX_TYPES)
    axis, shared = node.axis(node.options.axis, x.ndim), node.options.batch_dims
    shared += indices.ndim if shared < 0 else 0
    if not 0 <= shared <= axis or x.shape[:shared] != indices.shape[:shared]:
        raise ModelError(
            f"{x}, of shape {list(x.shape)}, and {indices}, of {list(indices.shape)},"
            f" do not share {node.options.batch_dims} batch axes ahead of axis {axis}"
        )
    node.define(x.shape[:axis] + indices.shape[shared:] + x.shape[axis + 1 :], x.dtype)
    return axis, shared


@register_same_scale("GATHER", prepare_gather, inputs=2, type_versions=quantized(2, 4))
def eval_gather(node: Node, program: Program, axes: tuple[int, int]) -> None:
    (x, indices), (axis, shared) = node.inputs, axes
    if not node.output.size:
        return
    batches, extent = math.prod(x.shape[:shared]), x.shape[axis]
    table = x.view.reshape(batches, math.prod(x.shape[shared:axis]), extent, math.prod(x.shape[axis + 1 :]))
    message = f"{indices} holds {{}}, but axis {axis} of {x} has size {extent}"
    node.output.assign(program, program.take(table, 2, indices.view.reshape(batches, 1, -1, 1), message))


def prepare_gather_nd(node: Node) -> int:
    """Gives the number of axes that each index addresses."""
    x, indices = node.inputs
    node.expect(indices, np.int16, *INDEX_TYPES)
    if not indices.ndim or indices.shape[-1] > x.ndim:
        raise ModelError(f"{indices}, of shape {list(indices.shape)}, cannot index {x}, of rank {x.ndim}")
    depth = indices.shape[-1]
    node.define(indices.shape[:-1] + x.shape[depth:], x.dtype)
    return depth


@register_same_scale("GATHER_ND", prepare_gather_nd, inputs=2, type_versions=quantized(1, 3))
def eval_gather_nd(node: Node, program: Program, depth: int) -> None:
    x, indices = node.inputs
    if not node.output.size:
        return
    count, width = math.prod(indices.shape[:-1]), math.prod(x.shape[depth:])
    rows = x.view.reshape(*x.shape[:depth], 1, width).broadcast_to((*x.shape[:depth], count, width))
    for axis in range(depth):
        message = f"{indices} holds {{}} for axis {axis} of {x}, which has size {x.shape[axis]}"
        rows = program.take(rows, 0, indices.view.reshape(count, depth)[:, axis, None], message)[0]
    node.output.assign(program, rows)
