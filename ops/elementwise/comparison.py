"""Comparisons, and choosing between two tensors."""

from fractions import Fraction

import numpy as np

from ...backends import Formula, Program, View, requantize
from ..core.node import Node
from ..core.registry import ALL_INPUTS, quantized
from ..core.tensor import NUMBERS, Tensor
from ..numerics.common_scale import register_same_scale, same_codes
from ..numerics.quantization import centred, integer_type, max_centred, multiplier
from .formula import broadcast_shape, define_broadcast, elementwise, eval_elementwise

COMPARISONS = {
    "EQUAL": np.equal,
    "NOT_EQUAL": np.not_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


def _in_256ths(x: Tensor) -> Formula:
    """From codes to real values in units of 1/256, which is how TFLite compares them."""
    factor, zero_point = multiplier(x.scale), x.zero_point
    return lambda code: requantize(centred(code, zero_point) << 8, *factor)


def _compare_exactly(compare: Formula, a: Tensor, b: Tensor) -> Formula:
    # Past a ratio of 2**17, one step of the coarser tensor exceeds the finer one's whole range.
    ratio = min(max(Fraction(a.scale) / Fraction(b.scale), Fraction(1, 2**17)), Fraction(2**17))
    left, right = ratio.as_integer_ratio()
    dtype = integer_type(max(left * max_centred(a), right * max_centred(b)))
    return lambda p, q: compare(
        centred(p, a.zero_point, dtype) * left, centred(q, b.zero_point, dtype) * right
    )


def prepare_comparison(node: Node) -> Formula:
    compare = COMPARISONS[node.site.name]
    unordered = (np.bool_, np.object_) if compare in (np.equal, np.not_equal) else ()
    a, b = define_broadcast(node, *NUMBERS, *unordered, result=np.bool_)
    if not (a.holds_codes or b.holds_codes):
        return compare
    if a.dtype == np.int16:
        if not same_codes(a, b):
            node.departs("does not compare the real values of int16 codes")
    elif max(a.scale, b.scale) >= 1:
        node.departs("aborts on a scale of 1 or more")
    elif min(a.scale, b.scale) < 1 / 256:
        node.departs("rounds both sides to 1/256, so it takes different codes as equal")
    else:
        left, right = _in_256ths(a), _in_256ths(b)
        return lambda p, q: compare(left(p), right(q))
    return _compare_exactly(compare, a, b)


for _name, _compare in COMPARISONS.items():
    elementwise(_name, inputs=2, comparison=_compare, type_versions=quantized(2))(prepare_comparison)


def prepare_extreme(node: Node) -> Formula:
    """Against NaN the second input wins, as in TFLite."""
    a, _ = define_broadcast(node, *NUMBERS)
    extreme, beats = (np.maximum, np.greater) if node.site.name == "MAXIMUM" else (np.minimum, np.less)
    return (lambda a, b: np.where(beats(a, b), a, b)) if a.dtype.kind == "f" else extreme


for _name in ("MAXIMUM", "MINIMUM"):
    _register = register_same_scale(_name, prepare_extreme, 2, data=ALL_INPUTS, type_versions=quantized(2, 4))
    _register(eval_elementwise)


def prepare_select(node: Node) -> View:
    """Gives the condition, shaped to broadcast. In SELECT a vector picks whole rows."""
    condition, a, b = node.inputs
    node.expect(condition, np.bool_)
    node.same_type(a, b)
    if node.site.name == "SELECT" and condition.ndim == 1 and a.ndim > 1:
        condition = condition.with_view(condition.view.reshape(condition.size, *[1] * (a.ndim - 1)))
    node.define(broadcast_shape([condition, a, b]), a.dtype)
    return condition.view


@register_same_scale("SELECT", prepare_select, inputs=3, data=(1, 2), type_versions=quantized(2, 1))
@register_same_scale("SELECT_V2", prepare_select, inputs=3, data=(1, 2), type_versions=quantized(1, 1))
def eval_select(node: Node, program: Program, condition: View) -> None:
    program.map(np.where, condition, node.input(1).view, node.input(2).view, out=node.output.view)
