"""Whether TFLite Micro will run a model and give minirt's answers, and how to set it up."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ...ops import UnsupportedError
from ...schema import Model, ModelError, called_subgraphs, validate
from ..graph.nodes import element_count, nodes
from ..graph.prepared import PreparedNode, prepare_nodes
from . import cmsis_nn, reference
from .findings import Finding, Kernels, Reason, merged
from .kernels import KERNELS, scratch_buffers

VERSION = "TFLite Micro 90b983c2 with CMSIS-NN 4ab83cc3, and the package tflite-micro 0.dev20261023182759"
MAX_NOTES = 5  # of problems, and of warnings

_IRREGULAR_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "TFLM_DECODE": "Decode",
    "ethos-u": "EthosU",
}
_SUBJECTS = {"reference": "TFLite Micro", "CMSIS-NN": "with CMSIS-NN, TFLite Micro"}


@dataclass
class MicroReport:
    """`problems` stop the reference kernels from running the model.

    `warnings` say where they may not give minirt's answer, and where CMSIS-NN's kernels fail or differ.
    """

    runs: bool
    problems: list[Finding]
    warnings: list[Finding]
    resolver: list[str]
    resource_variables: int  # how many the firmware's MicroResourceVariables must hold
    version: str = VERSION

    @property
    def fault_count(self) -> int:
        """The problems and warnings, counted once for each operator that has them."""
        return sum(len(each.places) or 1 for each in self.problems + self.warnings)

    @property
    def verdict(self) -> str:
        if self.problems and all(each.kind == "unchecked" for each in self.problems):
            return "minirt cannot tell whether TFLite Micro will run this model"
        if self.problems:
            return "TFLite Micro will not run this model"
        if any(each.kernels == "reference" for each in self.warnings):
            return "TFLite Micro will run this model, but may not give minirt's answers"
        if self.warnings:
            return "TFLite Micro will run this model with its reference kernels, but CMSIS-NN's differ"
        return "TFLite Micro will run this model"

    @property
    def notes(self) -> list[str]:
        """What anyone who puts the model in firmware must know, for commands other than `inspect`."""
        notes = [f"{self.verdict}. {each}" for each in self.problems[:1]]
        notes += map(str, self.problems[1:MAX_NOTES] + self.warnings[:MAX_NOTES])
        if max(len(self.problems), len(self.warnings)) > MAX_NOTES:
            notes.append("`minirt inspect --micro` lists more.")
        if self.resource_variables:
            notes.append(
                f"TFLite Micro's interpreter needs a MicroResourceVariables of {self.resource_variables} "
                "for this model: the header from `minirt export` has the lines."
            )
        return notes


def check_micro(model: Model, prepared: list[list[PreparedNode]] | None = None) -> MicroReport:
    """Judge a model without running it. `prepared` saves time if the caller has `prepare_nodes(model)`."""
    prepared = prepared or prepare_nodes(model)
    problems: list[Finding] = []
    warnings: list[Finding] = []
    called = {0}.union(*(called_subgraphs(each) for graph in model.subgraphs for each in graph.operators))
    buffers = 0
    for number, graph in enumerate(prepared):
        stale: set[int] = set()
        for index, node in enumerate(graph):
            if problem := next(_problems(model, node, stale, number in called), None):
                problems.append(Finding(node.name, *problem, [(number, index)]))
            for kernels, (kind, message) in () if problem else _warnings(model, node, buffers):
                sentence = f"{_SUBJECTS[kernels]} {message}"
                warnings.append(Finding(node.name, kind, sentence, [(number, index)], kernels))
            stale.update(_stale_outputs(node))
            buffers += min(len(cmsis_nn.scratch_buffers(node, helium)) for helium in (False, True))
    problems = _file_problems(model, problems)
    handles = [node for graph in prepared for node in graph if node.name == "VAR_HANDLE"]
    variables = {(node.option("container"), node.option("shared_name")) for node in handles}
    return MicroReport(
        not problems, merged(problems), merged(warnings), resolver_lines(model), len(variables)
    )


def _file_problems(model: Model, problems: list[Finding]) -> list[Finding]:
    """The operators' problems, or those of the file as a whole if they explain more."""
    try:
        validate(model)
    except ModelError as error:
        missing = [each for each in problems if each.kind == "operator"]
        return [Finding("", "invalid", f"minirt refuses the model: {error}", []), *missing]
    # TFLite Micro sizes every tensor, even one that no operator touches.
    unknown = reference.UNKNOWN_TYPES & {tensor.type for graph in model.subgraphs for tensor in graph.tensors}
    return problems or [
        Finding("", "type", f"TFLite Micro has no type {each}", []) for each in sorted(unknown)
    ]


