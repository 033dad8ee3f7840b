"""QUANTIZE, DEQUANTIZE and FAKE_QUANT: between real numbers and codes."""

import numpy as np

from ...backends import Formula, Program, Value, round_away
from ..core.node import Node
from ..core.registry import quantized, register
from ..core.tensor import CODES, FLOATS
from ..numerics.half import from_half
from ..numerics.quantization import channel_parameters, dequantize, quantize, rescale, saturate
from .formula import define_broadcast, elementwise


def prepare_quantize(node: Node) -> None:
    x = node.input(0)
    node.expect(x, *FLOATS, *CODES, np.int32)
    node.expect(node.output, *CODES, np.uint16, np.int32)
    node.define(x.shape)


@register("QUANTIZE", prepare_quantize, inputs=1, role="conversion", type_versions=quantized(1, 2))
def eval_quantize(node: Node, program: Program, _: None) -> None:
    x, output = node.input(0), node.output

    def from_real(real: Value, scale: Value, zero_point: Value) -> Value:
        return saturate(quantize(real, scale, zero_point, output.dtype), output)

    if x.dtype in FLOATS:
        program.map(from_real, x.view, *channel_parameters(output), out=output.view)
    else:
        program.map(rescale(node), x.view, out=output.view)


def prepare_dequantize(node: Node) -> None:
    x = node.input(0)
    node.expect(x, np.float16, *CODES, np.uint16, np.int32)
    node.define(x.shape, np.float32)
    if x.is_quantized and x.scales.size > 1:
        node.departs("uses the first channel's scale and zero point for every channel")


@register("DEQUANTIZE", prepare_dequantize, inputs=1, role="conversion", type_versions=quantized(2, 3))
def eval_dequantize(node: Node, program: Program, _: None) -> None:
    x = node.input(0)
    if x.dtype == np.float16:
        from_half(program, x.view, node.output.view)
    else:
        program.map(dequantize, x.view, *channel_parameters(x), out=node.output.view)


@elementwise("FAKE_QUANT", role="conversion")
def prepare_fake_quant(node: Node) -> Formula:
    """Rounds floats to a grid over a range, which is moved so that 0 is on the grid."""
    define_broadcast(node, np.float32)
    options = node.options
    node.require(2 <= options.num_bits <= 16, f"num_bits is {options.num_bits}, but must be from 2 to 16")
    node.require(options.min < options.max, f"its range, {options.min} to {options.max}, is empty")
    first, last = np.float32(options.narrow_range), np.float32(2**options.num_bits - 1)
    scale = (np.float32(options.max) - np.float32(options.min)) / (last - first)
    zero_point = round_away(np.clip(first - np.float32(options.min) / scale, first, last))
    low, high, inverse = (first - zero_point) * scale, (last - zero_point) * scale, 1 / scale
    return lambda x: round_away((np.clip(x, low, high) - low) * inverse) * scale + low
