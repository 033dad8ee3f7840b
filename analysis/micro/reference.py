"""Where TFLite Micro's reference kernels refuse an operator, or run it wrongly.

These rules apply only to operators that minirt itself accepts. Most faults of arithmetic are not here: each
operator's Prepare records those with `node.departs`.
"""

from collections.abc import Iterator
from typing import TypeVar

from ...schema import Model, Tensor
from ..graph.nodes import StoredNode, element_count, is_constant
from .findings import Reason
from .kernels import KERNELS
from .operands import QUANTIZED, channels, coding, integers, operands, scale, setting, settings, zero_point

MAX_CONCATENATION_INPUTS = 10
UNKNOWN_TYPES = {"STRING", "VARIANT", "INT2"}

_Value = TypeVar("_Value")


def _by_operator(table: dict[str, _Value]) -> dict[str, _Value]:
    """One entry for each operator, from a table whose keys each list several."""
    return {name: value for names, value in table.items() for name in names.split()}


# Pairs of types, written "data:weights" and "data:result".
_WEIGHT_TYPES = _by_operator(
    {
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": "FLOAT32:FLOAT32 INT8:INT8 INT8:INT4 INT16:INT8",
        "PRELU SVDF TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM": "FLOAT32:FLOAT32 INT8:INT8 INT16:INT8",
        "BATCH_MATMUL": "FLOAT32:FLOAT32 INT8:INT8 INT16:INT16",
    }
)
_RESULT_TYPES = _by_operator(
    {
        "ARG_MAX ARG_MIN SHAPE": "any:INT32",
        "BATCH_MATMUL CONV_2D FULLY_CONNECTED TRANSPOSE_CONV": "FLOAT32:FLOAT32 INT8:INT8 INT16:INT16",
        "CAST": "any:FLOAT32 any:INT8 any:INT16 any:INT32 any:UINT32 any:BOOL",
        "QUANTIZE": """any:INT8 FLOAT32:INT16 INT32:INT16 INT16:INT16 INT16:INT32
            INT8:INT16 INT8:INT32 INT8:UINT8""",
    }
)
# The positions of the inputs that must be INT32, and of those that must be constants.
_INT32_INPUTS = _by_operator(
    {
        "EMBEDDING_LOOKUP": (0,),
        """ARG_MAX ARG_MIN CUMSUM EXPAND_DIMS GATHER GATHER_ND MEAN PAD PADV2 REDUCE_ALL REDUCE_MAX REDUCE_MIN
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SUM TRANSPOSE""": (1,),
        "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND STRIDED_SLICE": (1, 2),
    }
)
_CONSTANT_INPUTS = _by_operator(
    {
        "FILL SPLIT": (0,),
        "BROADCAST_TO EXPAND_DIMS PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE": (1,),
        "SPLIT_V": (2,),
        "STRIDED_SLICE": (1, 2, 3),
    }
)
_RANKS = _by_operator(
    {
        "L2_NORMALIZATION STRIDED_SLICE": (0, 4),
        "BATCH_MATMUL BROADCAST_TO PAD PADV2 SLICE TRANSPOSE": (0, 5),
        "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": (3, 4),
        "CONCATENATION DYNAMIC_UPDATE_SLICE REVERSE_V2": (1, 6),
        "SQUEEZE": (0, 8),
    }
)
# The Signal kernels read their options by position, in alphabetical order, so they need exactly this many.
_OPTION_COUNTS = _by_operator(
    {
        "SignalDelay SignalFilterBank SignalPCAN SignalWindow": 1,
        "SignalEnergy SignalFilterBankLog SignalIrfft SignalOverlapAdd SignalRfft": 2,
        "SignalFramer": 3,
        "SignalStacker": 4,
        "SignalFilterBankSpectralSubtraction": 9,
    }
)
# By the types of data and result: the result's scale, its zero point, and how far off the scale may be.
_SOFTMAX_RESULTS = {
    ("INT8", "INT8"): (2**-8, -128, 0),
    ("INT8", "INT16"): (2**-16, -32768, 2**-16 / 1000),
    ("INT16", "INT16"): (2**-15, 0, 2**-15 / 1000),
}
_LSTM_EXTRAS = 9, 10, 11, 16, 17, 20, 21, 22, 23  # the inputs for peepholes, projection and normalization
_COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"
# What the kernels do with INT8 or INT16 data that has no scale, and with INT16 data that has a zero point.
_WITHOUT_SCALE = _by_operator(
    {
        f"ADD ADD_N CUMSUM DIV MUL SQUARED_DIFFERENCE SUB {_COMPARISONS}": "refuses",
        "MEAN RELU RELU6 SUM": "misreads",
    }
)
_WITH_INT16_ZERO_POINT = _by_operator(
    {
        "ABS BATCH_MATMUL CONCATENATION LOGISTIC MUL RELU RSQRT SOFTMAX SQUARED_DIFFERENCE TANH": "refuses",
        "CONV_2D DEPTHWISE_CONV_2D PAD TRANSPOSE_CONV": "misreads",
    }
)


