"""Rescaling in integers as TFLite Micro rounds it, but without overflow; and fused activations."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...backends import Array, Formula, Value, convert, multiply_high, requantize, round_away
from ...backends.scalars import INT32_MAX
from ...schema import ModelError
from ..core.node import Node, UnsupportedError
from ..core.tensor import Tensor
from . import fixed_point

ACTIVATION_BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}

LARGEST_RATIO = 2**40  # a larger one changes nothing, as every result but 0 already saturates
NARROW_TYPES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}
LARGEST_SCALED = INT32_MAX - 256  # to which a zero point can still be added


class Multiplier(NamedTuple):
    """Real factors as `mantissa * 2**(shift - 31)`, in int32 arrays: the arguments of `requantize`."""

    mantissa: Array
    shift: Array


class CodeLimits(NamedTuple):
    """An output's zero point and the bounds of its codes: the last arguments of `requantize`."""

    zero_point: int
    low: int
    high: int


def multiplier(real: ArrayLike, least_shift: int = -31) -> Multiplier:
    """Split one factor, or one for each channel. A factor that needs less than `least_shift` becomes 0."""
    fraction, shift = np.frexp(np.clip(np.asarray(real, np.float64), -LARGEST_RATIO, LARGEST_RATIO))
    if not np.isfinite(real).all():
        raise ModelError("the ratio of its scales is not finite; convert the model again")
    mantissa = np.copysign(np.floor(np.abs(fraction) * 2.0**31 + 0.5), fraction)
    carry = np.abs(mantissa) == 2.0**31
    mantissa, shift = np.where(carry, mantissa / 2, mantissa), shift + carry
    parts = (np.where(shift < least_shift, 0, part).astype(np.int32) for part in (mantissa, shift))
    return Multiplier(*parts)


def requantize_wide(x: Value, mantissa: Value, shift: Value, zero_point: int, low: int, high: int) -> Value:
    """TFLite's rounding for int64 accumulators: a 16-bit multiplier, and one rounding.

    It needs `abs(x) <= 2**47`, and a shift from -31 to 14.
    """
    short = np.minimum((mantissa.astype(np.int64) + (1 << 15)) >> 16, 32767)
    if x.dtype == np.int32 and isinstance(shift, np.ndarray) and shift.max(initial=-2) <= -2:
        halves = multiply_high(x, (short << 16).astype(np.int32)) >> (-2 - shift)  # the same, in 32 bits
        return np.clip((halves + (1 + 2 * zero_point)) >> 1, low, high)
    right = 15 - shift.astype(np.int64)
    scaled = (x.astype(np.int64) * short + (1 << (right - 1))) >> right
    return np.clip(scaled + zero_point, low, high).astype(np.int32)


def saturating_requantize(
    x: Value, mantissa: Value, shift: Value, zero_point: int, low: int, high: int
) -> Value:
    """`requantize` for any int64 and any shift. It gives the same answer wherever that does not overflow."""
    beyond = 2 * (high - low + abs(zero_point))
    if isinstance(shift, np.ndarray) and ((shift <= 0) & (mantissa * 2.0**shift > beyond)).all():
        narrow = np.clip(x, -LARGEST_SCALED, LARGEST_SCALED).astype(np.int32)  # the rest saturates anyway
        return requantize(narrow, mantissa, shift, zero_point, low, high)
    shift = shift.astype(np.int64)
    x = _shift_left(x, np.maximum(shift, 0), 2**61)
    product = (x >> 31) * mantissa + fixed_point.multiply(x & (2**31 - 1), mantissa)
    scaled = fixed_point.shift_right(product, np.maximum(-shift, 0))
    return np.clip(scaled + zero_point, low, high).astype(np.int32)


def saturating_requantize_wide(x: Value, mantissa: Value, shift: Value, *codes: int) -> Value:
    """`requantize_wide` for any int64 and any shift."""
    usual = np.clip(shift, -31, 14)
    excess = (shift - usual).astype(np.int64)
    x = _shift_left(x >> np.maximum(-excess, 0), np.maximum(excess, 0), 2**47)
    return requantize_wide(x, mantissa, usual, *codes)


def split_float64(ratio: Array) -> tuple[Array, Array, Array]:
    """Positive factors as `(high + low / 2**26) / 2**right`, exactly, for `requantize_as_float64`."""
    fraction, exponent = np.frexp(np.minimum(ratio, 2**17))  # at which all but 0 saturates
    high, low = np.divmod(np.ldexp(fraction, 53).astype(np.int64), 1 << 26)
    return np.asarray(high), np.asarray(low), np.asarray(27 - exponent, np.int64)


