"""Operators that make a tensor out of a few scalars."""

import math

import numpy as np

from ...backends import Program, View
from ..core.node import INDEX_TYPES, Node
from ..core.registry import ALL_INPUTS, Substitute, quantized, register
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import zero
from .reshape import eval_view, read_shape


def scalar(node: Node, tensor: Tensor) -> View:
    """The one element of a tensor."""
    node.require(tensor.size == 1, f"{tensor} has {tensor.size} values, but needs 1")
    return tensor.view.reshape()


def prepare_fill(node: Node) -> View:
    sizes, value = node.inputs
    return scalar(node, value).broadcast_to(node.define(read_shape(node, sizes), value.dtype).shape)


def prepare_zeros_like(node: Node) -> View:
    x = node.input(0)
    output = node.define(x.shape, x.dtype)
    if output.zero_point:
        node.departs("writes the code 0, not the zero point")
    return zero(output).broadcast_to(x.shape)


def _times_zero(node: Node, _: str) -> Substitute:
    return Substitute("MUL", [node.input(0), np.zeros((), np.float32)])


def prepare_range(node: Node) -> View:
    dtype = node.input(0).dtype
    node.expect(node.input(0), np.float32, np.float64, *INDEX_TYPES)
    node.same_type(*node.inputs)
    for tensor in node.inputs:
        scalar(node, tensor)
    node.define([0], dtype)  # the rank is known even if only a run tells the length
    start, limit, delta = (node.value(tensor).flat[0] for tensor in node.inputs)
    # Rounded up; floats are divided in their own precision, as LiteRT does.
    is_float = dtype.kind == "f"
    steps = (limit - start) / delta if is_float else -((int(start) - int(limit)) // (int(delta) or 1))
    onwards = (start <= limit and delta > 0) or (start >= limit and delta < 0)
    node.require(onwards and math.isfinite(steps), f"steps of {delta} do not lead from {start} to {limit}")
    values = np.full(node.define([math.ceil(steps)], dtype).shape, delta)
    values[:1] = start
    return View.of(np.add.accumulate(values, dtype=dtype, out=values))


register_same_scale("FILL", prepare_fill, inputs=2, data=(1,), size_input=0, type_versions=quantized(3, 3))(
    eval_view
)
register("ZEROS_LIKE", prepare_zeros_like, inputs=1, substitute=_times_zero)(eval_view)
register("RANGE", prepare_range, inputs=3, data=ALL_INPUTS)(eval_view)


def prepare_one_hot(node: Node) -> int:
    indices, depth, on, off = node.inputs
    node.expect(indices, *INDEX_TYPES)
    node.same_type(on, off)
    axis = node.axis(node.options.axis, indices.ndim + 1)
    node.define((*indices.shape[:axis], *node.integers(depth, 1), *indices.shape[axis:]), on.dtype)
    return axis


@register_same_scale("ONE_HOT", prepare_one_hot, inputs=4, data=(2, 3))
def eval_one_hot(node: Node, program: Program, axis: int) -> None:
    (indices, _, on, off), out = node.inputs, node.output.view
    values = scalar(node, on), scalar(node, off)
    if out.size:
        classes = np.arange(out.shape[axis], dtype=np.int32).reshape(-1, *[1] * (indices.ndim - axis))
        wanted = indices.view.reshape(*indices.shape[:axis], 1, *indices.shape[axis:])
        program.map(lambda a, b, hot, cold: np.where(a == b, hot, cold), wanted, classes, *values, out=out)
