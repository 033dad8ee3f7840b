"""Repairs of activations and other arithmetic."""

import itertools
import math

import numpy as np

from ....models.values import TensorRef
from ....ops.numerics.quantization import ACTIVATION_BOUNDS, output_codes
from ....schema import Quantization
from ...graph.nodes import is_constant
from .faults import Fault, Rebuilt, is_arithmetic, mends, reshape


@mends()
def separate_activation(fault: Fault) -> Rebuilt:
    """The operator's result already has the output's scale, so an activation after it only clamps."""
    activation = fault.node.activation
    if activation == "NONE" or activation not in ACTIVATION_BOUNDS or not fault.mentions("fused activation"):
        return None
    return fault.b.op(activation, fault.same_operator(*fault.inputs, fused_activation_function="NONE"))


@mends("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1")
def bound_by_extremes(fault: Fault) -> Rebuilt:
    b, x, bounds = fault.b, fault.x, ACTIVATION_BOUNDS[fault.node.name]
    if x.spec.type not in ("FLOAT32", "INT16", "INT32"):
        return None
    if fault.prepared.output.holds_codes:
        if x.quantization != b.tensor(fault.node.writes[0]).quantization:
            x = b.quantize(x, **fault.like_output)
        bounds = output_codes(fault.prepared.output, fault.node.name)[1:]
    x = b.maximum(x, x.dtype.type(bounds[0]))
    return b.minimum(x, x.dtype.type(bounds[1])) if math.isfinite(bounds[1]) else x


@mends("GELU")
def expand_gelu(fault: Fault) -> Rebuilt:
    """Only the approximate GELU can be written out, as TFLite Micro has no error function."""
    b, x = fault.b, fault.x
    if x.dtype != np.float32 or not fault.node.option("approximate"):
        return None
    factor = math.sqrt(2 / math.pi)
    argument = b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715 * factor), factor))
    return b.mul(x, b.add(b.mul(b.tanh(argument), 0.5), 0.5))


@mends("POW")
def expand_power(fault: Fault) -> Rebuilt:
    """A small whole exponent, or one half."""
    b, (x, exponent) = fault.b, fault.inputs
    if x.dtype != np.float32 or not is_constant(b.model, exponent.spec) or exponent.trials[0].size != 1:
        return None
    power = exponent.trials[0].view.array().item()
    if abs(power) not in (0.5, *range(1, 9)):
        return None
    result: TensorRef = b.sqrt(x) if abs(power) == 0.5 else x
    for _ in range(1, int(abs(power))):
        result = b.mul(result, x)
    return result if power > 0 else b.div(1.0, result)


@mends("SELECT")
def select_v2(fault: Fault) -> Rebuilt:
    """SELECT matches a short condition with the first axis, and SELECT_V2 with the last."""
    condition, *choices = fault.inputs
    shape = (*condition.shape, *[1] * (len(fault.output.shape) - len(condition.shape)))
    return fault.b.select_v2(reshape(fault.b, condition, shape), *choices, **fault.like_output)


@mends("SELECT_V2", "type")
def select_by_arithmetic(fault: Fault) -> Rebuilt:
    """Keras wraps an Embedding's negative indices with a choice between int32 values."""
    b, (condition, x, y) = fault.b, fault.inputs
    if x.dtype != np.int32 or x.quantization:
        return None
    is_first = b.cast(condition, dtype=np.int32)
    return b.add(b.mul(x, is_first), b.mul(y, b.sub(1, is_first)))


@mends("CAST", "type")
def dequantize_bytes(fault: Fault) -> Rebuilt:
    """A model that takes a camera's uint8 pixels starts by casting them, as DEQUANTIZE does at scale 1."""
    b, x = fault.b, fault.x
    if x.dtype != np.uint8 or x.quantization or fault.output.type != "FLOAT32":
        return None
    return b.dequantize(b.reshape(x, x.shape, quantization=(1.0, 0)))


@mends("REDUCE_ANY")
def any_as_all(fault: Fault) -> Rebuilt:
    b, (x, axes) = fault.b, fault.inputs
    return b.logical_not(b.reduce_all(b.logical_not(x), axes, keep_dims=fault.node.option("keep_dims")))


@mends("", "rank")
def merge_axes(fault: Fault) -> Rebuilt:
    """Neighbouring axes along which the same inputs are broadcast can be one axis."""
    rank = len(fault.output.shape)
    if not is_arithmetic(fault.node) or rank <= 4:
        return None
    padded = np.array([(1,) * (rank - len(x.shape)) + x.shape for x in fault.inputs])
    axes = [sizes for sizes in padded.T if sizes.max() > 1] or [padded[:, 0]]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda sizes: str(sizes > 1))]
    shapes = np.transpose([np.prod(run, 0) for run in runs]).tolist()
    if len(shapes[0]) > 4:  # the inputs take turns at being broadcast, so they are spread out in full
        shape = fault.output.shape
        spread = [x if x.shape == shape else fault.b.broadcast_to(x, list(shape)) for x in fault.inputs]
        return fault.same_operator(*(reshape(fault.b, x, [math.prod(shape)]) for x in spread))
    return fault.same_operator(*(reshape(fault.b, *pair) for pair in zip(fault.inputs, shapes, strict=True)))


@mends("MEAN SUM", "arithmetic")
def saturate_sum(fault: Fault) -> Rebuilt:
    """The output's scale is so fine that any sum but 0 saturates, as in a mean of centred data.

    A coarser scale that still saturates gives the same codes, without the overflow.
    """
    b, x, output = fault.b, fault.prepared.input(0), fault.prepared.output
    terms = x.size // output.size if fault.node.name == "MEAN" else 1
    coarser = x.scale / terms / 2 ** (8 * x.dtype.itemsize)
    if output.scale > coarser / 2:
        return None
    codes = fault.same_operator(*fault.inputs, quantization=(coarser, output.zero_point))
    # A tensor without a scale stands between the two scales, so that no runtime converts the codes.
    return b.reshape(codes, codes.shape, quantization=Quantization())
