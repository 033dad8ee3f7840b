"""QUANTIZE and DEQUANTIZE: between real numbers and codes."""

import numpy as np

from ..backends import Program, Value, requantize
from .elementwise import CODES, FLOATS
from .node import Node
from .quantization import channel_parameters, dequantize, multiplier, quantize
from .registry import register

NARROW_CODES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}


def prepare_quantize(node: Node) -> None:
    x = node.input(0)
    node.expect(x, *FLOATS, *CODES, np.int32)
    node.expect(node.output, *CODES, np.uint16, np.int32)
    node.define(x.shape)


@register("QUANTIZE", prepare_quantize, inputs=1)
def eval_quantize(node: Node, program: Program, _: None) -> None:
    x, output = node.input(0), node.output
    limits = np.iinfo(output.dtype)
    narrow = NARROW_CODES.get(output.spec.type)
    low, high = narrow or (limits.min, limits.max)
    if x.dtype in FLOATS:

        def from_real(real: Value, scale: Value, zero_point: Value) -> Value:
            codes = quantize(real, scale, zero_point, output.dtype)
            return np.clip(codes, low, high) if narrow else codes

        program.map(from_real, x.view, *channel_parameters(output), out=output.view)
        return
    factor, before, after = multiplier(x.scale / output.scale), x.zero_point, output.zero_point

    def from_codes(code: Value) -> Value:
        if x.scale == output.scale and x.dtype != np.int32:  # as between uint8 and int8
            return np.clip(code.astype(np.int32) + (after - before), low, high)
        return requantize(code.astype(np.int32) - before, *factor, after, low, high)

    program.map(from_codes, x.view, out=output.view)


def prepare_dequantize(node: Node) -> None:
    x = node.input(0)
    node.expect(x, np.float16, *CODES, np.uint16, np.int32)
    node.define(x.shape, np.float32)


@register("DEQUANTIZE", prepare_dequantize, inputs=1)
def eval_dequantize(node: Node, program: Program, _: None) -> None:
    x = node.input(0)
    if x.dtype == np.float16:
        program.copy(x.view, node.output.view)
    else:
        program.map(dequantize, x.view, *channel_parameters(x), out=node.output.view)
