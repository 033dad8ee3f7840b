"""TFLite Micro's way from real scales to integer arithmetic, and fused activations."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...backends import Array, Formula, Value, convert, requantize, round_away
from ...schema import ModelError
from ..core.node import UnsupportedError
from ..core.tensor import Tensor

ACTIVATION_BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}

NARROW_TYPES = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1)}


class Multiplier(NamedTuple):
    """Real factors as `mantissa * 2**(shift - 31)`, in int32 arrays: the arguments of `requantize`."""

    mantissa: Array
    shift: Array


class Codes(NamedTuple):
    """Where an output's codes lie: the last arguments of `requantize`."""

    zero_point: int
    low: int
    high: int


def multiplier(real: ArrayLike) -> Multiplier:
    """Split one factor, or one for each channel."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    if not np.isfinite(fraction).all() or shift.max(initial=0) > 30:
        raise ModelError(f"its scales have a ratio of {np.abs(real).max():g}, too large for int32 arithmetic")
    mantissa = round_away(fraction * 2.0**31)
    carry = np.abs(mantissa) == 2.0**31
    mantissa, shift = np.where(carry, mantissa / 2, mantissa), shift + carry
    return Multiplier(*(np.where(shift < -31, 0, part).astype(np.int32) for part in (mantissa, shift)))


def requantize_wide(x: Value, mantissa: Value, shift: Value, zero_point: int, low: int, high: int) -> Value:
    """As `requantize`, for int64 accumulators: a 16-bit multiplier, and one rounding."""
    short = np.minimum((mantissa.astype(np.int64) + (1 << 15)) >> 16, 32767)
    right = np.maximum(15 - shift.astype(np.int64), 1)
    scaled = ((x.astype(np.int64) * short + (1 << (right - 1))) >> right).astype(np.int32)
    return np.clip(scaled + zero_point, low, high)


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
            raise ModelError(
                f"{tensor} has the zero point {tensor.zero_point}, but as {tensor.dtype} needs 0"
            )


def has_quantization(tensor: Tensor, scale: float, zero_point: int) -> bool:
    return math.isclose(tensor.scale, scale, rel_tol=1e-3) and tensor.zero_point == zero_point


def expect_quantization(tensor: Tensor, scale: float, zero_point: int) -> None:
    """For kernels that cannot rescale."""
    if not has_quantization(tensor, scale, zero_point):
        raise ModelError(
            f"{tensor} has scale {tensor.scale:g} and zero point {tensor.zero_point},"
            f" but needs {scale:g} and {zero_point}"
        )


def activation_bounds(activation: str) -> tuple[float, float]:
    if activation not in ACTIVATION_BOUNDS:
        raise UnsupportedError(f"the fused activation {activation}; make it an operator of its own")
    return ACTIVATION_BOUNDS[activation]


def output_codes(output: Tensor, activation: str = "NONE") -> Codes:
    """A quantized output's zero point, and the codes that its type and fused activation allow."""
    with np.errstate(over="ignore"):
        bounds = np.array(activation_bounds(activation), np.float32)
        low, high = saturate(quantize(bounds, output.scale, output.zero_point, output.dtype), output)
    return Codes(output.zero_point, int(low), int(high))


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


def rescale(source: Tensor, output: Tensor, activation: str = "NONE") -> Formula:
    """From one quantized tensor's codes to another's."""
    factor, codes = multiplier(source.scale / output.scale), output_codes(output, activation)
    zero_point = source.zero_point
    if source.scale == output.scale and source.dtype.itemsize < 4:
        return lambda x: np.clip(centred(x, zero_point - codes.zero_point), codes.low, codes.high)
    return lambda x: requantize(centred(x, zero_point), *factor, *codes)


def centred(x: Value, zero_point: int) -> Value:
    """Codes less their zero point, in int32."""
    return x.astype(np.int32) - zero_point if zero_point else x.astype(np.int32)