def refusals(model: Model, node: StoredNode) -> Iterator[Reason]:
    """Why the kernel refuses the operator or aborts on it, the most helpful reason first."""
    if node.name not in KERNELS:
        yield "operator", "has no such operator"
        return
    yield from _type_refusals(node)
    for position in _CONSTANT_INPUTS.get(node.name, ()):
        if not is_constant(model, node.input(position)):
            yield "dynamic", f"has no dynamic shapes, so input {position} must be a non-empty constant"
    ranks = len(operands(node).data.shape), len(node.output.shape)
    least, most = _RANKS.get(node.name, (0, max(ranks)))
    if min(ranks) < least or max(ranks) > most:
        yield "rank", f"takes only {least} to {most} dimensions"
    if node.name != "SHAPE" and any(0 in node.graph.tensors[index].shape for index in node.writes):
        yield "shape", "refuses an empty result"
    yield from _quantization_faults(node, "refuses")
    yield from _scale_refusals(node)
    yield from _option_refusals(model, node)


def _type_refusals(node: StoredNode) -> Iterator[Reason]:
    name, types, (data, weights, _, output) = node.name, KERNELS[node.name].types, operands(node)
    if unknown := {node.graph.tensors[index].type for index in node.reads + node.writes} & UNKNOWN_TYPES:
        yield "type", f"has no type {min(unknown)}"
    if types and data.type not in types:
        yield "type", f"does not take {data.type} data, only {', '.join(types)}"
    if name in _WEIGHT_TYPES and f"{data.type}:{weights.type}" not in _WEIGHT_TYPES[name].split():
        if data.type == "FLOAT32":
            pair = f"{weights.type}, on FLOAT32 data"
            yield "hybrid", f"does not take hybrid weights ({pair}): quantize it fully"
        yield "type", f"does not take {weights.type} weights on {data.type} data"
    pairs = {f"any:{output.type}", f"{data.type}:{output.type}"}
    if name in _RESULT_TYPES and pairs.isdisjoint(_RESULT_TYPES[name].split()):
        yield "type", f"cannot give an {output.type} result from {data.type} data"
    for position in _INT32_INPUTS.get(name, ()):
        if node.input(position).type != "INT32":
            yield "indices", f"does not take indices of type {node.input(position).type}, only INT32"


def _quantization_faults(node: StoredNode, verb: str) -> Iterator[Reason]:
    """The missing scales and the zero points that the kernel "refuses", or those that it "misreads"."""
    data = operands(node).data
    alike = [x for index in node.reads + node.writes if (x := node.graph.tensors[index]).type == data.type]
    if _WITHOUT_SCALE.get(node.name) == verb and data.type in QUANTIZED and not all(map(scale, alike)):
        yield "quantization", f"{verb} {data.type} data that has no scale"
    if _WITH_INT16_ZERO_POINT.get(node.name) == verb and data.type == "INT16" and any(map(zero_point, alike)):
        yield "quantization", f"{verb} INT16 data whose zero point is not 0"