def _problems(model: Model, node: PreparedNode, stale: set[int], is_called: bool) -> Iterator[Reason]:
    """Why the operator will not run, as whole sentences, the most helpful first."""
    if node.error and node.name in KERNELS and not isinstance(node.error, UnsupportedError):
        yield "invalid", f"minirt refuses the model: {_reason(node)}"
    yield from ((kind, f"TFLite Micro {message}") for kind, message in reference.refusals(model, node))
    if node.error:
        yield "unchecked", f"minirt cannot run it, and so cannot check it: {_reason(node)}"
    if node.is_dynamic and _has_placeholder(node):
        yield "dynamic", "TFLite Micro has no dynamic shapes, and this result is sized only at run time"
    for index in _stale_outputs(node) if stale.isdisjoint(node.reads) else ():
        stored, computed = list(node.graph.tensors[index].shape), list(node.shapes[index])
        message = f"TFLite Micro trusts the stored shape {stored}, but the result is {computed}"
        yield "stale_shape", f"{message}: run `minirt fix`, or convert the model with a fixed batch size"
    if not is_called and scratch_buffers(node):
        yield "signature", "TFLite Micro crashes on scratch memory in a second signature: export only one"


def _reason(node: PreparedNode) -> str:
    """minirt's error, without the operator's name and place, which a finding already has."""
    return re.sub(rf"^{re.escape(node.name)} \(operator .*?\): ", "", str(node.error))


def _warnings(model: Model, node: PreparedNode, earlier_buffers: int) -> Iterator[tuple[Kernels, Reason]]:
    if node.is_dynamic:
        yield "reference", ("dynamic", "keeps the stored shape, so run-time values must not ask for another")
    for departure in node.prepared.departures if node.prepared else ():
        yield "reference", ("arithmetic", departure)
    yield from (("reference", reason) for reason in reference.defects(model, node))
    yield from (("CMSIS-NN", reason) for reason in cmsis_nn.differences(model, node, earlier_buffers))


def _stale_outputs(node: PreparedNode) -> list[int]:
    return [index for index, shape in node.shapes.items() if shape != node.graph.tensors[index].shape]


def _has_placeholder(node: PreparedNode) -> bool:
    """Whether a stored shape is only a stand-in. The converter writes a whole one where it can prove it."""
    outputs = [node.graph.tensors[index] for index in node.writes]
    return any(-1 in x.shape_signature or (not x.shape_signature and element_count(x) == 1) for x in outputs)


def operator_names(model: Model) -> list[str]:
    """The kinds of operator that the model uses, sorted."""
    return sorted({node.name for graph in model.subgraphs for node in nodes(model, graph)})


def resolver_methods(model: Model) -> list[str]:
    """The methods of the resolver that register those of the model's operators that TFLite Micro has."""
    return [f"Add{_method(name)}" for name in operator_names(model) if name in KERNELS]


def resolver_lines(model: Model) -> list[str]:
    """The C++ that makes a resolver for the model."""
    calls = [f"resolver.{method}();" for method in resolver_methods(model)]
    return [f"tflite::MicroMutableOpResolver<{len(calls)}> resolver;", *calls]


def variable_lines(count: int | str) -> list[str]:
    """The C++ that makes an interpreter for a model with this many resource variables."""
    return [
        "auto* allocator = tflite::MicroAllocator::Create(arena, sizeof arena);",
        f"auto* variables = tflite::MicroResourceVariables::Create(allocator, {count});",
        "tflite::MicroInterpreter interpreter(model, resolver, allocator, variables);",
    ]


def _method(name: str) -> str:
    regular = name.title().replace("_", "") if name.isupper() else name.removeprefix("Signal")
    return _IRREGULAR_METHODS.get(name, regular)
