"""Whether TFLite Micro will run a model, why not, and how to register its operators."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...schema import Model, Tensor, called_subgraphs
from ..graph.nodes import SHAPE_INPUTS, Node, elements, is_constant, nodes, value_shaped
from .kernels import KERNELS, channels, scratch_buffers

_UNKNOWN_TYPES = {"STRING", "VARIANT", "INT2"}
_DATA_INPUT = {"EMBEDDING_LOOKUP": 1, "FILL": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}
_WEIGHTS_INPUT = {"UNIDIRECTIONAL_SEQUENCE_LSTM": 2} | dict.fromkeys(
    ["BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "SVDF", "TRANSPOSE_CONV"], 1
)
_INT32_INPUT = dict.fromkeys(["GATHER", "GATHER_ND", "MEAN", "PAD", "PADV2", "SUM", "TRANSPOSE"], 1)
_OUTPUT_TYPES = {
    **dict.fromkeys(["ARG_MAX", "ARG_MIN", "SHAPE"], ("INT32",)),
    "CAST": ("FLOAT32", "INT8", "INT16", "INT32", "UINT32", "BOOL"),
}
_QUANTIZE_OUTPUT_TYPES = {
    "INT8": ("INT8", "UINT8", "INT16", "INT32"),
    "INT16": ("INT8", "INT16", "INT32"),
    "UINT8": ("INT8",),
}
_MAX_RANK = {"L2_NORMALIZATION": 4, "STRIDED_SLICE": 4} | dict.fromkeys(
    ["BROADCAST_TO", "PAD", "PADV2", "SLICE", "TRANSPOSE"], 5
)
_NEEDS_CONSTANT_SHAPE = """BROADCAST_TO EXPAND_DIMS FILL PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    SPLIT STRIDED_SLICE TRANSPOSE""".split()  # noqa: SIM905
_IRREGULAR_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "TFLM_DECODE": "Decode",
    "ethos-u": "EthosU",
}
MAX_CONCATENATION_INPUTS = 10


@dataclass
class Finding:
    """Something about one kind of operator, and where it holds: (subgraph, operator index) pairs."""

    operator: str
    message: str
    places: list[tuple[int, int]]

    def __str__(self) -> str:
        subgraph, index = self.places[0]
        where = f"operator {index}" + (f" of subgraph {subgraph}" if subgraph else "")
        others = f" and {len(self.places) - 1} more" if self.places[1:] else ""
        return f"{self.operator} ({where}{others}): {self.message}"


@dataclass
class MicroReport:
    """`problems` stop the model from running. Under `warnings` it runs, but may answer wrongly."""

    runs: bool
    problems: list[Finding]
    warnings: list[Finding]
    resolver: list[str]


def check_micro(model: Model) -> MicroReport:
    """Judge a model by the rules of TFLite Micro's reference kernels, without running it."""
    problems: dict[tuple[str, str], list[tuple[int, int]]] = {}
    warnings: dict[tuple[str, str], list[tuple[int, int]]] = {}
    called = {0}.union(*(called_subgraphs(each) for graph in model.subgraphs for each in graph.operators))
    for number, graph in enumerate(model.subgraphs):
        dynamic = set(value_shaped(model, graph).values())
        for index, node in enumerate(nodes(model, graph)):
            problem = next(_problems(model, node, index in dynamic), None)
            if not problem and number not in called and scratch_buffers(node):
                problem = "TFLite Micro crashes on scratch memory in a second signature: export only one"
            if problem:
                problems.setdefault((node.name, problem), []).append((number, index))
            for warning in () if problem else _warnings(node):
                warnings.setdefault((node.name, warning), []).append((number, index))
    return MicroReport(
        runs=not problems,
        problems=[Finding(*key, places) for key, places in problems.items()],
        warnings=[Finding(*key, places) for key, places in warnings.items()],
        resolver=resolver_lines(model),
    )


def operator_names(model: Model) -> list[str]:
    """The kinds of operator that the model uses, sorted."""
    return sorted({node.name for graph in model.subgraphs for node in nodes(model, graph)})


def resolver_lines(model: Model) -> list[str]:
    """The C++ that registers those of the model's operators that TFLite Micro has."""
    calls = [f"resolver.Add{_method(name)}();" for name in operator_names(model) if name in KERNELS]
    return [f"tflite::MicroMutableOpResolver<{len(calls)}> resolver;", *calls]


def _method(name: str) -> str:
    regular = name.title().replace("_", "") if name.isupper() else name.removeprefix("Signal")
    return _IRREGULAR_METHODS.get(name, regular)