def requantize_as_float64(x: Value, *factor: Value, codes: CodeLimits) -> Value:
    """`round_away(float64(x) * ratio)` in integers. A sum of over 35 bits first loses its lowest ones."""
    (high, low, right), size = factor, np.abs(x.astype(np.int64))
    if x.dtype.itemsize > 4:
        excess = np.maximum(fixed_point.top_bit(size) - 34, 0)
        size, right = size >> excess, np.maximum(right - excess, 1)
    # A float64 product has 53 bits, so one that is half a last bit short of a tie is rounded up to it.
    half_bit = 1 << fixed_point.top_bit(size * high + (size * low >> 26)) >> 27
    product = size * high + ((size * low + half_bit) >> 26)
    scaled = ((product >> (right - 1)) + 1) >> 1
    return np.clip(np.where(x < 0, -scaled, scaled) + codes.zero_point, codes.low, codes.high)


def _shift_left(x: Value, bits: Value, limit: int) -> Value:
    return np.minimum(np.maximum(x.astype(np.int64), -(limit >> bits)), limit >> bits) << bits


def requantizer(node: Node, factor: Multiplier, largest: ArrayLike, wide: bool = False) -> Formula:
    """The fastest `requantize` (or `requantize_wide`) that is right for magnitudes up to `largest`."""
    if not overflows(factor, largest, wide):
        return requantize_wide if wide else requantize
    node.departs("overflows its integers on large enough inputs, with these scales and sizes")
    return saturating_requantize_wide if wide else saturating_requantize


def overflows(factor: Multiplier, largest: ArrayLike, wide: bool = False) -> bool:
    """Whether TFLite's integers are too narrow to rescale some magnitude up to `largest`."""
    bound, shift = np.asarray(largest, np.float64), factor.shift
    if wide:
        return bool(((bound > 2**47) | (bound * 2.0**shift >= 2**31) | (shift > 14) | (shift < -31)).any())
    scaled = bound * np.ldexp(np.abs(factor.mantissa), shift - 31)
    return bool(((bound * 2.0 ** np.maximum(shift, 0) >= 2**31) | (scaled > LARGEST_SCALED)).any())


def scale_by(node: Node, ratio: float, largest: int, codes: CodeLimits) -> Formula:
    """A formula that multiplies integers, of magnitudes up to `largest`, by `ratio` and gives codes."""
    factor = multiplier(ratio, -31 if largest < 2**31 else -62)
    apply = requantizer(node, factor, largest)
    return lambda x: apply(x, *factor, *codes)


def max_centred(tensor: Tensor) -> int:
    """The greatest distance of a code from the tensor's zero point."""
    limits, zero_points = np.iinfo(tensor.dtype), tensor.zero_points
    return max(limits.max - int(zero_points.min()), int(zero_points.max()) - limits.min)


def integer_type(largest: float) -> type[np.signedinteger]:
    """int32 if that holds magnitudes up to `largest`, else int64."""
    return np.int32 if largest < 2**31 else np.int64


def quantize(x: Value, scale: Value, zero_point: Value, dtype: DTypeLike) -> Value:
    """Real values to codes: divided in float32, ties away from zero, saturated. NaN gives the code 0."""
    steps = round_away(x.astype(np.float32) / _float32(scale))
    return convert(steps + _float32(zero_point), dtype)


def dequantize(x: Value, scale: Value, zero_point: Value) -> Value:
    """Codes to float32. TFLite multiplies in float64, which for narrow codes is exact, so rounds the same."""
    if x.dtype.itemsize > 2:
        return ((x.astype(np.float64) - zero_point) * _float32(scale)).astype(np.float32)
    return (x.astype(np.float32) - _float32(zero_point)) * _float32(scale)


def _float32(value: Value) -> Value:
    return np.float32(value) if isinstance(value, int | float) else value.astype(np.float32)


def channel_parameters(tensor: Tensor) -> tuple[Array, Array]:
    """Scales and zero points, shaped to broadcast against the tensor."""
    scales, zero_points = tensor.scales, tensor.zero_points
    if scales.size == 1:
        return scales.reshape(()), np.array(tensor.zero_point)
    assert tensor.spec.quantization is not None
    axis = tensor.spec.quantization.quantized_dimension if tensor.ndim > 1 else 0
    if tensor.shape[axis : axis + 1] != scales.shape:
        raise ModelError(f"{tensor} of shape {list(tensor.shape)} has {scales.size} scales along axis {axis}")
    shape = (-1, *[1] * (tensor.ndim - axis - 1))
    return scales.reshape(shape), zero_points.reshape(shape)


