"""The arithmetic that convolutions and matrix products share: float, integer and hybrid.

Throughout, an input and its weights broadcast together and are summed over their last `axes` axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...backends import Array, Formula, Operand, Program, Value, View, convert, round_away
from ...backends.bounds import value_range
from ...schema import ModelError, fused_activation
from ..core.node import Node, UnsupportedError
from ..core.tensor import Tensor
from .layout import zero
from .quantization import (
    Multiplier,
    channel_parameters,
    clamp,
    integer_type,
    max_centred,
    multiplier,
    output_codes,
    overflows,
    requantize_as_float64,
    requantizer,
    split_float64,
)

WEIGHT_TYPES: dict[str, tuple[DTypeLike, ...]] = {  # by the input's type
    "float32": (np.float32, np.float16, np.int8, np.uint8),
    "int8": (np.int8,),
    "uint8": (np.uint8,),
    "int16": (np.int8, np.int16),
}

# The converter shares one bias between layers whose scales are nearly equal, as in an unrolled GRU.
BIAS_TOLERANCE = 0.01


class Rows(NamedTuple):
    """A layer's input, ready to multiply. In a hybrid layer each row has its own scale and zero."""

    codes: View
    zero: View  # what stands for a real 0, and so pads the codes
    scale: View | None = None


def precompute(program: Program, formula: Formula, *operands: View) -> View:
    """`program.map`, constant-folded if its operands allow."""
    if all(operand.is_constant for operand in operands):
        return View.of(formula(*(operand.array() for operand in operands)))
    return program.map(formula, *operands)


def centre(program: Program, weights: Tensor) -> View:
    """Weights less their zero points, in a type wide enough for the result."""
    if not weights.zero_points.any():
        return weights.view
    wider = np.int16 if weights.dtype.itemsize == 1 else np.int32
    zero_points = View.of(channel_parameters(weights)[1], wider)
    return precompute(program, lambda code, zero: code.astype(wider) - zero, weights.view, zero_points)


def bias_codes(node: Node, bias: Tensor | None, scales: Array | float, step: float) -> View | None:
    """A bias in the accumulator's `scales`, which the format requires to be the bias's scales too.

    A value whose own scale would move the result by over half the output's `step` is converted.
    """
    if bias is None or not bias.is_quantized or not bias.size:
        return None if bias is None else bias.view
    own, zero_points = bias.scales.astype(np.float64), bias.zero_points
    if own.size not in (1, bias.size):
        return bias.view
    if (np.abs(own - scales) <= BIAS_TOLERANCE * np.abs(scales)).all() and not zero_points.any():
        return bias.view
    if not bias.is_constant:
        raise ModelError(
            f"{bias} needs the input's scale times the weights', and no zero point; give it those"
        )
    codes = bias.view.array().reshape(-1)
    real = (codes - zero_points) * own
    wrong = np.abs(real - codes * scales) > np.maximum(step / 2, np.abs(real) * BIAS_TOLERANCE)
    if not wrong.any():
        return bias.view
    node.departs("ignores the bias's scale, which is not the input's times the weights'")
    rescaled = np.clip(round_away(real / scales), -(2**61), 2**61).astype(np.int64)
    return View.of(np.where(wrong, rescaled, codes))


class Sums(NamedTuple):
    """How to compute and rescale a layer's integer sums so that nothing overflows."""

    dtype: DTypeLike  # of the accumulators
    bias: View | None
    requantize: Formula
    factor: Multiplier  # the second and third arguments of `requantize`


