"""SOFTMAX and LOG_SOFTMAX, along the last axis."""

import functools

import numpy as np

from ...backends import Array, Formula, Program, Value, View, lookup, requantize
from ..core.node import Node
from ..core.registry import quantized, range_quantization, register
from ..core.tensor import CODES, FLOATS
from ..elementwise.formula import define_broadcast
from ..numerics import fixed_point
from ..numerics.lookup_tables import interpolate, knots, rounded_once
from ..numerics.quantization import CodeLimits, expect_quantization, multiplier, scale_by

SOFTMAX_RANGE, LOG_SOFTMAX_RANGE = (0, 1), (-255 / 16, 1 / 16)


def prepare_softmax(node: Node) -> None:
    x, output = node.input(0), node.output
    node.expect(x, *FLOATS, *CODES)
    node.require(x.ndim, f"{x} is a scalar, but needs an axis")
    node.define(x.shape, np.int16 if x.dtype in CODES and output.dtype == np.int16 else x.dtype)
    if x.dtype in CODES:
        node.require(
            0 <= node.options.beta < np.inf, f"beta is {node.options.beta}, but must not be negative"
        )
        widens = x.dtype.itemsize < output.dtype.itemsize  # and then it uses all 16 bits
        fixed = (2**-16, -(2**15)) if widens else range_quantization(SOFTMAX_RANGE, output.dtype)
        expect_quantization(output, *fixed)


@register(
    "SOFTMAX",
    prepare_softmax,
    inputs=1,
    output_range=SOFTMAX_RANGE,
    axis=lambda _: -1,
    type_versions=quantized(2, 3),
)
def eval_softmax(node: Node, program: Program, _: None) -> None:
    x = node.input(0)
    on_codes = _softmax_int16 if x.dtype == np.int16 else _softmax_8_bit
    kernel = _softmax_float if x.dtype in FLOATS else on_codes
    kernel(node, program, _reduce_rows(program, np.maximum, x.view))


def _reduce_rows(program: Program, ufunc: np.ufunc, x: View, bits: int = 0) -> View:
    """Integers of up to `bits` bits are summed in int64, if the rows are too long for int32."""
    overflows = bits and x.shape[-1] << bits >= 2**31
    return program.reduce(ufunc, x, [-1], np.int64 if overflows else None)[..., None]


def _softmax_float(node: Node, program: Program, largest: View) -> None:
    beta = np.float32(node.options.beta)
    powers = program.map(lambda x, top: np.exp((x - top) * beta), node.input(0).view, largest)
    inverses = program.map(lambda total: 1 / total, _reduce_rows(program, np.add, powers))
    program.map(np.multiply, powers, inverses, out=node.output.view)


def _distance_tables(scale: float) -> tuple[Array, Array]:
    """For each distance below a row's largest code: its logit in Q5.26, down to -16, and exp in Q0.31."""
    factor, distances = multiplier(min(scale * 2**26, 2**30 - 1)), np.arange(256)
    logits, near = requantize(-distances, *factor), distances <= (31 << 26) >> max(int(factor.shift), 0)
    powers = fixed_point.exp_of_negative(logits.astype(np.int64), 5).astype(np.int32)
    return np.where(near, np.maximum(logits, -(16 << 26)), -(16 << 26)), np.where(near, powers, 0)


def _by_distance(program: Program, table: Array, x: View, largest: View) -> View:
    return program.map(lambda code, top: lookup(table, (top - code).astype(np.uint8)), x, largest)


def _sum_powers(program: Program, powers: View) -> View:
    """Each is first rounded to 19 bits after the point."""
    return _reduce_rows(program, np.add, program.map(lambda power: ((power >> 11) + 1) >> 1, powers), 19)


