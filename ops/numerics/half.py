"""Conversions between float16 and float32, on their bits, since few processors can compute in float16."""

import numpy as np

from ...backends import Program, Value, View

REBIAS = (127 - 15) << 23  # the difference of the exponents' biases, in its place in a float32


def _widen(half: Value) -> Value:
    bits = half.astype(np.uint32)
    size = bits & 0x7FFF
    subnormal = (size.astype(np.int32).astype(np.float32) * 2.0**-24).view(np.uint32)
    normal = np.where(size < 0x7C00, (size << 13) + REBIAS, (size << 13) | 0x7F800000)
    return np.where(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16


def _narrow(bits: Value) -> Value:
    size = bits & 0x7FFFFFFF
    # The last bit of 0.5 is worth the least float16, so this sum does the rounding.
    subnormal = (size.view(np.float32) + 0.5).view(np.uint32) - 0x3F000000
    normal = np.minimum((size - REBIAS + 0xFFF + ((size >> 13) & 1)) >> 13, 0x7C00)
    half = np.where(size > 0x7F800000, 0x7E00, np.where(size < REBIAS + (1 << 23), subnormal, normal))
    return half | (bits >> 16) & 0x8000


def from_half(program: Program, x: View, out: View) -> View:
    if x.is_constant:  # the operator is then computed at allocation, where NumPy's own cast is quicker
        return program.copy(x, out)
    program.map(_widen, x.bitcast(np.uint16), out=out.bitcast(np.uint32))
    return out


def to_half(program: Program, x: View, out: View) -> None:
    """Round float32 values to even."""
    program.map(_narrow, x.bitcast(np.uint32), out=out.bitcast(np.uint16))