def expect_symmetric(*tensors: Tensor) -> None:
    for tensor in tensors:
        if tensor.zero_point:
            raise ModelError(f"{tensor} has the zero point {tensor.zero_point}; quantize it symmetrically")


def has_quantization(tensor: Tensor, scale: float, zero_point: int) -> bool:
    return math.isclose(tensor.scale, scale, rel_tol=1e-3) and tensor.zero_point == zero_point


def expect_quantization(tensor: Tensor, scale: float, zero_point: int) -> None:
    """For outputs whose quantization the format fixes."""
    if not has_quantization(tensor, scale, zero_point):
        raise ModelError(
            f"{tensor} has scale {tensor.scale:g} and zero point {tensor.zero_point},"
            f" but needs {scale:g} and {zero_point}; give it those, and change them with a QUANTIZE"
        )


def expect_unquantized(*tensors: Tensor) -> None:
    """For operators that have no quantized form: each code must be the number that it stands for."""
    for tensor in tensors:
        if tensor.holds_codes and ((tensor.scales != 1).any() or tensor.zero_points.any()):
            raise UnsupportedError(
                f"{tensor} is quantized; convert the model so that this operator stays float32"
            )


def activation_bounds(activation: str) -> tuple[float, float]:
    if activation not in ACTIVATION_BOUNDS:
        raise UnsupportedError(f"the fused activation {activation}; make it an operator of its own")
    return ACTIVATION_BOUNDS[activation]


def output_codes(output: Tensor, activation: str = "NONE") -> CodeLimits:
    """A quantized output's zero point, and the codes that its type and fused activation allow."""
    with np.errstate(over="ignore"):
        bounds = np.array(activation_bounds(activation), np.float32)
        low, high = saturate(quantize(bounds, output.scale, output.zero_point, output.dtype), output)
    return CodeLimits(output.zero_point, int(low), int(high))


def code_range(tensor: Tensor) -> tuple[int, int]:
    """The lowest and highest code of the tensor's type."""
    return NARROW_TYPES.get(tensor.spec.type) or (np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)


def saturate(x: Value, output: Tensor) -> Value:
    """Keep values within a type that is narrower than the byte which holds it."""
    return np.clip(x, *NARROW_TYPES[output.spec.type]) if output.spec.type in NARROW_TYPES else x


def clamp(activation: str) -> Formula:
    """A fused activation on floats or plain integers."""
    low, high = activation_bounds(activation)

    def formula(x: Value) -> Value:
        if low > -math.inf:
            x = np.maximum(x, x.dtype.type(max(low, 0) if x.dtype.kind == "u" else low))
        return np.minimum(x, x.dtype.type(high)) if high < math.inf else x

    return formula


def rescale(node: Node, activation: str = "NONE") -> Formula:
    """From the codes of a node's first input to those of its output, rounded as TFLite rounds."""
    x, codes = node.input(0), output_codes(node.output, activation)
    zero_point = x.zero_point
    if x.scale == node.output.scale and x.dtype.itemsize < 4:
        return lambda code: np.clip(centred(code, zero_point - codes.zero_point), codes.low, codes.high)
    largest = max_centred(x) if zero_point or x.dtype.itemsize < 4 else 2**31 - 1
    scale = scale_by(node, x.scale / node.output.scale, largest, codes)
    return lambda code: scale(centred(code, zero_point, integer_type(largest)))


def running_sum(node: Node, count: int) -> tuple[Formula, Formula]:
    """Formulas from the first input's codes to terms, and from a sum of `count` terms to output codes.

    They round as TFLite Micro's ADD_N and CUMSUM do, which give each term 19 more bits.
    """
    x = node.input(0)
    if x.zero_point:
        node.departs("subtracts the input's zero point once too often")
    if x.scale >= node.output.scale * 2**19:
        node.departs("aborts, as the output's scale is too fine for that of the input")
    largest = count * max_centred(x) << 19
    finish = scale_by(node, x.scale / node.output.scale / 2**19, largest, output_codes(node.output))
    return lambda code: centred(code, x.zero_point, integer_type(largest)) << 19, finish


def centred(x: Value, zero_point: int, dtype: DTypeLike = np.int32) -> Value:
    """Codes less their zero point."""
    return x.astype(dtype) - zero_point if zero_point else x.astype(dtype)
