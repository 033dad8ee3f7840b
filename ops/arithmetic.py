"""ADD, SUB, MUL and SQUARED_DIFFERENCE."""

import numpy as np

from ..backends import Formula, Value, requantize
from .elementwise import COMPLEX, NUMBERS, define_broadcast, elementwise, holds_codes
from .node import Node
from .quantization import clamp, multiplier, output_codes
from .tensor import Tensor


def _plain(node: Node, function: Formula) -> Formula:
    """An operation on floats or plain integers, and then the fused activation."""
    activation = node.options.fused_activation_function
    node.require(activation == "NONE" or node.output.dtype.kind in "fiu", f"{activation} needs real numbers")
    activate = clamp(activation)
    return lambda a, b: activate(function(a, b))


def _on_common_scale(a: Tensor, b: Tensor, bits: int) -> tuple[Formula, Formula, float]:
    """Formulas that take both inputs to one scale, about `bits` bits finer, and that scale."""
    common = 2 * max(a.scale, b.scale)

    def convert(x: Tensor) -> Formula:
        factor, zero_point = multiplier(x.scale / common), x.zero_point
        if bits and 2 * x.scale == common:
            return lambda code: (code.astype(np.int32) - zero_point) << (bits - 1)
        return lambda code: requantize((code.astype(np.int32) - zero_point) << bits, *factor)

    return convert(a), convert(b), common / 2**bits


@elementwise("ADD", "SUB", inputs=2)
def prepare_add(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    combine = np.add if node.site.name == "ADD" else np.subtract
    if not holds_codes(a):
        return _plain(node, combine)
    left, right, scale = _on_common_scale(a, b, 15 if a.dtype == np.int16 else 20)
    factor = multiplier(scale / node.output.scale)
    codes = output_codes(node.output, node.options.fused_activation_function)
    return lambda a, b: requantize(combine(left(a), right(b)), *factor, *codes)


@elementwise("SQUARED_DIFFERENCE", inputs=2)
def prepare_squared_difference(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS)
    if not holds_codes(a):
        return lambda a, b: np.square(a - b)
    left, right, scale = _on_common_scale(a, b, 0 if a.dtype == np.int16 else 7)
    factor, codes = multiplier(scale**2 / node.output.scale), output_codes(node.output)
    return lambda a, b: requantize(np.square(left(a) - right(b)), *factor, *codes)


@elementwise("MUL", inputs=2)
def prepare_mul(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    if not holds_codes(a):
        return _plain(node, np.multiply)
    factor = multiplier(a.scale * b.scale / node.output.scale)
    codes = output_codes(node.output, node.options.fused_activation_function)
    left_zero, right_zero = a.zero_point, b.zero_point

    def formula(left: Value, right: Value) -> Value:
        product = (left.astype(np.int32) - left_zero) * (right.astype(np.int32) - right_zero)
        return requantize(product, *factor, *codes)

    return formula
