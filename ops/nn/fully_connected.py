"""FULLY_CONNECTED: each row of the input times a matrix of weights, stored as [units, depth]."""

import math

import numpy as np

from ...backends import Program, View
from ..core.node import Node, UnsupportedError
from ..core.registry import Weights, quantized, register
from ..numerics.blockwise import block_scales
from ..numerics.linear import Linear, hybrid_product, precompute


def prepare_fully_connected(node: Node) -> Linear:
    x, weights = node.input(0), node.input(1)
    node.expect(weights, rank=2)
    units, depth = weights.shape
    misfit = f"{x} has shape {list(x.shape)}, but {weights} takes rows of {depth}"
    if node.options.keep_num_dims or not depth:
        node.require(x.shape[-1:] == (depth,), misfit)
        rows = x.shape[:-1] if node.options.keep_num_dims else (math.prod(x.shape[:-1]),)
    else:
        node.require(x.size % depth == 0, misfit)
        rows = (x.size // depth,)
    widens = x.dtype.itemsize == 1 and node.output.dtype == np.int16
    narrows = x.dtype == np.int16 and node.output.dtype == np.int8
    node.define([*rows, units], None if (widens or narrows) and not node.output.inferred else x.dtype)
    _check_format(node)
    if (scales := block_scales(node, weights)) is not None:
        node.expect(x, np.float32)
    if weights.zero_points.any() and weights.scales.size > 1:
        node.departs("ignores the zero points of weights with a scale for each channel")
    return Linear(node, x, weights, node.optional(2), 0, scales, _rescales_in_float64(node))


def _rescales_in_float64(node: Node) -> bool:
    """LiteRT's reference kernel does, and it defines the combinations of types that TFLite Micro lacks."""
    x, weights = node.input(0), node.input(1)
    if x.dtype.kind == "f" or weights.dtype == np.int16 or node.options.weights_format != "DEFAULT":
        return False  # these have kernels of their own
    micro_weights = ("INT8", "INT4") if x.dtype == np.int8 and weights.scales.size == 1 else ("INT8",)
    return x.dtype != node.output.dtype or weights.spec.type not in micro_weights


def _check_format(node: Node) -> None:
    weights, stored = node.input(1), node.options.weights_format
    if stored == "DEFAULT":
        node.require(len(node.outputs) == 1, "it has 2 outputs, but only shuffled weights take a second")
    elif stored == "SHUFFLED4x16INT8":
        node.expect(node.input(0), np.uint8)
        whole = weights.shape[0] % 4 == weights.shape[1] % 16 == 0
        node.require(whole, f"{weights} has shape {list(weights.shape)}, so is not made of 4x16 tiles")
        if len(node.outputs) == 2:
            node.define(node.input(0).shape, np.uint8, output=1)
    else:
        raise UnsupportedError(f"the weights format {stored}; convert the model with the default one")


@register(
    "FULLY_CONNECTED",
    prepare_fully_connected,
    inputs=(2, 3),
    outputs=(1, 2),
    weights=Weights((0, 1)),
    type_versions=quantized(4, 7),
)
def eval_fully_connected(node: Node, program: Program, layer: Linear) -> None:
    units, depth = layer.weights.shape
    batch = math.prod(node.output.shape[:-1])
    x, out = layer.x.view.reshape(batch, 1, depth), node.output.view.reshape(batch, units)
    blockwise = layer.scales.ndim == 2
    rows, weights = layer.operands(program, x, blockwise or node.options.asymmetric_quantize_inputs)
    if node.options.weights_format != "DEFAULT":
        weights = _unshuffle(program, layer.weights.view)
        for workspace in node.outputs[1:]:  # other runtimes' scratch space
            program.fill(workspace.view, 0)
    if not blockwise:
        layer.multiply(program, rows, weights, 1, out)
        return
    blocks = layer.scales.shape[1]
    rows = rows._replace(codes=rows.codes.reshape(batch, blocks, 1, depth // blocks))
    weights = weights.reshape(units, blocks, depth // blocks).transpose(1, 0, 2)
    parts = hybrid_product(program, rows, weights, layer.scales.T)
    layer.finish(program, program.reduce(np.add, parts, [1]), out)


def _unshuffle(program: Program, stored: View) -> View:
    """Shuffled weights are signed bytes, in tiles of 4 units by 16 inputs."""
    units, depth = stored.shape
    tiles = stored.bitcast(np.int8).reshape(units // 4, depth // 16, 4, 16).transpose(0, 2, 1, 3)
    return precompute(program, lambda weight: weight, tiles).reshape(units, depth)
