"""TFLite Micro's reference kernels: the types that each takes, and the memory that it asks for."""

from typing import NamedTuple

from ...backends.planner import align
from ..graph.nodes import StoredNode, byte_size, element_count
from .operands import QUANTIZED, channels, setting


class MicroKernel(NamedTuple):
    """The types of data that a kernel takes (any, if empty), and its own data's bytes on a 64-bit host."""

    types: list[str]
    state: int


# Each key lists types, and its value the operators that take them. NAME=16 keeps 16 bytes of state.
_KERNELS = {
    "": """ASSIGN_VARIABLE=16 BROADCAST_TO CALL_ONCE=20 IF=24 READ_VARIABLE RESHAPE=36 SHAPE=4
        SQUEEZE=36 VAR_HANDLE=32 WHILE=24 TFLM_DECODE=256 ethos-u=64 SignalDelay=48 SignalEnergy=16
        SignalFftAutoScale SignalFilterBank=80 SignalFilterBankLog=16 SignalFilterBankSpectralSubtraction=64
        SignalFilterBankSquareRoot SignalFramer=48 SignalIrfft=352 SignalOverlapAdd=48 SignalPCAN=16
        SignalRfft=352 SignalStacker=96 SignalWindow=16""",
    "BOOL": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL=65",
    "INT32 INT64": "BROADCAST_ARGS",
    "INT8": "CIRCULAR_BUFFER=16",
    "FLOAT32": """CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D=72 LOG NEG ROUND SIN SQRT SQUARE
        TFLite_Detection_PostProcess=128""",
    "FLOAT32 INT8": """ADD_N=56 BATCH_TO_SPACE_ND CUMSUM=50 DEPTH_TO_SPACE=36 ELU=256 EMBEDDING_LOOKUP=48
        GATHER=40 GATHER_ND=32 HARD_SWISH=32 L2_NORMALIZATION=20 LOG_SOFTMAX=48 REDUCE_MAX=65 REDUCE_MIN=65
        RESIZE_BILINEAR=2 SPACE_TO_BATCH_ND=16 SPACE_TO_DEPTH=36 SVDF=76 MIRROR_PAD=52 ARG_MAX=4 ARG_MIN=4""",
    "FLOAT32 INT8 INT16": """ABS=32 AVERAGE_POOL_2D=72 BATCH_MATMUL=120 CONV_2D=108 DEPTHWISE_CONV_2D=108
        FULLY_CONNECTED=112 LEAKY_RELU=36 LOGISTIC=16 MAX_POOL_2D=72 MEAN=65 PRELU=32 RELU=32 RELU6=16
        RESIZE_NEAREST_NEIGHBOR=2 RSQRT=32 SELECT_V2=16 SOFTMAX=84 SUM=65 TANH=16 TRANSPOSE
        TRANSPOSE_CONV=116 UNIDIRECTIONAL_SEQUENCE_LSTM=736 EXPAND_DIMS""",
    "FLOAT32 INT8 INT32": "DIV=36 FILL",
    "FLOAT32 INT8 INT16 INT32": """ADD=72 DYNAMIC_UPDATE_SLICE MUL=52 PAD=64 PADV2=64 SPLIT=4 SPLIT_V=4
        SQUARED_DIFFERENCE=112 SUB=72 UNPACK=8""",
    "FLOAT32 INT8 INT16 INT32 BOOL": "SLICE STRIDED_SLICE=120",
    "FLOAT32 INT8 INT16 INT32 INT64": "GREATER=32 MAXIMUM MINIMUM PACK=8",
    "FLOAT32 INT8 INT16 INT32 INT64 BOOL": "CONCATENATION=88",
    "FLOAT32 INT8 INT16 INT32 INT64 UINT8 BOOL": "REVERSE_V2",
    "FLOAT32 INT8 INT16 INT32 UINT32 BOOL": "CAST=8",
    "FLOAT32 INT8 INT16 INT32 UINT8": "QUANTIZE=32",
    "FLOAT32 INT8 INT32 INT64": "GREATER_EQUAL=32 LESS=32 LESS_EQUAL=32 ZEROS_LIKE",
    "FLOAT32 INT8 INT32 INT64 BOOL": "EQUAL=32 NOT_EQUAL=32",
    "INT8 INT16 UINT8": "DEQUANTIZE=32",
}
KERNELS = {
    name: MicroKernel(types.split(), int(state or 0))
    for types, entries in _KERNELS.items()
    for name, _, state in (entry.partition("=") for entry in entries.split())
}
# The scratch memory of these depends on an accelerator's driver or on compressed data.
UNMODELLED = ("ethos-u", "TFLM_DECODE")
_POINTER = 8