def plan_sums(node: Node, x: Tensor, weights: View, bias: View | None, ratio: ArrayLike, wide: bool) -> Sums:
    """For centred `weights` whose first axis is the channel. `wide` asks for TFLite's int64 rounding."""
    factor = multiplier(ratio, -62)
    channels, offsets = weights.shape[0], np.zeros(1)
    if bias is not None and bias.is_constant:
        offsets = np.abs(bias.array().astype(np.float64)).reshape(-1)
    peak = 1 << 8 * weights.dtype.itemsize - 1
    if weights.dtype == np.int16 and weights.size:  # centred bytes use little of that range
        peak = max(map(abs, value_range(weights)))
    largest = offsets + float(max_centred(x) * (weights.size // max(channels, 1)) * peak)
    if weights.is_constant and overflows(factor, largest, wide):  # the cheap bound is too loose
        totals = np.abs(weights.array(), dtype=np.int32).sum(tuple(range(1, weights.ndim)), np.float64)
        largest = offsets + max_centred(x) * totals
    # TFLite drops a factor under 2**-32, which is right unless the sums are large enough to make up for it.
    negligible = (largest if factor.shift.ndim else largest.max(initial=0)) * 2.0**factor.shift <= 1
    drop = (factor.shift < -31) & negligible
    factor = Multiplier(*(np.where(drop, 0, part).astype(np.int32) for part in factor))
    dtype = integer_type(largest.max(initial=0)) if bias is None or bias.is_constant or not wide else np.int64
    if bias is not None and bias.is_constant:
        bias = View.of(bias.array(), dtype)
    return Sums(dtype, bias, requantizer(node, factor, largest, wide), factor)


def accumulate(
    program: Program,
    x: View,
    weights: View,
    axes: int = 1,
    zero_point: int = 0,
    bias: View | None = None,
    dtype: DTypeLike = np.int32,
) -> tuple[View, View]:
    """`sum((x - zero_point) * weights) + bias` as two terms, for the caller's next map to add.

    The first is the product of the raw codes. The weights have no zero point: `centre` them first.
    """
    offset = View.of(0, dtype) if bias is None else bias
    if zero_point:
        totals = _totals(program, weights, axes, dtype)
        offset = precompute(program, lambda base, n: base.astype(dtype) - n * zero_point, offset, totals)
    return program.contract(x, weights, axes, dtype), offset


def quantize_rows(program: Program, x: View, asymmetric: bool, axes: int = 1) -> Rows:
    """Quantize floats to int8 at run time, each run of the last `axes` axes over its own range."""

    def extreme(ufunc: np.ufunc, values: View) -> View:
        return program.reduce(ufunc, values, range(-axes, 0))[(..., *[None] * axes)]

    if not asymmetric:
        largest = extreme(np.maximum, program.map(np.abs, x))
        inverse = program.map(lambda top: np.float32(127) / np.where(top > 0, top, np.float32(1)), largest)
        codes = program.map(lambda value, factor: _to_int8(value * factor), x, inverse)
        return Rows(codes, View.of(0, np.int8), program.map(lambda top: top / np.float32(127), largest))

    def step(low: Value, high: Value) -> Value:
        width = np.maximum(high, 0) - np.minimum(low, 0)
        return np.where(width == 0, 1.0, width.astype(np.float64) / 255)

    def zero_code(low: Value, high: Value, size: Value) -> Value:
        """Counted from the nearer end, which settles the tie that a symmetric range gives."""
        below, above = -np.minimum(low, 0) / size, np.maximum(high, 0) / size
        return _to_int8(np.where(128 + below < 127 + above, below - 128, 127 - above))

    ends = extreme(np.minimum, x), extreme(np.maximum, x)
    steps = program.map(step, *ends)
    zeros = program.map(zero_code, *ends, steps)
    scales = program.map(lambda size: size.astype(np.float32), steps)
    inverse = program.map(lambda scale: np.float32(1) / scale, scales)
    codes = program.map(
        lambda value, factor, code: convert(code + round_away(value * factor), np.int8), x, inverse, zeros
    )
    return Rows(codes, zeros, scales)


def hybrid_product(program: Program, rows: Rows, weights: View, scales: Operand, axes: int = 1) -> View:
    """The float32 product of `quantize_rows` and int8 weights, whose `scales` broadcast against it.

    The codes may have been replaced by a view of them that keeps the rows' axes in front.
    """
    assert rows.scale is not None
    sums = program.contract(rows.codes, weights, axes, np.int32)
    per_row = (*rows.scale.shape, *[1] * sums.ndim)[: sums.ndim]
    if rows.zero.ndim:
        totals = _totals(program, weights, axes, np.int32)
        zeros = rows.zero.reshape(*per_row)
        sums = program.map(lambda raw, code, total: raw - code * total, sums, zeros, totals)
    factors = rows.scale.reshape(*per_row), scales
    return program.map(lambda total, row, column: total.astype(np.float32) * column * row, sums, *factors)


def channel_scales(weights: Tensor, axis: int) -> Array:
    """The weights' one scale, or one for each channel along `axis`."""
    scales, quantization = weights.scales, weights.spec.quantization
    assert quantization is not None
    if scales.size > 1 and (scales.size, quantization.quantized_dimension) != (weights.shape[axis], axis):
        raise ModelError(
            f"{weights} has {scales.size} scales along axis {quantization.quantized_dimension},"
            f" but needs one, or {weights.shape[axis]} along axis {axis}"
        )
    return scales


def expect_hybrid_symmetric(weights: Tensor) -> None:
    if weights.zero_points.any():
        raise UnsupportedError(f"{weights} has a zero point, for a float input; quantize it symmetrically")


class Linear:
    """One layer's checked operands and arithmetic. The operator only arranges the views to multiply."""

    def __init__(
        self,
        node: Node,
        x: Tensor,
        weights: Tensor,
        bias: Tensor | None,
        channel_axis: int,
        scales: Array | None = None,
        rescales_in_float64: bool = False,
    ) -> None:
        """The output is already defined. `scales` stands in for the weights' own."""
        node.expect(x, *WEIGHT_TYPES)
        node.expect(weights, *WEIGHT_TYPES[x.dtype.name])
        self.x, self.weights, self.bias, self.output = x, weights, bias, node.output
        self.activation = fused_activation(node.options)
        self.is_hybrid = x.dtype.kind == "f" and weights.dtype.kind != "f"
        if scales is None:
            is_float = weights.dtype.kind == "f"
            scales = np.ones(1, np.float32) if is_float else channel_scales(weights, channel_axis)
        self.scales, self.rescales_in_float64 = scales, rescales_in_float64
        if self.is_hybrid:
            expect_hybrid_symmetric(weights)
        self.accumulator = _accumulator(node, x, weights, bias)
        if bias is not None:
            channels = weights.shape[channel_axis]
            node.require(bias.size == channels, f"{bias} has {bias.size} values for {channels} channels")
        self.node, self.channel_axis = node, channel_axis

    def operands(self, program: Program, x: View, asymmetric: bool, axes: int = 1) -> tuple[Rows, View]:
        """A view of the input, and the weights, ready to multiply. The rest is as for `quantize_rows`."""
        weights = self.weights.view
        if weights.dtype == np.float16:
            weights = precompute(program, lambda half: half.astype(np.float32), weights)
        if self.is_hybrid:  # old files label these signed bytes as uint8
            return quantize_rows(program, x, asymmetric, axes), weights.bitcast(np.int8)
        if self.accumulator is not np.float32:
            weights = centre(program, self.weights)
            self.sums = self._plan_sums(weights)
        return Rows(x, zero(self.x)), weights

    def _plan_sums(self, weights: View) -> Sums:
        node, axis, step = self.node, self.channel_axis, self.output.scale
        scales = self.x.scale * self.scales.astype(np.float64)
        self.ratio = scales / step if scales.size > 1 else scales.reshape(()) / step
        # BATCH_MATMUL's weights may have batch axes, which only make this bound on the sums looser.
        by_channel = weights.move_axis(axis, 0)
        bias = bias_codes(node, self.bias, scales, step)
        return plan_sums(node, self.x, by_channel, bias, self.ratio, self.accumulator is np.int64)

    def multiply(
        self, program: Program, rows: Rows, weights: View, axes: int, out: View, split: int = 1
    ) -> None:
        """Write the layer's result to `out`, whose last `split` axes are the channels."""
        channels = out.shape[-split:]
        scales = self.scales.reshape(channels if self.scales.size > 1 else ())
        if self.is_hybrid:
            self.finish(program, hybrid_product(program, rows, weights, scales, axes), out, split)
        elif self.accumulator is np.float32:
            self.finish(program, program.contract(rows.codes, weights, axes, np.float32), out, split)
        else:
            bias = None if self.sums.bias is None else self.sums.bias.reshape(*channels)
            terms = accumulate(program, rows.codes, weights, axes, self.x.zero_point, bias, self.sums.dtype)
            formula, factor = self._requantization()
            program.map(formula, *terms, *(part.reshape(scales.shape) for part in factor), out=out)

    def finish(self, program: Program, sums: View, out: View, split: int = 1) -> None:
        """Add the bias to float sums, and apply the activation."""
        activate = clamp(self.activation)
        if self.bias is None:
            program.map(activate, sums, out=out)
        else:
            bias = self.bias.view.reshape(*out.shape[-split:])
            program.map(lambda total, offset: activate(total + offset), sums, bias, out=out)

    def _requantization(self) -> tuple[Formula, Sequence[Array]]:
        """The formula from `accumulate`'s two terms to output codes, and its further operands."""
        rescale = self.sums.requantize
        codes = output_codes(self.output, self.activation)

        def as_float64(sums: Value, offset: Value, *factor: Value) -> Value:
            return requantize_as_float64(sums + offset, *factor, codes=codes)

        def in_fixed_point(sums: Value, offset: Value, mantissa: Value, shift: Value) -> Value:
            return rescale(sums + offset, mantissa, shift, *codes)

        if self.rescales_in_float64:
            return as_float64, split_float64(self.ratio)
        return in_fixed_point, self.sums.factor


def _accumulator(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None) -> DTypeLike:
    """The type of the sums, which must also hold the bias. For int16 it decides how results round."""
    if x.dtype != np.int16:
        dtype = np.float32 if x.dtype.kind == "f" else np.int32
        if bias is not None:
            node.expect(bias, dtype)
        return dtype
    if bias is None:
        narrow = getattr(node.options, "quantized_bias_type", None) == "INT32"
    else:
        node.expect(bias, np.int64, np.int32, np.int16)
        narrow = bias.dtype == np.int32
    return np.int32 if narrow and weights.dtype == np.int8 else np.int64


def _totals(program: Program, weights: View, axes: int, dtype: DTypeLike) -> View:
    summed = tuple(range(-axes, 0))
    if weights.is_constant:
        return View.of(weights.array().sum(summed, dtype))
    return program.reduce(np.add, weights, summed, dtype)


def _to_int8(x: Value) -> Value:
    return convert(round_away(x), np.int8)
