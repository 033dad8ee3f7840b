"""Operators that reorder or repeat a tensor's elements: each is one strided view of its input."""

from ..backends import View
from .node import Node
from .registry import register
from .reshape import eval_view


def prepare_transpose(node: Node) -> View:
    x, permutation = node.inputs
    axes = [node.axis(axis, x.ndim) for axis in node.integers(permutation, x.ndim)]
    node.require(len(set(axes)) == x.ndim, f"{permutation} holds {axes}, which repeats an axis")
    node.define([x.shape[axis] for axis in axes], x.dtype)
    return x.view.transpose(*axes)


register("TRANSPOSE", prepare_transpose, inputs=2)(eval_view)
