"""Sums, differences and products of tensors, with broadcasting."""

import functools
import math

import numpy as np

from ...backends import Formula, Program, Value, requantize
from ..core.node import Node
from ..core.registry import ALL_INPUTS, Substitute, quantized, register
from ..core.tensor import COMPLEX, NUMBERS, Tensor
from ..numerics.byte_sums import fitted_sum
from ..numerics.common_scale import CommonScale
from ..numerics.quantization import (
    centred,
    clamp,
    integer_type,
    max_centred,
    multiplier,
    output_codes,
    running_sum,
    scale_by,
)
from .formula import define_broadcast, elementwise

FITTED_SIZE = 32  # the fewest sums that repay the search for a cheaper formula


def with_activation(node: Node, function: Formula) -> Formula:
    """An operation on floats or plain integers, and then the fused activation."""
    activation = node.options.fused_activation_function
    node.require(activation == "NONE" or node.output.dtype.kind in "fiu", f"{activation} needs real numbers")
    activate = clamp(activation)
    return lambda a, b: activate(function(a, b))


def _on_shared_scale(a: Tensor, b: Tensor, bits: int) -> tuple[Formula, Formula, float]:
    """Formulas that take both inputs to one scale, about `bits` bits finer, and that scale."""
    common = 2 * max(a.scale, b.scale)

    def convert(x: Tensor) -> Formula:
        factor, zero_point = multiplier(x.scale / common), x.zero_point
        if bits and 2 * x.scale == common:
            return lambda code: centred(code, zero_point) << (bits - 1)
        return lambda code: requantize(centred(code, zero_point) << bits, *factor)

    return convert(a), convert(b), common / 2**bits


@elementwise("ADD", inputs=2, type_versions=quantized(2, 3))
@elementwise("SUB", inputs=2, type_versions=quantized(2, 5))
def prepare_add(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    combine = np.add if node.site.name == "ADD" else np.subtract
    if not a.holds_codes:
        return with_activation(node, combine)
    left, right, scale = _on_shared_scale(a, b, 15 if a.dtype == np.int16 else 20)
    activation = node.options.fused_activation_function
    if scale < node.output.scale:
        factor, codes = multiplier(scale / node.output.scale), output_codes(node.output, activation)

        def in_three_steps(a: Value, b: Value) -> Value:
            return requantize(combine(left(a), right(b)), *factor, *codes)

        if a.dtype.itemsize > 1 or node.output.size < FITTED_SIZE:
            return in_three_steps
        ratios = a.scale / node.output.scale, combine(0, b.scale) / node.output.scale
        return fitted_sum(in_three_steps, a, b, ratios, codes)
    # The output is finer than TFLite's shared scale, as when calibration saw only the zeros of x - x.
    node.departs("aborts, as the output's scale is too fine for those of the inputs")
    common = CommonScale([node.output], [a, b], terms=2)
    left, right, narrow = common.widener(a), common.widener(b), common.narrower(node.output, activation)
    return lambda a, b: narrow(combine(left(a), right(b)))


def _difference_squared(node: Node, type_name: str) -> Substitute | None:
    difference = Substitute("SUB", node.inputs)
    return None if type_name == "INT8" else Substitute("MUL", [difference, difference])


@elementwise("SQUARED_DIFFERENCE", inputs=2, type_versions=quantized(2), substitute=_difference_squared)
def prepare_squared_difference(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS)
    if not a.holds_codes:
        return lambda a, b: np.square(a - b)
    bits = 0 if a.dtype == np.int16 else 7
    left, right, scale = _on_shared_scale(a, b, bits)
    largest = math.ceil((max_centred(a) * a.scale + max_centred(b) * b.scale) / scale + 2) ** 2
    finish = scale_by(node, scale**2 / node.output.scale, largest, output_codes(node.output))
    return lambda a, b: finish(np.square((left(a) - right(b)).astype(integer_type(largest))))


@elementwise("MUL", inputs=2, scales="multiplied", type_versions=quantized(3, 4))
def prepare_mul(node: Node) -> Formula:
    a, b = define_broadcast(node, *NUMBERS, *COMPLEX)
    if not a.holds_codes:
        return with_activation(node, np.multiply)
    codes = output_codes(node.output, node.options.fused_activation_function)
    largest = max_centred(a) * max_centred(b)
    finish = scale_by(node, a.scale * b.scale / node.output.scale, largest, codes)
    left_zero, right_zero, dtype = a.zero_point, b.zero_point, integer_type(largest)
    return lambda a, b: finish(centred(a, left_zero, dtype) * centred(b, right_zero, dtype))


def prepare_add_n(node: Node) -> tuple[list[Formula], Formula] | None:
    """For codes, gives a formula that makes each input a term, and one from their sum to the output."""
    inputs = first, *others = define_broadcast(node, *NUMBERS)
    if not first.holds_codes:
        return None
    if all((x.scale, x.zero_point) == (first.scale, first.zero_point) for x in others):
        term, finish = running_sum(node, len(inputs))
        return [term] * len(inputs), finish
    node.departs("assumes that all its inputs have the first one's scale and zero point")
    common = CommonScale([node.output], inputs, terms=len(inputs))
    return [common.widener(x) for x in inputs], common.narrower(node.output)


def _in_pairs(node: Node, _: str) -> Substitute | None:
    if len(node.inputs) < 2:
        return None
    total = Substitute("ADD", node.inputs[:2])
    for term in node.inputs[2:]:
        total = Substitute("ADD", [total, term])
    return total


@register(
    "ADD_N",
    prepare_add_n,
    inputs=(1, None),
    data=ALL_INPUTS,
    scales="shared",
    broadcasts=False,
    substitute=_in_pairs,
)
def eval_add_n(node: Node, program: Program, plan: tuple[list[Formula], Formula] | None) -> None:
    terms = [tensor.view for tensor in node.inputs]
    if plan:
        terms = [program.map(formula, term) for formula, term in zip(plan[0], terms, strict=True)]
    total = functools.reduce(functools.partial(program.map, np.add), terms)
    if plan:
        program.map(plan[1], total, out=node.output.view)
    else:
        node.output.assign(program, total)
