"""How TFLite Micro differs when it is built with CMSIS-NN, as most Cortex-M firmware is."""

from collections.abc import Iterator

from ...backends.planner import align
from ...schema import Model
from ..graph.nodes import StoredNode, byte_size, element_count
from . import kernels
from .findings import Reason
from .operands import QUANTIZED, channels, integers, operands, zero_point

_LSTM_PARAMETER_BYTES = 320
_HELIUM_DEPTHWISE_CHANNELS = 124  # how many its depthwise convolution takes at a time


def differences(model: Model, node: StoredNode, earlier_buffers: int) -> Iterator[Reason]:
    """Where an operator that the reference kernels accept fails, or gives another answer.

    `earlier_buffers` is how many scratch buffers the operators before it ask for.
    """
    data, weights, _, output = operands(node)
    rank, is_int8, is_int16 = len(output.shape), data.type == "INT8", data.type == "INT16"
    is_offset = is_int16 and any(zero_point(x) for x in (data, weights, output) if x.type == "INT16")
    is_grouped = data.type in QUANTIZED and data.shape[-1:] != weights.shape[-1:]
    match node.name:
        case "ADD" | "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if is_offset:
            yield "quantization", "refuses INT16 data whose zero point is not 0"
        case "FULLY_CONNECTED":
            yield from _fully_connected(node, earlier_buffers)
        case "CONV_2D" if is_grouped and not (data.type == weights.type == "INT8" and node.has(2)):
            yield "option", "computes a convolution in groups wrongly, unless it is INT8 and has a bias"
        case "CONV_2D" if is_int16 and not node.has(2) and node.option("quantized_bias_type") != "INT32":
            yield "bias", "sums INT16 data in 32 bits when there is no bias, which rounds differently"
        case "TRANSPOSE_CONV" if data.type in QUANTIZED:
            if node.activation != "NONE":
                yield "activation", "ignores the fused activation"
            if is_int16 and not node.has(3):
                yield "bias", "halts on INT16 data without a bias"
            if is_int8 and not _uses_convolution(node) and not _fits_rolling_buffer(node):
                yield "shape", "gives wrong values or overruns a buffer with these strides and sizes"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if data.type in QUANTIZED:
            yield "state", "forgets the state at every Invoke, so only the first one gives minirt's answer"
        case "SVDF" if zero_point(node.input(4)):
            yield "quantization", "ignores the state's zero point"
        case "SVDF" if node.input(4).type == "INT8":
            yield "state", "lets an INT8 state wrap around where it should saturate"
        case "SOFTMAX" if is_int16 and element_count(data, -1) == 1:
            yield "shape", "gives -1 for a row of one INT16 score, where it should give 1"
        case "BATCH_MATMUL" | "MAXIMUM" | "MINIMUM" if rank > 4:
            yield "rank", "halts on more than 4 dimensions"
        case "PAD" | "PADV2" if is_int8 and element_count(output, 0, -4) > 1:
            yield "rank", "pads only the last 4 dimensions of INT8 data, and drops the rest"
        case "TRANSPOSE" if is_int8 and rank > 4:
            yield "rank", "gives wrong values for INT8 data of more than 4 dimensions"
        case "TRANSPOSE" if is_int8 and integers(model, weights) in ([0, 1], [0, 1, 2, 3]):
            yield "option", "may swap the last two axes when the permutation changes nothing"


def _fully_connected(node: StoredNode, earlier_buffers: int) -> Iterator[Reason]:
    data, weights, bias, output = operands(node)
    if not 2 <= len(output.shape) <= 4:
        yield "rank", "halts unless the result has 2 to 4 dimensions"
    if data.type == "INT16" and channels(weights) > 1:
        yield "quantization", "refuses weights with a scale for each channel on INT16 data"
    if data.type == "INT16" and bias.type == "INT32":
        yield "bias", "misreads an INT32 bias on INT16 data"
    if _is_pointwise(node) and channels(weights) == 1 and earlier_buffers < 4:
        # An assertion compares the index of its scratch buffer with 4, where it means 0.
        yield "rank", "halts when the result has over 2 dimensions and the weights have a single scale"


def _is_pointwise(node: StoredNode) -> bool:
    """Whether a FULLY_CONNECTED is run as a 1x1 convolution."""
    data, weights, _, output = operands(node)
    is_int8 = data.type == weights.type == "INT8"
    return is_int8 and len(output.shape) > 2 and element_count(weights, -1) % 4 == 0


