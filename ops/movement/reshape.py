"""Operators that give a tensor's elements another shape or type in place, or report its shape."""

import math

import numpy as np

from ...backends import Program, View
from ...schema import ModelError
from ..core.node import INDEX_TYPES, MAX_RANK, Node
from ..core.registry import quantized, register
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale


def read_shape(node: Node, sizes: Tensor) -> list[int]:
    """The values of a tensor that holds one size for each axis."""
    node.require(sizes.size <= MAX_RANK, f"{sizes} names {sizes.size} axes, over the limit of {MAX_RANK}")
    return node.integers(sizes)


def requested_shape(node: Node) -> tuple[list[int], str]:
    """RESHAPE's new shape, and where it comes from."""
    sizes = node.optional(1)
    if sizes is not None and sizes.ndim == 1 and sizes.dtype in INDEX_TYPES:
        return read_shape(node, sizes), str(sizes)
    if stored := list(node.options.new_shape):
        return [] if stored == [0] else stored, "its options"  # old files write a scalar's shape as [0]
    return list(node.output.spec.shape), str(node.output)


def prepare_reshape(node: Node) -> View:
    x, (requested, source) = node.input(0), requested_shape(node)
    shape = list(requested)
    if shape.count(-1) == 1:
        whole = math.prod(filter(None, x.shape)) if 0 in shape else x.size
        shape[shape.index(-1)] = whole // -math.prod(filter(None, shape))
    if min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise ModelError(
            f"{x} has shape {list(x.shape)}, which does not fit the shape {requested} from {source};"
            " to resize the model's inputs, convert it with those dimensions left open"
        )
    node.define(shape, x.dtype)
    return x.view


def prepare_squeeze(node: Node) -> View:
    x = node.input(0)
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = {node.axis(int(axis), x.ndim) for axis in node.options.squeeze_dims} or ones
    node.require(
        dropped <= ones, f"axes {sorted(dropped)} of {x}, of shape {list(x.shape)}, must have size 1"
    )
    node.define([size for axis, size in enumerate(x.shape) if axis not in dropped], x.dtype)
    return x.view


def prepare_expand_dims(node: Node) -> View:
    x, position = node.inputs
    axis = node.axis(node.integers(position, 1)[0], x.ndim + 1)
    node.define((*x.shape[:axis], 1, *x.shape[axis:]), x.dtype)
    return x.view


def prepare_bitcast(node: Node) -> View:
    """A wider element is made of the last axis, and a narrower one adds that axis."""
    x, dtype = node.input(0), node.output.dtype
    node.require(not x.dtype.hasobject and not dtype.hasobject, f"{x} and {node.output} must hold numbers")
    shape, old, new = x.shape, x.dtype.itemsize, dtype.itemsize
    if old > new:
        shape = (*shape, old // new)
    elif old < new:
        node.require(shape[-1:] == (new // old,), f"the last axis of {x} must have size {new // old}")
        shape = shape[:-1]
    node.define(shape, dtype)
    return View(x.view.buffer, dtype, (node.output.size,), (new,), x.view.offset)


def prepare_shape(node: Node) -> View:
    shape = View.of(node.input(0).shape, np.int64 if node.options.out_type == "INT64" else np.int32)
    node.define(shape.shape, shape.dtype)
    return shape


def prepare_rank(node: Node) -> View:
    node.define((), np.int32)
    return View.of(node.input(0).ndim, np.int32)


@register_same_scale(
    "RESHAPE", prepare_reshape, inputs=(1, 2), size_input=1, role="reshape", type_versions=quantized(1, 1)
)
@register_same_scale("SQUEEZE", prepare_squeeze, inputs=1, role="reshape", type_versions=quantized(1, 1))
@register_same_scale(
    "EXPAND_DIMS", prepare_expand_dims, inputs=2, role="reshape", type_versions=quantized(1, 1)
)
@register("BITCAST", prepare_bitcast, inputs=1)
@register("SHAPE", prepare_shape, inputs=1, type_versions=quantized(1, 1))
@register("RANK", prepare_rank, inputs=1, type_versions=quantized(1, 1))
def eval_view(node: Node, program: Program, source: View) -> None:
    """The Eval of any operator whose Prepare can name the output's elements, in order, as a view."""
    node.output.assign(program, source)