def _scale_refusals(node: StoredNode) -> Iterator[Reason]:
    data, weights, bias, output = operands(node)
    if data.type not in QUANTIZED:
        return
    inputs = [node.graph.tensors[index] for index in node.reads]
    largest, is_int8 = max(map(scale, inputs)), data.type == "INT8"
    match node.name:
        case "ADD" | "ADD_N" | "CUMSUM" | "SUB" if largest >= scale(output) * 2 ** (19 if is_int8 else 14):
            yield "quantization", "aborts when the result's scale is this much finer than the inputs'"
        case "ABS" if is_int8 and not scale(data):
            yield "quantization", "refuses INT8 data that has no scale"
        case "HARD_SWISH" if scale(data) >= 128 * scale(output):
            yield "quantization", "needs the input's scale to be less than 128 times the result's"
        case name if name in _COMPARISONS.split() and is_int8 and largest >= 1:
            yield "quantization", "aborts on a scale of 1 or more"
        case "ADD_N" if len({*map(coding, inputs)}) > 1:
            yield "quantization", "needs all the inputs to have one scale and zero point"
        case "CONCATENATION" | "REDUCE_MAX" | "REDUCE_MIN" | "PADV2" if is_int8 and any(
            coding(x) != coding(output) for x in inputs if x.type == "INT8"
        ):
            yield "quantization", "needs the inputs to have the result's scale and zero point"
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D" if not _has_coding(output, *coding(data), slack=1e-6):
            yield "quantization", "needs the input to have the result's scale and zero point"
        case "LOGISTIC" if is_int8 and zero_point(output) != -128:
            yield "quantization", "needs the result's zero point to be -128"
        case "LOGISTIC" | "TANH" if not is_int8 and abs(scale(output) * 2**15 - 1) > 6.9e-4:
            yield "quantization", "needs the result's scale to be 1/32768"
        case "LOG_SOFTMAX" if coding(output) != (1 / 16, 127):
            yield "quantization", "needs the result's scale to be 1/16, and its zero point 127"
        case "SOFTMAX" if not _has_coding(output, *_SOFTMAX_RESULTS.get((data.type, output.type), (0, 0, 0))):
            yield "quantization", "takes only the scale and zero point that the converter gives its result"
        case "EMBEDDING_LOOKUP" if output.type == "FLOAT32" and zero_point(data):
            yield "quantization", "needs the table's zero point to be 0"
        case "FULLY_CONNECTED" if channels(weights) > 1 and weights.type == "INT4":
            yield "quantization", "takes only one scale for INT4 weights"
        case "FULLY_CONNECTED" if (
            channels(weights) == 1
            and node.has(2)
            and abs(scale(data) * scale(weights) - scale(bias)) > 0.02 * scale(output)
        ):
            yield "quantization", "needs the bias's scale to be the product of the input's and the weights'"
        case "SVDF" if abs(scale(node.input(4)) * scale(node.input(2)) - scale(bias)) >= 1e-5 and node.has(3):
            yield "quantization", "needs the bias's scale to be the product of the state's and the weights'"


def _has_coding(tensor: Tensor, step: float, zero: int, slack: float) -> bool:
    return abs(scale(tensor) - step) <= slack and zero_point(tensor) == zero


