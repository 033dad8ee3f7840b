"""Repairs of the layers that have weights."""

import math

import numpy as np

from ....models.values import TensorRef
from ....ops.nn.transpose_conv import MEDIAPIPE_OPTIONS, MEDIAPIPE_PADDINGS
from ....ops.numerics.linear import bias_codes
from ....ops.numerics.window import Window
from ....schema import Quantization
from ...graph.nodes import is_constant
from .faults import Fault, Rebuilt, mends, reshape

LSTM_INPUTS = 24


@mends("UNIDIRECTIONAL_SEQUENCE_LSTM", "inputs")
def complete_lstm_inputs(fault: Fault) -> Rebuilt:
    """Files from before layer normalization list 20 inputs."""
    return fault.same_operator(*fault.inputs, *[None] * (LSTM_INPUTS - len(fault.inputs)))


@mends("CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV", "bias", "option")
def add_bias(fault: Fault) -> Rebuilt:
    assert fault.node.registration.weights
    position = fault.node.registration.weights.bias
    if fault.node.has(position):
        return None
    return fault.same_operator(*fault.inputs[:position], _zero_bias(fault))


@mends("CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV")
def rescale_bias(fault: Fault) -> Rebuilt:
    """The converter gives a layer that is used twice one bias, whose scale fits only one of its inputs."""
    assert fault.node.registration.weights
    if not fault.mentions("bias's scale"):
        return None
    at, prepared = fault.node.registration.weights.bias, fault.prepared
    bias, scales = prepared.input(at), fault.x.trials[0].scale * prepared.input(1).scales.astype(np.float64)
    codes = bias_codes(prepared, bias, scales, prepared.output.scale)
    if not (codes and bias.is_constant) or (codes.array() != codes.array().astype(bias.dtype)).any():
        return None
    new = fault.b.constant(codes.array().astype(bias.dtype), quantization=(scales, 0))
    return fault.same_operator(*fault.inputs[:at], new)


@mends("FULLY_CONNECTED", "rank")
def flatten_rows(fault: Fault) -> Rebuilt:
    x, weights, *bias = fault.inputs
    rows = reshape(fault.b, x, [math.prod(fault.output.shape[:-1]), weights.shape[1]])
    return fault.same_operator(rows, weights, *bias, keep_num_dims=False)


@mends("BATCH_MATMUL", "rank")
def flatten_batches(fault: Fault) -> Rebuilt:
    """One batch axis is enough if each input has either a single matrix, or one for every product."""
    counts = [math.prod(x.shape[:-2]) for x in fault.inputs]
    if not {*counts} <= {1, math.prod(fault.output.shape[:-2])}:
        return None
    pairs = zip(fault.inputs, counts, strict=True)
    return fault.same_operator(*(reshape(fault.b, x, [count, *x.shape[-2:]]) for x, count in pairs))