def _problems(model: Model, node: Node, is_dynamic: bool) -> Iterator[str]:
    """Reasons why the kernel refuses this operator, the most telling first."""
    name = node.name
    if name not in KERNELS:
        yield "TFLite Micro has no such operator"
        return
    yield from _type_problems(node)
    deciding = [node.input(position) for position in SHAPE_INPUTS.get(name, ()) if node.has(position)]
    if name in _NEEDS_CONSTANT_SHAPE and any(elements(t) and not is_constant(model, t) for t in deciding):
        yield "dynamic shapes are not supported: the inputs that decide its shape must be constants"
    if is_dynamic:
        yield "dynamic shapes are not supported: the size of its result is known only at run time"
    if _has_placeholder(model, node):
        yield "dynamic shapes are not supported: the file holds a placeholder for the shape of its result"
    if name in _MAX_RANK and max(len(node.input(0).shape), len(node.output.shape)) > _MAX_RANK[name]:
        yield f"at most {_MAX_RANK[name]} dimensions are supported"
    if name == "CONCATENATION" and len(node.reads) > MAX_CONCATENATION_INPUTS:
        yield f"at most {MAX_CONCATENATION_INPUTS} inputs are supported"
    if name == "CONCATENATION" and node.option("fused_activation_function", "NONE") != "NONE":
        yield "a fused activation is not supported"
    if name == "CONCATENATION" and any(_rescales(node.graph.tensors[i], node.output) for i in node.reads):
        yield "its inputs must have the scale and zero point of its output"
    if name == "UNIDIRECTIONAL_SEQUENCE_LSTM" and (
        not node.has(1) or any(map(node.has, (9, 10, 11, 16, 17, 20, 21, 22, 23)))
    ):
        yield "coupled gates, peepholes, projection and layer normalization are not supported"


def _type_problems(node: Node) -> Iterator[str]:
    name, types = node.name, KERNELS[node.name].types
    data = node.input(_DATA_INPUT.get(name, 0))
    if unknown := {node.graph.tensors[index].type for index in node.reads + node.writes} & _UNKNOWN_TYPES:
        yield f"type {min(unknown)} is not supported"
    if types and data.type not in types:
        yield f"type {data.type} is not supported, only {', '.join(types)}"
    weights = node.input(_WEIGHTS_INPUT[name]).type if name in _WEIGHTS_INPUT else data.type
    if data.type == "FLOAT32" != weights:
        yield f"hybrid weights ({weights}, on FLOAT32 data) are not supported: quantize the model fully"
    if name in _INT32_INPUT and (indices := node.input(_INT32_INPUT[name]).type) != "INT32":
        yield f"indices of type {indices} are not supported, only INT32"
    results = _QUANTIZE_OUTPUT_TYPES.get(data.type, ("INT8", "INT16")) if name == "QUANTIZE" else None
    if (results := _OUTPUT_TYPES.get(name, results)) and node.output.type not in results:
        yield f"a result of type {node.output.type} is not supported, only {', '.join(results)}"


def _warnings(node: Node) -> Iterator[str]:
    """Known defects of the kernel, which give a wrong answer and no error."""
    name, data = node.name, node.input(0)
    if name == "RELU6" and _rescales(data, node.output):
        yield "TFLite Micro ignores the output's scale and zero point, which differ from the input's"
    if name == "SPACE_TO_BATCH_ND" and elements(node.output) > elements(data):
        yield "TFLite Micro fills the padding with an uninitialised value"
    if name == "TRANSPOSE_CONV" and node.output.type == "INT16" and node.input(3).type == "INT32":
        yield "TFLite Micro misreads an INT32 bias on INT16 data"
    if name == "SOFTMAX" and data.type == "INT8" and elements(data, -1) >= 512:
        yield "TFLite Micro aborts if 512 or more of a row's scores are about equal"
    if any(node.graph.tensors[index].sparsity for index in node.reads):
        yield "TFLite Micro reads sparse weights as if they were dense"


def _rescales(source: Tensor, target: Tensor) -> bool:
    if not (source.quantization and target.quantization and channels(source) and channels(target)):
        return False
    return source.type in ("INT8", "INT16") and not (
        np.array_equal(source.quantization.scale, target.quantization.scale)
        and np.array_equal(source.quantization.zero_point, target.quantization.zero_point)
    )


def _has_placeholder(model: Model, node: Node) -> bool:
    """Whether a result's stored shape contradicts the operator's inputs."""
    if node.name in ("PAD", "PADV2") and (paddings := model.constant(node.input(1))) is not None:
        return bool(sum(node.output.shape) != sum(node.input(0).shape) + paddings.sum())
    pairs = zip(node.reads, node.writes, strict=False) if node.name in ("RESHAPE", "WHILE") else ()
    return any(elements(node.graph.tensors[a]) != elements(node.graph.tensors[b]) for a, b in pairs)
