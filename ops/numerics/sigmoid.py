"""The logistic function, and the int16 logistic and tanh that activations and LSTM gates share."""

import functools
import math

import numpy as np

from ...backends import Array, Value, lookup
from .lookup_tables import with_slopes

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
    return int(min(factor, 2**20)), shift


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