def scratch_buffers(node: StoredNode) -> list[int]:
    """The sizes of the buffers that the kernel needs while it runs, in the order in which it asks."""
    data, weights, output = node.input(0), node.input(1), node.output
    is_quantized = output.type in QUANTIZED
    match node.name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if weights.type == "INT4":
            return [element_count(weights)]
        case "TRANSPOSE_CONV" if is_quantized:
            widened_bias = [8 * element_count(node.input(3))] if node.input(3).type == "INT16" else []
            return [4 * byte_size(output), *widened_bias]
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" | "REDUCE_ALL":
            sums = [4 * element_count(output)] if node.name in ("MEAN", "SUM") and is_quantized else []
            return [*sums, 4 * len(data.shape), 4 * element_count(node.input(1))]
        case "MIRROR_PAD":
            return [4 * len(data.shape)] * 2
        case "ADD_N":
            return [_POINTER * len(node.reads)]
        case "SVDF":
            filters = 4 * element_count(data, 0, 1) * element_count(weights, 0, 1)
            return [filters, 4 * element_count(output)] if is_quantized else [filters]
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return [byte_size(node.input(19))] * 4
        case "SignalRfft":
            return [setting(node, "fft_length") * data.dtype.itemsize]
        case "TFLite_Detection_PostProcess":
            boxes, classes = element_count(data, 1, 2), setting(node, "num_classes")
            kept = setting(node, "max_detections")
            words = [4, element_count(node.input(1), 2), 1, 1, kept, kept, 1, kept]
            words += [max(classes, kept), min(boxes, kept)]
            return [boxes, *(4 * boxes * count for count in words)]
    return []


def persistent_bytes(node: StoredNode) -> int:
    """What the kernel keeps for the life of the interpreter, on a 64-bit host."""
    state = KERNELS[node.name].state if node.name in KERNELS else 0
    return state + sum(map(align, _persistent_buffers(node)))


def _persistent_buffers(node: StoredNode) -> list[int]:
    data, weights = node.input(0), node.input(1)
    match node.name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV":  # multipliers and shifts, even for floats
            return [4 * element_count(node.output, -1)] * 2
        case "FULLY_CONNECTED" if channels(weights) > 1:
            return [4 * channels(weights)] * 2
        case "SOFTMAX" if data.type == "INT16":
            return [2 * 513] * 2
        case "BATCH_MATMUL":  # transposed copies, each with its shape
            operands = (data, node.option("adj_x")), (weights, not node.option("adj_y"))
            return [64 + byte_size(tensor) for tensor, is_copied in operands if is_copied]
        case "SignalRfft" | "SignalIrfft":
            return [setting(node, "fft_length") * data.dtype.itemsize * 5 // 2]
        case "SignalFilterBank" | "SignalFilterBankSpectralSubtraction":
            return [8 * setting(node, "num_channels") + 8]
        case "SignalStacker":
            return [2 * byte_size(node.output)]
        case "SignalOverlapAdd":
            return [element_count(data, 0, -2) * (32 + element_count(data, -1) * data.dtype.itemsize)]
        case "SignalDelay" | "SignalFramer":  # a ring of twice the samples for each row
            samples = element_count(data, -1) + setting(node, "delay_length") + setting(node, "frame_size")
            return [element_count(data, 0, -1) * (96 + 4 * samples)]
    return []