@mends("FULLY_CONNECTED", "quantization", "bias")
def dense_as_convolution(fault: Fault) -> Rebuilt:
    """CMSIS-NN's int16 convolution takes a scale for each channel and any bias, and rounds alike."""
    b, x, weights = fault.b, fault.x, fault.prepared.input(1)
    if (x.spec.type, weights.spec.type, fault.output.type) != ("INT16", "INT8", "INT16"):
        return None
    if not _has_constant_parameters(fault) or weights.zero_points.any():
        return None
    units, depth = weights.shape
    filters = _new_parameter(fault, 1, weights.view.array().reshape(units, 1, 1, depth), np.arange(units))
    picture = reshape(b, x, [1, 1, x.trials[0].size // depth, depth])
    bias = fault.inputs[2] if fault.node.has(2) else _zero_bias(fault)
    activation = fault.node.activation
    return b.conv_2d(picture, filters, bias, padding="VALID", activation=activation, **fault.like_output)


@mends("CONV_2D", "option")
def split_groups(fault: Fault) -> Rebuilt:
    b, weights = fault.b, fault.prepared.input(1)
    groups = fault.x.shape[-1] // weights.shape[-1]
    if groups == 1 or not _has_constant_parameters(fault) or not fault.node.has(2):
        return None
    results = []
    parts = b.split(3, fault.x, outputs=groups)
    for x, rows in zip(parts, np.split(np.arange(weights.shape[0]), groups), strict=True):
        values = {at: fault.prepared.input(at).view.array()[rows] for at in (1, 2)}
        parameters = [_new_parameter(fault, at, part, rows) for at, part in values.items()]
        results.append(fault.same_operator(x, *parameters))
    return b.concatenation(*results, axis=3)


@mends("Convolution2DTransposeBias")
def builtin_transpose_conv(fault: Fault) -> Rebuilt:
    x, weights, *bias = fault.inputs
    code, across, down = MEDIAPIPE_OPTIONS.unpack_from(fault.node.operator.custom_options)
    options = {"padding": MEDIAPIPE_PADDINGS[code], "stride": (down, across)}
    return fault.b.transpose_conv(fault.output.shape, weights, x, *bias, **options, **fault.like_output)


@mends("TRANSPOSE_CONV", "shape", "bias")
def transpose_conv_as_convolution(fault: Fault) -> Rebuilt:
    """The outputs at each offset within a stride are an ordinary convolution of the input.

    One convolution computes all the offsets as separate channels, which are then interleaved and cropped.
    """
    b, x, weights = fault.b, fault.x, fault.prepared.input(1).view
    if not _has_constant_parameters(fault) or fault.prepared.input(1).zero_points.any():
        return None
    (filters, *size, depth), (batch, *cells, _) = weights.shape, fault.output.shape
    window = Window.from_options(fault.prepared.options, size)
    strides, crops = np.array(window.strides), np.array(window.paddings(tuple(cells)))[:, 0]
    taps, blocks = -(-np.array(size) // strides), -(-(crops + cells) // strides)

    # Tap t of a kernel serves the offset t % stride. A convolution meets those taps in reverse order.
    whole = np.pad(weights.array(), [(0, 0), *((0, more) for more in taps * strides - size), (0, 0)])
    phases = whole.reshape(filters, taps[0], strides[0], taps[1], strides[1], depth)[:, ::-1, :, ::-1]
    rows = np.tile(np.arange(filters), strides.prod())
    by_offset = phases.transpose(2, 4, 0, 1, 3, 5).reshape(len(rows), *taps, depth)
    kernel = _new_parameter(fault, 1, by_offset, rows)
    bias = (fault.inputs[3] if fault.node.has(3) else _zero_bias(fault)).trials[0]
    biases = b.constant(bias.view.array().ravel()[rows], quantization=_picked(bias.spec.quantization, rows))

    after = np.maximum(blocks - x.shape[1:3], 0)
    x = b.pad(x, [[0, 0], *np.transpose([taps - 1, after]).tolist(), [0, 0]])
    y = b.conv_2d(x, kernel, biases, padding="VALID", activation=fault.node.activation, **fault.like_output)
    (height, width), (down, across) = y.shape[1:3], window.strides
    y = b.transpose(reshape(b, y, [batch * height, width, down, across * filters]), [0, 2, 1, 3])
    y = reshape(b, y, [batch, height * down, width * across, filters])
    return y if y.shape == fault.output.shape else b.slice(y, [0, *crops.tolist(), 0], fault.output.shape)


def _has_constant_parameters(fault: Fault) -> bool:
    return all(is_constant(fault.b.model, x.spec) for x in fault.inputs[1:] if x and x is not fault.x)


def _new_parameter(fault: Fault, position: int, values: np.ndarray, rows: np.ndarray) -> TensorRef:
    """New weights or a new bias, whose output channels are these `rows` of the old."""
    old = fault.node.input(position)
    return fault.b.constant(values, old.type, quantization=_picked(old.quantization, rows))


def _picked(quantization: Quantization | None, rows: np.ndarray) -> Quantization | None:
    """The quantization of these rows, with a scale for each, as a convolution needs."""
    if not quantization or not quantization.scale.size:
        return None
    scales, zero_points = quantization.scale, np.resize(quantization.zero_point, quantization.scale.size)
    return Quantization(scales.take(rows, mode="wrap"), zero_points.take(rows, mode="wrap"))


def _zero_bias(fault: Fault) -> TensorRef:
    """Zeros, of the type that leaves the layer's rounding as it is."""
    x, channels = fault.x, fault.output.shape[-1]
    if not x.quantization:
        return fault.b.constant(np.zeros(channels, np.float32))
    is_wide = x.dtype == np.int16 and fault.node.option("quantized_bias_type") != "INT32"
    scales = x.quantization[0] * fault.prepared.input(1).scales
    return fault.b.constant(np.zeros(channels, np.int64 if is_wide else np.int32), quantization=(scales, 0))
