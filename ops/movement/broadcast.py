"""Operators that repeat a tensor: each is a view whose repeated axes have stride 0."""

import itertools

from ...backends import View
from ...schema import ModelError
from ..core.node import Node
from ..core.registry import quantized, register
from ..numerics.common_scale import register_same_scale
from .reshape import eval_view, read_shape


def prepare_broadcast_to(node: Node) -> View:
    x, sizes = node.inputs
    shape = read_shape(node, sizes)
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if len(shape) < x.ndim or any(old not in (1, new) for old, new in pairs):
        raise ModelError(f"{x}, of shape {list(x.shape)}, cannot be broadcast to {shape}")
    return x.view.broadcast_to(node.define(shape, x.dtype).shape)


def prepare_broadcast_args(node: Node) -> View:
    """The shape that two shapes broadcast to."""
    first, second = (read_shape(node, sizes) for sizes in node.inputs)
    pairs = list(itertools.zip_longest(reversed(first), reversed(second), fillvalue=1))
    node.same_type(*node.inputs)
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise ModelError(
            f"{node.input(0)} and {node.input(1)} hold {first} and {second}, which do not broadcast"
        )
    output = node.define([len(pairs)], node.input(0).dtype)
    return View.of([b if a == 1 else a for a, b in reversed(pairs)], output.dtype)


def prepare_tile(node: Node) -> View:
    x, multiples = node.inputs
    counts = node.integers(multiples, x.ndim)
    node.require(min(counts, default=0) >= 0, f"{multiples} holds a negative count: {counts}")
    pairs = list(zip(counts, x.shape, strict=True))
    node.define([count * size for count, size in pairs], x.dtype)
    return x.view[(None, slice(None)) * x.ndim].broadcast_to(list(itertools.chain(*pairs)))


register_same_scale(
    "BROADCAST_TO", prepare_broadcast_to, inputs=2, size_input=1, version=2, type_versions=quantized(3, 3)
)(eval_view)
register("BROADCAST_ARGS", prepare_broadcast_args, inputs=2)(eval_view)
register_same_scale("TILE", prepare_tile, inputs=2, type_versions=quantized(3, 3))(eval_view)
