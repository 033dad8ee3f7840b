"""What the repairs share: finding the operators at fault, and building their replacements."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .... import ops
from ....models import Builder, replace_operators
from ....models.replace import Build, Positions
from ....models.values import TensorRef
from ....schema import Model, ModelError, Options, Quantization, Tensor
from ...graph.prepared import PreparedNode, prepare_nodes
from ..check import check_micro
from ..findings import Finding, Kind

_PICKING = ("MAXIMUM", "MINIMUM", "SELECT", "SELECT_V2")  # these keep their scale, but are elementwise

Repair = Callable[[Model], Model]
"""If a repair finds nothing to do, it returns the same object that it was given."""
Rebuilt = TensorRef | Any | None
"""The tensor that replaces an operator's output, as the builder returns it, or None to leave it alone."""


class Diagnosis(NamedTuple):
    """Each subgraph's prepared operators, and the findings by (subgraph, position)."""

    nodes: list[list[PreparedNode]]
    findings: dict[tuple[int, int], list[Finding]]


@functools.lru_cache(maxsize=1)
def diagnose(model: Model) -> Diagnosis:
    """The last answer is remembered, because every repair in turn asks about the same model."""
    nodes = prepare_nodes(model)
    report, findings = check_micro(model, nodes), defaultdict(list)
    for finding in report.problems + report.warnings:
        for place in finding.places:
            findings[place].append(finding)
    return Diagnosis(nodes, dict(findings))


def replacing(find: Callable[[Model, int], Iterator[tuple[Positions, Build]]]) -> Repair:
    """Make a repair of a function that yields the replacements for one subgraph of a model."""

    @functools.wraps(find)
    def repair(model: Model) -> Model:
        # Replacing renumbers the tensors of every subgraph, so a step changes only the first that it can.
        results = (replace_operators(model, dict(find(model, n)), n) for n in range(len(model.subgraphs)))
        return next((result for result in results if result is not model), model)

    return repair


@dataclass
class Fault:
    """An operator that TFLite Micro refuses or gets wrong, and a builder for its replacement."""

    nodes: list[PreparedNode]  # all those of its subgraph
    node: PreparedNode
    prepared: ops.Node
    findings: list[Finding]
    b: Builder
    inputs: list[Any]  # the builder's tensors, and None for those that are absent

    @property
    def x(self) -> TensorRef:
        """The first input that holds data."""
        data: TensorRef = self.inputs[self.node.operator.inputs.index(self.node.data)]
        return data

    @property
    def output(self) -> Tensor:
        return self.node.output

    @property
    def like_output(self) -> dict[str, Any]:
        """The builder's keywords for a result of the output's type and quantization."""
        return keywords_like(self.output)

    def mentions(self, words: str) -> bool:
        return any(words in finding.message for finding in self.findings)

    def same_operator(self, *inputs: Any, quantization: Any = None, **fields: Any) -> Any:
        """The same operator on other inputs. Keywords change its options or its output's quantization."""
        stored = self.node.operator.options
        options = Options(stored.table, **stored.fields | fields) if stored else None
        result = self.like_output | ({"quantization": quantization} if quantization else {})
        between = [self.b.tensor(index) for index in self.node.operator.intermediates]
        return self.b.op(self.node.name, *inputs, options=options, intermediates=between, **result)


def mends(operators: str = "", *kinds: Kind) -> Callable[[Callable[[Fault], Rebuilt]], Repair]:
    """Make a repair of a function that rebuilds one faulty operator, or returns None if it cannot.

    It is tried on these operators, where they have a finding of these kinds. An empty list means all.
    Its result is then given the output's shape and quantization.
    """

    def applies(node: PreparedNode, findings: list[Finding]) -> bool:
        is_named = node.name in operators.split() or not operators
        is_faulty = any(each.kind in kinds or not kinds for each in findings)
        return is_named and is_faulty and len(node.writes) == 1 and 0 not in node.output.shape

    def decorate(rebuild: Callable[[Fault], Rebuilt]) -> Repair:
        @functools.wraps(rebuild)
        def find(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
            nodes, findings = diagnose(model).nodes[number], diagnose(model).findings
            for position, node in enumerate(nodes):
                if node.prepared and applies(node, found := findings.get((number, position), [])):
                    fault = functools.partial(Fault, nodes, node, node.prepared, found)
                    yield position, functools.partial(_attempt, rebuild, fault)

        return replacing(find)

    return decorate


def _attempt(
    rebuild: Callable[[Fault], Rebuilt], make_fault: Callable[..., Fault], b: Builder, *inputs: Any
) -> Rebuilt:
    fault = make_fault(b, list(inputs))
    try:
        result = rebuild(fault)
        return result and _as_output(b, result, fault.node)
    except ModelError:  # the operators that it needs do not take these types or sizes
        return None


def _as_output(b: Builder, x: TensorRef, node: PreparedNode) -> TensorRef:
    if x.quantization != b.tensor(node.writes[0]).quantization:
        x = b.reshape(x, node.output.shape, **keywords_like(node.output))
    return reshape(b, x, node.output.shape)


def is_arithmetic(node: PreparedNode) -> bool:
    """Whether it is elementwise at any shape. An operator that moves data may be so at this one by chance."""
    moves = node.registration.scales == "kept" and node.name not in _PICKING
    return node.is_elementwise and not moves and -1 not in node.operator.inputs


def keywords_like(tensor: Tensor) -> dict[str, Any]:
    """The builder's keywords for a result of this tensor's type and quantization."""
    return {"dtype": tensor.type, "quantization": tensor.quantization or Quantization()}


def reshape(b: Builder, x: TensorRef, shape: Sequence[int]) -> TensorRef:
    """A RESHAPE, unless none is needed. One that was just added is bypassed, as each is a copy."""
    if x.shape == tuple(shape):
        return x
    for last in b.graph.operators[-1:]:
        if last.outputs == (x.index,) and b.model.operator_name(last) == "RESHAPE":
            source = b.tensor(last.inputs[0])
            x = source if source.quantization == x.quantization else x
    return x if x.shape == tuple(shape) else b.reshape(x, list(shape))


def as_three_axes(b: Builder, x: TensorRef, shape: Sequence[int], axis: int) -> TensorRef:
    """Data of this shape as [the axes before, the axis, the axes after], which every kernel takes."""
    return reshape(b, x, [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])
