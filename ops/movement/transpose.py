"""Operators that permute a tensor's axes, or run backwards along them."""

import numpy as np

from ...backends import Program, View
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale
from .reshape import eval_view, read_shape


def distinct_axes(node: Node, listed: Tensor, rank: int) -> list[int]:
    axes = [node.axis(axis, rank) for axis in read_shape(node, listed)]
    node.require(len(set(axes)) == len(axes), f"{listed} holds {axes}, which repeats an axis")
    return axes


def prepare_transpose(node: Node) -> View:
    x, permutation = node.inputs
    node.require(permutation.size == x.ndim, f"{permutation} must name each of the {x.ndim} axes of {x}")
    axes = distinct_axes(node, permutation, x.ndim)
    node.define([x.shape[axis] for axis in axes], x.dtype)
    return x.view.transpose(*axes)


def prepare_reverse(node: Node) -> View:
    x, listed = node.inputs
    node.expect(listed, rank=1)
    axes = distinct_axes(node, listed, x.ndim)
    node.define(x.shape, x.dtype)
    return x.view[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim))]


register_same_scale("TRANSPOSE", prepare_transpose, inputs=2, type_versions=quantized(2, 5))(eval_view)
register_same_scale("REVERSE_V2", prepare_reverse, inputs=2, type_versions=quantized(3, 1))(eval_view)


def prepare_reverse_sequence(node: Node) -> tuple[int, int]:
    x, lengths = node.inputs
    time, batch = node.axis(node.options.seq_dim, x.ndim), node.axis(node.options.batch_dim, x.ndim)
    node.require(time != batch, f"seq_dim and batch_dim are both {time}")
    node.expect(lengths, *INDEX_TYPES)
    node.require(lengths.size == x.shape[batch], f"{lengths} needs {x.shape[batch]} values, one a sequence")
    node.define(x.shape, x.dtype)
    return time, batch


@register_same_scale("REVERSE_SEQUENCE", prepare_reverse_sequence, inputs=2)
def eval_reverse_sequence(node: Node, program: Program, axes: tuple[int, int]) -> None:
    (x, lengths), (time, batch) = node.inputs, axes
    if not x.size:
        return
    longest = x.shape[time]
    message = f"{lengths} holds {{}}, but the sequences of {x} have length {longest}"
    program.check(lambda length: (length >= 0) & (length <= longest), lengths.view, message=message)
    steps, ends = (
        vector.reshape(*(vector.size if axis == own else 1 for axis in range(x.ndim)))
        for vector, own in ((View.of(np.arange(longest, dtype=np.int32)), time), (lengths.view, batch))
    )
    sources = program.map(lambda step, end: np.where(step < end, end - 1 - step, step), steps, ends)
    node.output.assign(program, program.take(x.view, time, sources, message))
