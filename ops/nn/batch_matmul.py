"""BATCH_MATMUL: matrix products over broadcast batches, with either side transposed."""

import math

import numpy as np

from ...backends import Program, View
from ..core.node import Node
from ..core.registry import Substitute, quantized, register
from ..core.tensor import Tensor
from ..numerics.linear import Linear


def prepare_batch_matmul(node: Node) -> Linear | None:
    """Gives None if the output is the int32 product of the raw int8 codes, with nothing to rescale."""
    (x, y), options = node.inputs, node.options
    for operand in (x, y):
        node.require(operand.ndim >= 2, f"{operand} has shape {list(operand.shape)}, so holds no matrix")
    rows, depth = x.shape[:-3:-1] if options.adj_x else x.shape[-2:]
    other_depth, columns = y.shape[:-3:-1] if options.adj_y else y.shape[-2:]
    rank = max(x.ndim, y.ndim)
    batches = list(zip(*((1,) * (rank - t.ndim) + t.shape[:-2] for t in (x, y)), strict=True))
    node.require(
        depth == other_depth and all(a == b or 1 in (a, b) for a, b in batches),
        f"{x} of shape {list(x.shape)} cannot be multiplied by {y} of shape {list(y.shape)}",
    )
    widens = x.dtype == y.dtype == np.int8 and node.output.dtype == np.int32
    node.define([*(b if a == 1 else a for a, b in batches), rows, columns], np.int32 if widens else x.dtype)
    if widens and _is_product_of_codes(x, y, node.output):
        return None
    return Linear(node, x, y, None, y.ndim - (2 if options.adj_y else 1))


def _is_product_of_codes(x: Tensor, y: Tensor, output: Tensor) -> bool:
    if not (x.is_quantized and y.is_quantized and output.is_quantized):
        return True
    is_symmetric = not (x.zero_point or y.zero_point or output.zero_point)
    return is_symmetric and np.allclose(x.scale * y.scales, output.scales, 1e-6, 0)


def as_fully_connected(node: Node, _: str) -> Substitute | None:
    """A constant matrix is a layer's weights, which can then have a scale for each channel."""
    (x, y), options = node.inputs, node.options
    if options.adj_x or not y.is_constant or y.ndim > x.ndim or y.size != math.prod(y.shape[-2:]):
        return None
    matrix = node.value(y).reshape(y.shape[-2:])
    return Substitute("FULLY_CONNECTED", [x, matrix if options.adj_y else matrix.T], {"keep_num_dims": True})


@register(
    "BATCH_MATMUL",
    prepare_batch_matmul,
    inputs=2,
    type_versions=quantized(2, 3),
    substitute=as_fully_connected,
)
def eval_batch_matmul(node: Node, program: Program, layer: Linear | None) -> None:
    (x, y), options, out = node.inputs, node.options, node.output.view
    left = _matrices(x.view, options.adj_x)[(*[None] * (out.ndim - x.ndim), ..., None, slice(None))]
    if layer is None:
        right = _matrices(y.view, not options.adj_y)[..., None, :, :]
        program.copy(program.contract(left, right, 1, np.int32), out)
    else:
        rows, weights = layer.operands(program, left, options.asymmetric_quantize_inputs)
        layer.multiply(program, rows, _matrices(weights, not options.adj_y)[..., None, :, :], 1, out)


def _matrices(x: View, transposed: bool) -> View:
    return x.move_axis(-1, -2) if transposed else x
