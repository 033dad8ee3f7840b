"""SOFTMAX, along the last axis."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..backends import Array, Formula, Program, Value, View, lookup, requantize
from . import fixed_point
from .elementwise import CODES, FLOATS
from .lookup_tables import interpolate, knots
from .node import Node
from .quantization import expect_quantization, multiplier
from .registry import register

Rows: TypeAlias = Callable[[Node, Program, View], None]
"""The kernel for one type, given each row's largest value."""


def prepare_softmax(node: Node) -> Rows:
    x, output = node.input(0), node.output
    node.expect(x, *FLOATS, *CODES)
    node.require(x.ndim, f"{x} is a scalar, but needs an axis")
    widens = x.dtype in CODES and output.dtype == np.int16
    node.define(x.shape, np.int16 if widens else x.dtype)
    if x.dtype in FLOATS:
        return _softmax_float
    node.require(0 <= node.options.beta < np.inf, f"beta is {node.options.beta}, but must not be negative")
    if x.dtype == np.int16:
        expect_quantization(output, 2**-15, 0)
        return _softmax_int16
    expect_quantization(output, 256.0**-output.dtype.itemsize, np.iinfo(output.dtype).min)
    return _softmax_8_bit


@register("SOFTMAX", prepare_softmax, inputs=1)
def eval_softmax(node: Node, program: Program, rows: Rows) -> None:
    rows(node, program, program.reduce(np.maximum, node.input(0).view, [-1])[..., None])


def _row_sums(program: Program, x: View, bits: int) -> View:
    """Of values up to `2**bits`, in int32 unless the rows are too long for that."""
    dtype = np.int32 if x.shape[-1] << bits < 2**31 else np.int64
    return program.reduce(np.add, x, [-1], dtype)[..., None]


def _softmax_float(node: Node, program: Program, largest: View) -> None:
    beta = np.float32(node.options.beta)
    powers = program.map(lambda x, top: np.exp((x - top) * beta), node.input(0).view, largest)
    inverse = program.map(lambda total: 1 / total, program.reduce(np.add, powers, [-1])[..., None])
    program.map(np.multiply, powers, inverse, out=node.output.view)


def _exponentials(scale: float) -> Array:
    """exp(-scale * i) in Q0.31, for each distance i below a row's largest code."""
    factor, distances = multiplier(min(scale * 2**26, 2**30 - 1)), np.arange(256)
    powers = fixed_point.exp_of_negative(requantize(-distances, *factor).astype(np.int64), 5)
    return np.where(distances <= (31 << 26) >> max(int(factor.shift), 0), powers, 0).astype(np.int32)


def _softmax_8_bit(node: Node, program: Program, largest: View) -> None:
    x, output = node.input(0), node.output
    table, limits = _exponentials(node.options.beta * x.scale), np.iinfo(output.dtype)
    powers = program.map(lambda code, top: lookup(table, (top - code).astype(np.uint8)), x.view, largest)
    totals = _row_sums(program, program.map(lambda power: ((power >> 11) + 1) >> 1, powers), 19)  # Q12.19
    top_bits = program.map(lambda total: fixed_point.top_bit(total.astype(np.int64)), totals)

    def invert(total: Value, top_bit: Value) -> Value:
        fraction = ((total.astype(np.int64) << 12) >> (top_bit - 19)) - (1 << 31)
        return np.where(top_bit + 12 - limits.bits > 31, 0, fixed_point.one_over_one_plus(fraction))

    def divide(power: Value, inverse: Value, shift: Value) -> Value:
        return requantize(power, inverse, shift, limits.min, limits.min, limits.max)

    inverses = program.map(invert, totals, top_bits, out=View.scratch(totals.shape, np.int32))
    shifts = program.map(
        lambda top_bit: np.maximum(limits.bits - 12 - top_bit, -31).astype(np.int32), top_bits
    )
    program.map(divide, powers, inverses, shifts, out=output.view)


@functools.cache
def _int16_tables() -> tuple[Formula, Formula]:
    """exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1, both in Q0.15."""
    q15 = (2 / 65535, 0)
    exp, inverse = (
        knots(np.exp, (10 / 65535, 32767), q15),
        knots(lambda x: 1 / (1 + x), (1 / 65535, -32768), q15),
    )
    return interpolate(exp), interpolate(inverse)


def _softmax_int16(node: Node, program: Program, largest: View) -> None:
    x = node.input(0)
    exp, one_over_one_plus = _int16_tables()
    factor = multiplier(float(np.float32(x.scale * node.options.beta)) / (10 / 65535))

    def power(code: Value, top: Value) -> Value:
        return exp(requantize(code.astype(np.int32) - top, *factor, 32767, -32768, 32767))

    def invert(total: Value, top_bit: Value) -> Value:
        normalized = (((total.astype(np.int64) << 17) >> top_bit) + 1) >> 1
        return one_over_one_plus(np.clip(normalized - (3 << 15), -32768, 32767))

    def divide(power: Value, inverse: Value, shift: Value) -> Value:
        return np.minimum((((power * inverse) >> shift) + 1) >> 1, 32767)

    powers = program.map(power, x.view, largest)
    totals = _row_sums(program, powers, 15)
    top_bits = program.map(lambda total: fixed_point.top_bit(total.astype(np.int64)), totals)
    shifts = program.map(lambda top_bit: np.minimum(top_bit - 1, 31).astype(np.int32), top_bits)
    program.map(divide, powers, program.map(invert, totals, top_bits), shifts, out=node.output.view)
