"""Functions of one quantized value as tables: whole for 8 bits, interpolated for 16."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...backends import Array, Formula, Value, convert, lookup, round_away
from ..core.node import Node
from ..core.tensor import Tensor
from .quantization import code_range, expect_symmetric

Function: TypeAlias = Callable[[Array], Array]
ScaleAndZero: TypeAlias = tuple[float, int]
"""A scale and a zero point."""


def tabulate(x: Tensor, output: Tensor, function: Function) -> Formula:
    """Run `function` now on all 256 codes of `x`, less their zero point; it gives the output's codes."""
    codes = np.arange(256).astype(x.dtype).astype(np.int64)
    limits = np.iinfo(output.dtype)
    table = np.clip(function(codes - x.zero_point), limits.min, limits.max).astype(output.dtype)
    return lambda code: lookup(table, code.astype(np.uint8))


def corrected(node: Node, function: Function, real: Function) -> Function:
    """A fixed-point `function` for `tabulate`, with the `real` function's answer wherever it is far off.

    Fixed-point kernels are accurate only for the usual scales: there, to 2 steps plus 1/2048 of the value.
    """
    x, output = node.input(0), node.output

    def codes(steps: Array) -> Array:
        with np.errstate(all="ignore"):
            exact = np.clip(real(steps * x.scale) / output.scale + output.zero_point, *code_range(output))
        approximate = np.clip(function(steps), *code_range(output))
        strays = np.abs(approximate - exact) > 2 + np.abs(exact - output.zero_point) / 2**11
        if strays.any():
            node.departs("is several steps off on some inputs, with these scales")
        return np.where(strays, round_away(exact), approximate)

    return codes


def tabulate_real(x: Tensor, output: Tensor, function: Function) -> Formula:
    """LiteRT's table for a function of float32 values."""
    if x.dtype == np.int16:
        expect_symmetric(x, output)
        return interpolate(knots(function, (x.scale, 0), (output.scale, 0)))

    def codes(steps: Array) -> Value:
        real = function(np.float32(x.scale) * steps.astype(np.float32))
        return convert(round_away(real * (1 / np.float32(output.scale))) + output.zero_point, np.int32)

    return tabulate(x, output, codes)


def knots(function: Function, source: ScaleAndZero, target: ScaleAndZero) -> Array:
    """513 int16 samples, each nudged to share the error of interpolation with the midpoint that follows."""
    (first, last), (low, high) = (
        np.float32(scale) * np.array([-32768 - zero_point, 32767 - zero_point], np.float32)
        for scale, zero_point in (source, target)
    )
    step, gain = (last - first) / 512, 65536 / (high - low)
    points = first + np.arange(513, dtype=np.float32) * step
    values, middles, end = (function(at) * gain for at in (points, points[:-1] + step / 2, np.array([last])))
    samples = round_away(values[:-1])
    error = round_away((values[1:] + samples) / 2) - round_away(middles)
    table: Array = convert(np.append(samples - round_away(error / 2), round_away(end)), np.int16)
    return table


def interpolate(table: Array) -> Formula:
    """Read 513 knots at an int16 code, giving int32."""
    packed = with_slopes(table)

    def formula(code: Value) -> Value:
        code = code.astype(np.int32)
        entry = lookup(packed, (code >> 7) + 256)
        return entry.astype(np.int16) + (((entry >> 16) * (code & 127) + 64) >> 7)

    return formula


def with_slopes(table: Array) -> Array:
    """Each 16-bit entry with the step to the next in its high half, so that one lookup gives both."""
    wide = table.astype(np.int32)
    packed: Array = (np.diff(wide) << 16) | (wide[:-1] & 0xFFFF)
    return packed


def rounded_once(function: Function, x: Array) -> Array:
    """For tables: unlike C's, NumPy's float32 exp, log and tanh are slightly off, and vary with the CPU."""
    return function(x.astype(np.float64)).astype(x.dtype)
