"""Comparisons, and choosing between two tensors."""

import numpy as np

from ...backends import Formula, Program, View, requantize
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import NUMBERS, Tensor
from ..numerics.quantization import centred, dequantize, multiplier
from .formula import broadcast_shape, define_broadcast, elementwise

COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


def _in_256ths(x: Tensor) -> Formula:
    """Codes are compared by their real values, rounded to this precision."""
    factor, zero_point = multiplier(x.scale), x.zero_point
    return lambda code: requantize(centred(code, zero_point) << 8, *factor)


@elementwise(*COMPARISONS, inputs=2)
def prepare_comparison(node: Node) -> Formula:
    compare = COMPARISONS[node.site.name]
    unordered = (np.bool_, np.object_) if compare in (np.equal, np.not_equal) else ()
    a, b = define_broadcast(node, *NUMBERS, *unordered, result=np.bool_)
    if not a.holds_codes:
        return compare
    if (
        a.dtype == np.int16 and not unordered
    ):  # LiteRT orders the bare codes, which is right only at one scale
        return lambda p, q: compare(
            dequantize(p, a.scale, a.zero_point), dequantize(q, b.scale, b.zero_point)
        )
    left, right = _in_256ths(a), _in_256ths(b)
    return lambda a, b: compare(left(a), right(b))


@elementwise("MAXIMUM", "MINIMUM", inputs=2)
def prepare_extreme(node: Node) -> Formula:
    """Codes are compared as they are. Against NaN the second input wins, as in TFLite."""
    a, _ = define_broadcast(node, *NUMBERS)
    extreme, beats = (np.maximum, np.greater) if node.site.name == "MAXIMUM" else (np.minimum, np.less)
    return (lambda a, b: np.where(beats(a, b), a, b)) if a.dtype.kind == "f" else extreme


def prepare_select(node: Node) -> View:
    """Gives the condition, shaped to broadcast. In SELECT a vector picks whole rows."""
    condition, a, b = node.inputs
    node.expect(condition, np.bool_)
    node.same_type(a, b)
    if node.site.name == "SELECT" and condition.ndim == 1 and a.ndim > 1:
        condition = condition.with_view(condition.view.reshape(condition.size, *[1] * (a.ndim - 1)))
    node.define(broadcast_shape([condition, a, b]), a.dtype)
    return condition.view


@register("SELECT", prepare_select, inputs=3)
@register("SELECT_V2", prepare_select, inputs=3)
def eval_select(node: Node, program: Program, condition: View) -> None:
    program.map(np.where, condition, node.input(1).view, node.input(2).view, out=node.output.view)
