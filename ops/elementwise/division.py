"""DIV, FLOOR_DIV, FLOOR_MOD and POW. Each checks an integer divisor or exponent before it computes."""

import numpy as np

from ...backends import Formula, Program, Value
from ..core.node import Node
from ..core.registry import ALL_INPUTS, Substitute, register
from ..core.tensor import FLOATS, NUMBERS
from ..numerics import fixed_point
from ..numerics.fixed_point import divide_toward_zero
from ..numerics.quantization import expect_unquantized, max_centred, multiplier, output_codes
from .arithmetic import with_activation
from .formula import check_values, define_broadcast, eval_elementwise

CHEAP_POWERS: dict[float, Formula] = {0.5: np.sqrt, 2: np.square, 3: lambda x: x * x * x}


def _divide_codes(node: Node) -> Formula:
    """Multiplies the dividend, shifted as far left as it goes, by the divisor's reciprocal."""
    a, b = node.inputs
    mantissa, shift = map(int, multiplier(a.scale / (b.scale * node.output.scale)))
    zero_point, low, high = output_codes(node.output, node.options.fused_activation_function)
    if max_centred(b).bit_length() + 30 - shift > 31:
        node.departs("shifts an int32 by 32 bits or more, which garbles small quotients")

    def formula(dividend: Value, divisor: Value) -> Value:
        divisor = divisor.astype(np.int64) - b.zero_point
        dividend, divisor = (dividend.astype(np.int64) - a.zero_point) * np.sign(divisor), np.abs(divisor)
        exponent = fixed_point.top_bit(divisor)
        headroom = 31 - fixed_point.top_bit(np.where(dividend < 0, -2 * dividend - 1, 2 * dividend))
        quotient = fixed_point.multiply(dividend << headroom, fixed_point.reciprocal(divisor, exponent))
        product, bits = fixed_point.multiply(quotient, mantissa), np.maximum(exponent + headroom - shift, 0)
        return np.clip(fixed_point.shift_right(product, np.minimum(bits, 62)) + zero_point, low, high)

    return formula


def prepare_div(node: Node) -> Formula:
    a, _ = define_broadcast(node, *NUMBERS)
    if a.holds_codes:
        return _divide_codes(node)
    return with_activation(node, np.divide if a.dtype in FLOATS else divide_toward_zero)


def prepare_floor_div(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS)
    expect_unquantized(a, b, node.output)
    return (lambda a, b: np.floor(a.astype(np.float64) / b)) if a.dtype in FLOATS else np.floor_divide


def prepare_floor_mod(node: Node) -> Formula:
    expect_unquantized(*define_broadcast(node, *NUMBERS), node.output)
    return np.remainder


def _times_reciprocal(node: Node, _: str) -> Substitute | None:
    """Quantizing avoids DIV, whose kernel garbles small quotients, and fails if a divisor rounds to zero."""
    x, divisor = node.inputs
    if not divisor.is_constant:
        root = Substitute("RSQRT", [divisor])
        return Substitute(
            "MUL", [x, Substitute("MUL", [root, root])], node.options.fields, "its divisor is positive"
        )
    if not node.value(divisor).all():
        return None
    return Substitute("MUL", [x, np.asarray(1 / node.value(divisor))], node.options.fields)


@register("DIV", prepare_div, inputs=2, data=ALL_INPUTS, scales="divided", substitute=_times_reciprocal)
@register("FLOOR_DIV", prepare_floor_div, inputs=2, data=ALL_INPUTS)
@register("FLOOR_MOD", prepare_floor_mod, inputs=2, data=ALL_INPUTS)
def eval_divide(node: Node, program: Program, formula: Formula) -> None:
    divisor = node.input(1)
    if divisor.dtype not in FLOATS and node.output.size:
        zero = divisor.zero_point if node.site.name == "DIV" and node.input(0).holds_codes else 0
        check_values(node, program, divisor, lambda b: b != zero, "holds a zero: division by zero")
    eval_elementwise(node, program, formula)


def prepare_pow(node: Node) -> Formula:
    _, exponent = define_broadcast(node, *FLOATS, np.int32, np.int64)
    known = node.value(exponent).item() if exponent.is_constant and exponent.size == 1 else 0
    if cheap := CHEAP_POWERS.get(known):
        return lambda x, _: cheap(x)
    # Whole powers must stay exact and take negative bases; the others need not.
    return (lambda x, y: np.exp(np.log(x) * y)) if known % 1 > 0 else np.power


def _simple_power(node: Node, _: str) -> Substitute | None:
    x, exponent = node.inputs
    if not (exponent.is_constant and exponent.size == 1 and x.shape == node.output.shape):
        return None
    square = Substitute("MUL", [x, x])
    roots = {0.5: Substitute("SQRT", [x]), -0.5: Substitute("RSQRT", [x])}
    return (roots | {2.0: square, 3.0: Substitute("MUL", [square, x])}).get(node.value(exponent).item())


@register("POW", prepare_pow, inputs=2, data=ALL_INPUTS, substitute=_simple_power)
def eval_pow(node: Node, program: Program, formula: Formula) -> None:
    if (exponent := node.input(1)).dtype not in FLOATS:
        check_values(node, program, exponent, lambda b: b >= 0, "holds a negative exponent for integers")
    eval_elementwise(node, program, formula)
