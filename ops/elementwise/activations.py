"""RELU and its relatives."""

import functools
import math

import numpy as np

from ...backends import Array, Formula, Value
from ..core.node import Node
from ..core.registry import Substitute, Weights, quantized
from ..core.tensor import CODES, FLOATS, NUMBERS
from ..numerics.common_scale import same_codes
from ..numerics.fixed_point import shift_right
from ..numerics.lookup_tables import corrected, rounded_once, tabulate, tabulate_real
from ..numerics.quantization import (
    CodeLimits,
    centred,
    clamp,
    integer_type,
    max_centred,
    multiplier,
    output_codes,
    rescale,
    scale_by,
)
from .formula import broadcast_shape, define_broadcast, elementwise

# Abramowitz and Stegun, 7.1.28: erfc to within 3e-7, with no exponential.
ERFC_SERIES = (0.0000430638, 0.0002765672, 0.0001520143, 0.0092705272, 0.0422820123, 0.0705230784, 1)


def _as_fused(node: Node, _: str) -> Substitute:
    """TFLite Micro's RELU6 ignores its output's scale, but a fused one does not."""
    return Substitute("MUL", [node.input(0), np.ones((), np.float32)], {"fused_activation_function": "RELU6"})


@elementwise("RELU", role="activation", type_versions=quantized(2, 3))
@elementwise("RELU6", role="activation", type_versions=quantized(2, 3), substitute=_as_fused)
@elementwise("RELU_N1_TO_1", "RELU_0_TO_1", role="activation", type_versions=quantized(1))
def prepare_relu(node: Node) -> Formula:
    (x,) = define_broadcast(node, *NUMBERS)
    if not x.holds_codes:
        return clamp(node.site.name)
    if node.site.name == "RELU6" and not same_codes(x, node.output):
        node.departs("ignores the output's scale and zero point")
    return rescale(node, node.site.name)


def _leak(x: Value, slope: Value) -> Value:
    return np.where(x >= 0, x, x * slope)


def _leak_codes(node: Node, slope_scale: float, largest_slope: int = 1) -> Formula:
    """As `_leak`, for centred codes and a slope in steps of `slope_scale`."""
    x, output = node.input(0), node.output
    codes, largest = output_codes(output), max_centred(x) * largest_slope
    above = scale_by(node, x.scale / output.scale, max_centred(x), codes)
    ratio, dtype = x.scale * abs(slope_scale) / output.scale, integer_type(largest)
    if slope_scale < 0:  # TFLite rescales by the slope's magnitude and then negates, which decides the ties
        zero_point, low, high = codes
        mirrored = scale_by(node, ratio, largest, CodeLimits(0, zero_point - high, zero_point - low))
        return lambda steps, slope: np.where(steps >= 0, above(steps), zero_point - mirrored(steps * slope))
    below = scale_by(node, ratio, largest, codes)
    return lambda steps, slope: np.where(steps >= 0, above(steps), below(steps.astype(dtype) * slope))


@elementwise("LEAKY_RELU", type_versions=quantized(1, 2))
def prepare_leaky_relu(node: Node) -> Formula:
    (x,), alpha = define_broadcast(node, *FLOATS, *CODES), node.options.alpha
    if x.dtype in FLOATS:
        return lambda real: _leak(real, np.float32(alpha))
    leak = _leak_codes(node, alpha)
    if x.dtype == np.int16:
        return lambda code: leak(centred(code, x.zero_point), 1)
    return tabulate(x, node.output, lambda steps: leak(steps, 1))


def _prelu_in_parts(node: Node, type_name: str) -> Substitute | None:
    x, alpha = node.inputs
    if type_name == "INT8" or x.shape != node.output.shape:
        return None
    below = Substitute("MUL", [Substitute("MINIMUM", [x, np.zeros((), np.float32)]), alpha])
    return Substitute("ADD", [Substitute("RELU", [x]), below])


