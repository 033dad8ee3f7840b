"""What a model is made of, found without running it."""

from dataclasses import dataclass
from typing import Any, Literal

from ..ops import REGISTRY
from ..schema import Model, SignatureDef, SubGraph, Tensor
from .data.c_arrays import ModelSource, open_model
from .graph.nodes import StoredNode, element_count, is_constant, weight_sources
from .graph.prepared import prepare_nodes, with_computed_shapes
from .micro import MicroReport, check_micro
from .micro.repairs import mended_share


@dataclass(frozen=True)
class TensorSummary:
    """A tensor as the file declares it, but with the shape that Prepare computes."""

    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    shape_signature: tuple[int, ...]  # -1 where a dimension is left open
    scales: list[float]  # none, one, or one for each channel
    zero_points: list[int]
    constant: bool


@dataclass(frozen=True)
class OperatorSummary:
    """One operator. Float16 or sparse weights count where they are used, not where they are unpacked."""

    subgraph: int
    index: int
    name: str
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    options: dict[str, Any]
    parameters: int
    multiply_accumulates: int
    unpacks_weights: bool


@dataclass(frozen=True)
class SignatureSummary:
    """A named entry point."""

    key: str
    subgraph: int
    inputs: dict[str, TensorSummary]
    outputs: dict[str, TensorSummary]


@dataclass(frozen=True)
class Inspection:
    """A whole model. Shared weights count once in the totals, and so does a loop's body."""

    description: str
    metadata: list[str]
    inputs: list[TensorSummary]
    outputs: list[TensorSummary]
    signatures: list[SignatureSummary]
    operators: list[OperatorSummary]
    parameters: int
    parameter_bytes: int
    multiply_accumulates: int
    unknown_operators: list[str]  # those that minirt has no kernel for
    micro: MicroReport | None
    fix_mends: Literal["all", "some"] | None  # of what `micro` reports, how much `fix_model` would mend
    tensors: list[list[TensorSummary]]  # of each subgraph


def inspect_model(model: ModelSource, *, micro: bool = False) -> Inspection:
    """Describe a model, even one that minirt cannot run. With `micro`, judge it for TFLite Micro too."""
    model = open_model(model)
    prepared = prepare_nodes(model)
    tensors = [_summarize_tensors(model, graph) for graph in with_computed_shapes(model, prepared).subgraphs]
    operators: list[OperatorSummary] = []
    weights: dict[int, int] = {}  # how many each buffer holds
    for number, graph in enumerate(model.subgraphs):
        sources = weight_sources(model, graph)
        for index, node in enumerate(prepared[number]):
            unpacks = any(written in sources for written in node.writes)
            used = [] if unpacks else _weights(node, sources)
            weights |= {tensor.buffer: element_count(tensor) for tensor in used}
            operators.append(
                OperatorSummary(
                    number,
                    index,
                    node.name,
                    inputs=[tensors[number][read] for read in node.reads],
                    outputs=[tensors[number][written] for written in node.writes],
                    options=node.operator.options.fields if node.operator.options else {},
                    parameters=sum(map(element_count, used)),
                    multiply_accumulates=node.multiply_accumulates,
                    unpacks_weights=unpacks,
                )
            )

    def signature(entry: SignatureDef) -> SignatureSummary:
        summaries, sides = tensors[entry.subgraph_index], (entry.inputs, entry.outputs)
        inputs, outputs = ({each.name: summaries[each.tensor_index] for each in side} for side in sides)
        return SignatureSummary(entry.signature_key, entry.subgraph_index, inputs, outputs)

    report = check_micro(model, prepared) if micro else None
    return Inspection(
        description=model.description,
        metadata=[entry.name for entry in model.metadata],
        inputs=[tensors[0][index] for index in model.subgraphs[0].inputs],
        outputs=[tensors[0][index] for index in model.subgraphs[0].outputs],
        signatures=[*map(signature, model.signature_defs)],
        operators=operators,
        parameters=sum(weights.values()),
        parameter_bytes=sum(len(model.buffers[buffer].data) for buffer in weights),
        multiply_accumulates=sum(operator.multiply_accumulates for operator in operators),
        unknown_operators=sorted({each.name for each in operators if each.name not in REGISTRY}),
        micro=report,
        fix_mends=mended_share(model, report) if report else None,
        tensors=tensors,
    )


def _weights(node: StoredNode, sources: dict[int, int]) -> list[Tensor]:
    """The constants that stand for real numbers, unlike shapes, axes and indices."""
    constants = [node.graph.tensors[sources[index]] for index in node.reads if index in sources]
    return [x for x in constants if "FLOAT" in x.type or (x.quantization and x.quantization.scale.any())]


def _summarize_tensors(model: Model, graph: SubGraph) -> list[TensorSummary]:
    return [
        TensorSummary(
            index,
            tensor.name,
            tensor.type.lower(),
            tensor.shape,
            tensor.shape_signature or tensor.shape,
            tensor.quantization.scale.tolist() if tensor.quantization else [],
            tensor.quantization.zero_point.tolist() if tensor.quantization else [],
            is_constant(model, tensor),
        )
        for index, tensor in enumerate(graph.tensors)
    ]