def _softmax_8_bit(node: Node, program: Program, largest: View) -> None:
    x, limits = node.input(0), np.iinfo(node.output.dtype)
    powers = _by_distance(program, _distance_tables(node.options.beta * x.scale)[1], x.view, largest)
    if x.shape[-1] >= 512:
        node.departs("aborts if the exponentials of a row sum to 512 or more, as for 512 equal logits")
    totals = _sum_powers(program, powers)
    top_bits = program.map(fixed_point.top_bit, totals)

    def shift(top_bit: Value) -> Value:
        return (limits.bits - 12 - top_bit).astype(np.int32)

    def invert(total: Value, top_bit: Value) -> Value:
        inverse = fixed_point.reciprocal(total.astype(np.int64), top_bit.astype(np.int64))
        return np.where(shift(top_bit) < -31, 0, inverse).astype(np.int32)  # every share would round to 0

    def divide(power: Value, inverse: Value, shift: Value) -> Value:
        return requantize(power, inverse, shift, limits.min, limits.min, limits.max)

    shifts = program.map(lambda top_bit: np.maximum(shift(top_bit), -31), top_bits)
    program.map(divide, powers, program.map(invert, totals, top_bits), shifts, out=node.output.view)


@functools.cache
def _int16_tables() -> tuple[Formula, Formula]:
    """exp(x) from -10 to 0, and 1 / (1 + x) from 0 to 1, both in Q0.15."""
    result = (2 / 65535, 0)
    exp = knots(functools.partial(rounded_once, np.exp), (10 / 65535, 32767), result)
    return interpolate(exp), interpolate(knots(lambda x: 1 / (1 + x), (1 / 65535, -32768), result))


def _softmax_int16(node: Node, program: Program, largest: View) -> None:
    x = node.input(0)
    exp, one_over_one_plus = _int16_tables()
    ratio = float(np.float32(x.scale * node.options.beta)) / (10 / 65535)
    to_table = scale_by(node, ratio, 65535, CodeLimits(32767, -32768, 32767))

    def power(code: Value, top: Value) -> Value:
        return exp(to_table(code.astype(np.int32) - top))

    def invert(total: Value, top_bit: Value) -> Value:
        normalized = (((total.astype(np.int64) << 17) >> top_bit) + 1) >> 1
        return one_over_one_plus(np.clip(normalized - (3 << 15), -32768, 32767))

    def divide(power: Value, inverse: Value, shift: Value) -> Value:
        return np.minimum((((power * inverse) >> shift) + 1) >> 1, 32767)

    powers = program.map(power, x.view, largest)
    totals = _reduce_rows(program, np.add, powers, 15)
    top_bits = program.map(fixed_point.top_bit, totals)
    shifts = program.map(lambda top_bit: np.clip(top_bit - 1, 0, 31).astype(np.int32), top_bits)
    program.map(divide, powers, program.map(invert, totals, top_bits), shifts, out=node.output.view)


def prepare_log_softmax(node: Node) -> None:
    (x,) = define_broadcast(node, *FLOATS, np.int8, np.uint8)
    node.require(x.ndim, f"{x} is a scalar, but needs an axis")
    if x.dtype in CODES:
        expect_quantization(node.output, *range_quantization(LOG_SOFTMAX_RANGE, x.dtype))


@register(
    "LOG_SOFTMAX",
    prepare_log_softmax,
    inputs=1,
    output_range=LOG_SOFTMAX_RANGE,
    axis=lambda _: -1,
    type_versions=quantized(2),
)
def eval_log_softmax(node: Node, program: Program, _: None) -> None:
    x, out = node.input(0), node.output.view
    largest = _reduce_rows(program, np.maximum, x.view)
    if x.dtype in FLOATS:
        logits = program.map(np.subtract, x.view, largest)
        totals = _reduce_rows(program, np.add, program.map(np.exp, logits))
        program.map(np.subtract, logits, program.map(np.log, totals), out=out)
        return
    logits, powers = (_by_distance(program, table, x.view, largest) for table in _distance_tables(x.scale))
    logs = program.map(lambda total: fixed_point.log(total.astype(np.int64)), _sum_powers(program, powers))
    limits = np.iinfo(x.dtype)

    def subtract(logit: Value, log: Value) -> Value:
        return np.clip(fixed_point.shift_right(logit - log, 22) + limits.max, limits.min, limits.max)

    program.map(subtract, logits, logs, out=out)