def _uses_convolution(node: StoredNode) -> bool:
    """Whether a TRANSPOSE_CONV is run as a convolution with reversed weights."""
    stride = max(node.option("stride_h"), node.option("stride_w"))
    return bool(stride <= 2 and element_count(node.input(2), -1) > 16)


def _fits_rolling_buffer(node: StoredNode) -> bool:
    """Whether the other method for TRANSPOSE_CONV is right.

    It adds up rows in a small buffer, and always writes out `stride_h` of them for each row of its input.
    """
    data, weights, _, output = operands(node)
    stride_h, stride_w = node.option("stride_h"), node.option("stride_w")
    for axis, stride in ((1, stride_h), (2, stride_w)):
        size, taps, cells = (element_count(tensor, axis, axis + 1) for tensor in (data, weights, output))
        padding = max(taps - (cells - 1) % max(stride, 1) - 1, 0) // 2 * (node.option("padding") == "SAME")
        if padding + cells > (size - 1) * stride + max(taps, stride):
            return False
        if axis == 1 and (padding % max(stride, 1) or not 0 <= size * stride - padding <= cells):
            return False
    # The buffer's width is worked out from the vertical stride.
    return bool(stride_w <= max(element_count(weights, 2, 3), stride_h))


def scratch_buffers(node: StoredNode, helium: bool) -> list[int]:
    """The sizes of the kernel's scratch buffers, on a core with Helium or else with the DSP extension."""
    data, weights, _, output = operands(node)
    if data.type not in QUANTIZED:
        return kernels.scratch_buffers(node)
    taps, depth, filters = element_count(weights, 1, 3), element_count(data, -1), element_count(output, -1)
    is_int8 = data.type == "INT8"

    def columns(depth: int) -> int:
        """The bytes of the windows that a convolution copies out at a time (im2col)."""
        if helium:
            return 4 * align(taps * depth * data.dtype.itemsize, 16)
        return 4 * align(taps * depth, 4)

    match node.name:
        case "CONV_2D":
            is_1x1 = is_int8 and taps == 1 and weights.shape[-1:] == data.shape[-1:]
            return [] if is_1x1 and not _is_dilated(node) else [columns(depth)]
        case "DEPTHWISE_CONV_2D" if is_int8 and helium and depth == 1 < filters:
            return [columns(1) + element_count(weights)]
        case "DEPTHWISE_CONV_2D" if is_int8 and depth == filters and not _is_dilated(node):
            if helium:
                return [4 * _HELIUM_DEPTHWISE_CHANNELS * taps]
            return [] if weights.shape[1:3] == (3, 3) and weights.type == "INT8" else [2 * depth * taps]
        case "DEPTHWISE_CONV_2D":
            return []
        case "FULLY_CONNECTED":
            return [8 * filters] if _is_pointwise(node) and channels(weights) == 1 else []
        case "TRANSPOSE_CONV" if is_int8 and _uses_convolution(node):
            return [columns(depth), element_count(weights)]
        case "TRANSPOSE_CONV" if is_int8:
            rows, width = (max(element_count(weights, at, at + 1), node.option("stride_h")) for at in (1, 2))
            return [4 * rows * ((element_count(data, 2, 3) - 1) * node.option("stride_w") + width) * filters]
        case "AVERAGE_POOL_2D" if not helium:
            return [4 * depth]
        case "BATCH_MATMUL" if is_int8 and helium:
            return [4 * filters]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [byte_size(node.input(19))] * 3
    return kernels.scratch_buffers(node)


def _is_dilated(node: StoredNode) -> bool:
    return bool(max(node.option("dilation_h_factor"), node.option("dilation_w_factor")) > 1)


def extra_persistent_bytes(node: StoredNode, helium: bool) -> int:
    """The sums of weights that the kernel keeps, beyond all that the reference kernel does."""
    data, weights, _, output = operands(node)
    match node.name:
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if data.type in QUANTIZED:
            return _LSTM_PARAMETER_BYTES + 8 * align(4 * data.dtype.itemsize * element_count(output, -1))
        case "FULLY_CONNECTED" | "SVDF" if helium and data.type == "INT8":
            return align(4 * element_count(weights, 0, 1))
    return 0
