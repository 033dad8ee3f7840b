"""LOGISTIC and TANH, and their formulas for the gates of recurrent layers."""

import functools
import math

import numpy as np

from ...backends import Array, Formula, Value, lookup, requantize
from ..core.node import Node
from ..core.tensor import Tensor
from ..numerics import fixed_point
from ..numerics.lookup_tables import rounded_once, tabulate, tabulate_real, with_slopes
from ..numerics.quantization import expect_quantization, expect_symmetric, has_quantization, multiplier
from .formula import CODES, FLOATS, define_broadcast, elementwise

# One bit for each entry of TFLite's table that is 1 above the rounded function.
RAISED_ENTRIES = 0x800000000000000000000000000000800011009020440005C0467BAEFA7BD110


def logistic(x: Value) -> Value:
    return 1 / (1 + np.exp(-x))


def int16_scaling(scale: float, tanh: bool = False) -> tuple[int, int]:
    """The multiplier and right shift that take int16 codes to the table's steps of 1 / (3 * 4096)."""
    for exponent in (-12, -11) if tanh else (-12,):
        if abs(math.log2(scale) - exponent) < 1e-3:
            return 3 << (exponent + 12), 0
    factor, shift = scale * 4096 * 3, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return int(min(factor, 65535)), shift


def logistic_int16(x: Value, factor: int = 3, shift: int = 0) -> Value:
    """From int16 codes, by default Q3.12, to Q0.15 in an int32."""
    negative, value = _read_sigmoid(x, factor, shift, 9, 32767 << 10)
    return np.where(negative, (1 << 25) + 511 - value, value + 512) >> 10


def tanh_int16(x: Value, factor: int = 3, shift: int = 0) -> Value:
    """As `logistic_int16`, since tanh(x) = 2 * logistic(2x) - 1."""
    negative, value = _read_sigmoid(x, factor, shift, 8, 65535 << 8)
    return np.where(negative, (1 << 23) + 127 - value, value + (128 - (1 << 23))) >> 8


def _read_sigmoid(x: Value, factor: int, shift: int, bits: int, beyond: int) -> tuple[Value, Value]:
    """Whether x is negative, and the table interpolated at its magnitude, with `bits` more bits."""
    scaled = (x.astype(np.int32) * factor + ((1 << shift) >> 1)) >> shift
    magnitude = np.abs(scaled)
    entry = lookup(_sigmoid_table(beyond >> bits), magnitude >> bits)
    return scaled < 0, ((entry & 0xFFFF) << bits) + (magnitude & ((1 << bits) - 1)) * (entry >> 16)


@functools.cache
def _sigmoid_table(beyond: int) -> Array:
    """The last entry is flat, and serves every larger index."""
    raised = [RAISED_ENTRIES >> index & 1 for index in range(256)]
    table = np.rint(65536 * logistic(np.arange(256) / 24)) + raised
    return np.append(with_slopes(table), np.int32(beyond))


def _fixed_point_table(x: Tensor, output: Tensor, function: Formula, bits: int) -> Formula:
    """TFLite Micro's int8 kernels: a function from Q4.27 to Q0.31, of which the output keeps `bits` bits."""
    factor = multiplier(min(x.scale, 7.5) * 2**27)
    radius = (15 << 27) >> max(int(factor.shift), 0)

    def codes(steps: Array) -> Array:
        value = fixed_point.shift_right(function(requantize(steps, *factor).astype(np.int64)), 31 - bits)
        return np.where(np.abs(steps) < radius, value + output.zero_point, np.sign(steps) * 128)

    return tabulate(x, output, codes)


@elementwise("LOGISTIC", "TANH")
def prepare_sigmoid(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, *CODES), node.output
    tanh = node.site.name == "TANH"
    real: Formula = np.tanh if tanh else logistic
    if x.dtype in FLOATS:
        return real
    if x.dtype == np.int16:
        expect_symmetric(x)
        expect_quantization(output, 2**-15, 0)
        factor, shift = int16_scaling(x.scale, tanh)
        return lambda code: (tanh_int16 if tanh else logistic_int16)(code, factor, shift)
    function, bits, zero_point = (fixed_point.tanh, 7, 0) if tanh else (fixed_point.logistic, 8, -128)
    if x.dtype == np.int8 and has_quantization(output, 2**-bits, zero_point):
        return _fixed_point_table(x, output, function, bits)
    return tabulate_real(x, output, functools.partial(rounded_once, real))