@elementwise(
    "PRELU",
    inputs=2,
    scales="multiplied",
    weights=Weights(()),
    type_versions=quantized(1),
    substitute=_prelu_in_parts,
)
def prepare_prelu(node: Node) -> Formula:
    x, alpha = node.inputs
    node.expect(x, *FLOATS, *CODES)
    node.expect(alpha, *(FLOATS if x.dtype in FLOATS else CODES))
    node.define(broadcast_shape(node.inputs), x.dtype)
    if x.dtype in FLOATS:
        return _leak
    leak = _leak_codes(node, alpha.scale, max_centred(alpha))
    return lambda code, slope: leak(centred(code, x.zero_point), centred(slope, alpha.zero_point))


def _elu(x: Value) -> Value:
    """Near 0, where exp(x) - 1 cancels, a series takes over."""
    return np.where(x < -0.01, np.exp(x) - 1, x + 0.5 * np.square(np.minimum(x, 0)))


@elementwise("ELU", type_versions=quantized(1))
def prepare_elu(node: Node) -> Formula:
    (x,) = define_broadcast(node, *FLOATS, *CODES)
    if x.dtype in FLOATS:
        return _elu
    if max_centred(x) * x.scale / node.output.scale >= 2**31:
        node.departs("overflows as it builds its table, with these scales")
    return tabulate_real(
        x, node.output, lambda real: np.where(real < 0, rounded_once(np.exp, real) - 1, real)
    )


def _erfc(x: Value) -> Value:
    series = functools.reduce(lambda total, coefficient: total * np.abs(x) + coefficient, ERFC_SERIES)
    tail = 1 / np.square(np.square(np.square(np.square(series))))
    return np.where(x < 0, 2 - tail, tail)


@elementwise("GELU", type_versions=quantized(2, 2))
def prepare_gelu(node: Node) -> Formula:
    (x,) = define_broadcast(node, *FLOATS, *CODES)

    def gelu(real: Value, tanh: Formula = np.tanh, erfc: Formula = _erfc) -> Value:
        if node.options.approximate:
            return 0.5 * real * (1 + tanh(math.sqrt(2 / math.pi) * (real + 0.044715 * real * real * real)))
        return 0.5 * real * erfc(real * -math.sqrt(0.5))

    if x.dtype in FLOATS:
        return gelu
    exact = [functools.partial(rounded_once, function) for function in (np.tanh, np.vectorize(math.erfc))]
    return tabulate_real(x, node.output, lambda real: gelu(real, *exact))


def _scale_int16(x: Array, real: float) -> tuple[Array, int]:
    """Multiply by a factor's mantissa, cut to 16 bits; also gives the shift that is still to be made."""
    mantissa, shift = map(int, multiplier(real))
    return (x * min((mantissa + (1 << 15)) >> 16, 32767) + (1 << 14)) >> 15, shift


def _hard_swish(x: Value) -> Value:
    return x * np.clip(x * (1 / 6) + 0.5, 0, 1)


def _hard_swish_in_parts(node: Node, type_name: str) -> Substitute | None:
    x, three, sixth = node.input(0), np.array(3, np.float32), np.array(1 / 6, np.float32)
    gate = Substitute("ADD", [x, three], {"fused_activation_function": "RELU6"})
    return None if type_name == "INT8" else Substitute("MUL", [x, Substitute("MUL", [gate, sixth])])


@elementwise("HARD_SWISH", type_versions=quantized(1), substitute=_hard_swish_in_parts)
def prepare_hard_swish(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, np.int8, np.uint8), node.output
    if x.dtype in FLOATS:
        return _hard_swish
    if x.scale >= 128 * output.scale:
        node.departs("refuses an output scale this much finer than the input's")
        return tabulate_real(x, output, _hard_swish)

    def codes(steps: Array) -> Value:
        """x times a gate, in int16 throughout. Before it is halved, the gate runs from -1 to 1."""
        fine, gate_factor = steps << 7, x.scale / 128 / (3 / 32768)
        value, value_shift = _scale_int16(fine, x.scale / 128 / output.scale)
        shift = int(multiplier(gate_factor).shift)
        gate, _ = _scale_int16(np.clip(fine << max(shift - 1, 0), -32768, 32767), gate_factor)
        gate = np.clip(2 * gate, -32768, 32767) if shift > 0 else shift_right(gate, -shift)
        product = ((gate + 32768) >> 1) * value
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return shift_right(truncated, max(-value_shift, 0)) + output.zero_point

    return tabulate(x, output, corrected(node, codes, _hard_swish))