def _option_refusals(model: Model, node: StoredNode) -> Iterator[Reason]:
    data, second, _, _ = operands(node)
    rank, activation = len(data.shape), node.activation
    match node.name:
        case name if name in _OPTION_COUNTS and len(settings(node)) != _OPTION_COUNTS[name]:
            yield "option", f"reads the options by position, so there must be exactly {_OPTION_COUNTS[name]}"
        case "CONCATENATION" | "L2_NORMALIZATION" if activation != "NONE":
            yield "activation", "does not take a fused activation"
        case "AVERAGE_POOL_2D" | "MAX_POOL_2D" if (
            activation != "NONE" and data.type in QUANTIZED and not scale(data)
        ):
            yield "activation", f"cannot apply a fused activation to {data.type} data that has no scale"
        case "CONCATENATION" if len(node.reads) > MAX_CONCATENATION_INPUTS:
            yield "inputs", f"takes at most {MAX_CONCATENATION_INPUTS} inputs"
        case "ADD_N" if len(node.reads) < 2:
            yield "inputs", "needs at least 2 inputs"
        case "DEPTHWISE_CONV_2D" if len(node.operator.inputs) == 3 and not node.has(2):
            yield "bias", "crashes on a bias that is marked as absent"
        case "SVDF" if not node.has(3):
            yield "bias", "crashes without a bias"
        case "PRELU" if data.type == "FLOAT32" and len(node.output.shape) > 4:
            yield "rank", "takes at most 4 dimensions of FLOAT32 data"
        case "GATHER_ND" if rank == 0 or element_count(second, -1) > 5:
            yield "rank", "indexes only 1 to 5 dimensions"
        case "EMBEDDING_LOOKUP" if rank < 2:
            yield "rank", "needs a table of at least 2 dimensions"
        case "TRANSPOSE" if min(integers(model, second), default=0) < 0:
            yield "option", "does not take negative axes"
        case "REVERSE_V2" if element_count(second) > 1 and not _are_adjacent(integers(model, second), rank):
            yield "option", "reverses several axes only if they are adjacent, so they must be constant too"
        case "STRIDED_SLICE" if node.option("ellipsis_mask") or node.option("new_axis_mask"):
            yield "option", "ignores an ellipsis and new axes"
        case "STRIDED_SLICE" if node.option("offset") or element_count(second) != rank:
            yield "option", "needs a begin, an absolute end and a stride for every axis"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if len(node.operator.inputs) != 24:
            yield "inputs", "needs a list of 24 inputs, even if some are absent"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if not node.has(1) or any(map(node.has, _LSTM_EXTRAS)):
            yield "option", "has no coupled gates, peepholes, projection or layer normalization"


def _are_adjacent(axes: list[int], rank: int) -> bool:
    positive = [axis + rank * (axis < 0) for axis in axes]
    return bool(axes) and max(positive) - min(positive) < len(axes)


def defects(model: Model, node: StoredNode) -> Iterator[Reason]:
    """Why the kernel, which accepts the operator, may answer wrongly."""
    data, second, bias, _ = operands(node)
    yield from _quantization_faults(node, "misreads")
    if any(node.graph.tensors[index].sparsity for index in node.reads):
        yield "sparse", "reads sparse weights as if they were dense"
    if max(len(data.shape), len(node.output.shape)) > 6:
        yield "rank", "may halt on more than 6 dimensions in firmware, where shapes have a fixed size"
    match node.name:
        case "FULLY_CONNECTED" if zero_point(second):
            yield "quantization", "may halt, because it asserts that the weights' zero point is 0"
        case "ADD" if data.type == "INT32" and node.activation != "NONE":
            yield "activation", "ignores a fused activation on INT32 data"
        case "HARD_SWISH" if 512 * scale(data) < scale(node.output):
            yield "arithmetic", "shifts an int16 by 16 bits or more, and so may be one step off"
        case "GREATER" if data.type == "INT16":
            yield "type", "multiplies INT16 data by a scale that it never sets"
        case "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" if (data.type, bias.type) == ("INT16", "INT32"):
            yield "bias", "misreads an INT32 bias on INT16 data"
        case "BATCH_MATMUL" if channels(second) > 1:
            yield "quantization", "uses only the first of the weights' scales"
        case "BATCH_TO_SPACE_ND" | "SPACE_TO_BATCH_ND" if element_count(second) != len(data.shape) - 2:
            yield "rank", "needs a last axis of channels, which the blocks leave alone"
        case "SPACE_TO_BATCH_ND" if any(integers(model, node.input(2))) and not zero_point(node.output):
            yield "arithmetic", "pads with a value that it never sets, which is 0 only in a cleared arena"
        case "STRIDED_SLICE" if any(
            node.option("shrink_axis_mask") >> axis & 1 and stride < 0
            for axis, stride in enumerate(integers(model, node.input(3)))
        ):
            yield "option", "copies nothing when an axis that it drops has a negative stride"
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if node.activation != "TANH":
            yield "activation", "computes an LSTM properly only with the activation TANH"
        case "SignalEnergy" if node.writes[0] in node.graph.outputs and (
            setting(node, "end_index") - setting(node, "start_index") < element_count(data)
        ):
            yield "option", "leaves the result unwritten outside the range of indices"
        case "TFLite_Detection_PostProcess" if setting(node, "max_classes_per_detection") > 1:
            yield "option", "misplaces the results when a detection has several classes"
