"""Sums, differences and products of tensors, with broadcasting."""

import functools

import numpy as np

from ...backends import Formula, Program, requantize
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import COMPLEX, NUMBERS, Tensor
from ..numerics.quantization import centred, clamp, expect_quantization, multiplier, output_codes
from .formula import define_broadcast, elementwise


def with_activation(node: Node, function: Formula) -> Formula:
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
            return lambda code: centred(code, zero_point) << (bits - 1)
        return lambda code: requantize(centred(code, zero_point) << bits, *factor)

    return convert(a), convert(b), common / 2**bits


@elementwise("ADD", "SUB", inputs=2)
def prepare_add(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    combine = np.add if node.site.name == "ADD" else np.subtract
    if not a.holds_codes:
        return with_activation(node, combine)
    left, right, scale = _on_common_scale(a, b, 15 if a.dtype == np.int16 else 20)
    codes = output_codes(node.output, node.options.fused_activation_function)
    factor = multiplier(ratio := min(scale / node.output.scale, 2**16))
    if ratio >= 1:  # calibration saw only zeros, as in x - x: saturate before int32 can overflow
        reach = int(2**17 / ratio)
        return lambda a, b: requantize(np.clip(combine(left(a), right(b)), -reach, reach), *factor, *codes)
    return lambda a, b: requantize(combine(left(a), right(b)), *factor, *codes)


@elementwise("SQUARED_DIFFERENCE", inputs=2)
def prepare_squared_difference(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS)
    if not a.holds_codes:
        return lambda a, b: np.square(a - b)
    left, right, scale = _on_common_scale(a, b, 0 if a.dtype == np.int16 else 7)
    factor, codes = multiplier(scale**2 / node.output.scale), output_codes(node.output)
    return lambda a, b: requantize(np.square(left(a) - right(b)), *factor, *codes)


@elementwise("MUL", inputs=2)
def prepare_mul(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    if not a.holds_codes:
        return with_activation(node, np.multiply)
    factor = multiplier(a.scale * b.scale / node.output.scale)
    codes = output_codes(node.output, node.options.fused_activation_function)
    left_zero, right_zero = a.zero_point, b.zero_point
    return lambda a, b: requantize(centred(a, left_zero) * centred(b, right_zero), *factor, *codes)


def running_sum(x: Tensor, output: Tensor) -> Formula:
    """From a sum of centred codes to the output of ADD_N or CUMSUM.

    TFLite Micro starts these sums at the code 0, not at a real 0, and this shows what the device will give.
    """
    factor, codes = multiplier(x.scale / output.scale / 2**19), output_codes(output)
    zero_point = x.zero_point
    return lambda total: requantize(centred(total, zero_point) << 19, *factor, *codes)


def prepare_add_n(node: Node) -> None:
    first, *others = define_broadcast(node, *NUMBERS)
    if first.holds_codes:
        node.expect(first, np.int8)
        for other in others:
            expect_quantization(other, first.scale, first.zero_point)


@register("ADD_N", prepare_add_n, inputs=(1, None))
def eval_add_n(node: Node, program: Program, _: None) -> None:
    terms, first = [tensor.view for tensor in node.inputs], node.input(0)
    if first.holds_codes:
        terms = [program.map(lambda code: centred(code, first.zero_point), term) for term in terms]
    total = functools.reduce(functools.partial(program.map, np.add), terms)
    if first.holds_codes:
        program.map(running_sum(first, node.output), total, out=node.output.view)
    else:
        node.output.assign(program, total)
