"""Changes that the firmware can see: the types of a model's inputs and outputs."""

from dataclasses import replace

from ....models import cut
from ....models.edit import editable, without_interface_metadata
from ....schema import Model, ModelError, Options, TensorMap
from ...graph.nodes import nodes


def with_integer_io(model: Model, type_name: str) -> Model:
    """The model without the conversions from and to another type at its ends. Names and order stay."""
    graph, stored = model.subgraphs[0], nodes(model, model.subgraphs[0])
    conversions = [node for node in stored if node.name in ("QUANTIZE", "DEQUANTIZE")]
    inner: dict[int, int] = {}
    for node in conversions:
        (source,), (result,) = node.reads, node.writes
        is_only_reader = sum(source in other.reads for other in stored) == 1 and source not in graph.outputs
        if source in graph.inputs and is_only_reader and node.input(0).type != type_name == node.output.type:
            inner[source] = result
        elif result in graph.outputs and node.output.type != type_name == node.input(0).type:
            inner[result] = source
    if len({*inner.values()}) < len(inner):
        raise ModelError("two of the model's inputs and outputs would become the same tensor")
    if not inner:
        return model

    def moved(entries: list[TensorMap]) -> list[TensorMap]:
        return [TensorMap(entry.name, inner.get(entry.tensor_index, entry.tensor_index)) for entry in entries]

    result_model = editable(model)
    tensors = result_model.subgraphs[0].tensors
    for port, index in inner.items():
        tensors[index] = replace(tensors[port], type=type_name, quantization=tensors[index].quantization)
    result_model.signature_defs = [
        each if each.subgraph_index else replace(each, inputs=moved(each.inputs), outputs=moved(each.outputs))
        for each in model.signature_defs
    ]
    inputs, outputs = ([inner.get(index, index) for index in side] for side in (graph.inputs, graph.outputs))
    return cut(result_model, inputs, outputs)


def narrow_arg_max(model: Model) -> Model:
    """TensorFlow's argmax is int64 by default, and no kernel of TFLite Micro's can give that type."""
    graph, result = model.subgraphs[0], editable(model)
    stored, changed = nodes(model, graph), False
    for position, node in enumerate(stored):
        if node.name not in ("ARG_MAX", "ARG_MIN") or node.output.type != "INT64":
            continue
        (index,) = node.writes
        readers = [other for other in stored if index in other.reads]
        if all(x.name == "CAST" or (x.name in ("GATHER", "GATHER_ND") and x.data != index) for x in readers):
            result.subgraphs[0].tensors[index] = replace(node.output, type="INT32")
            options = Options(node.registration.options or "", output_type="INT32")
            result.subgraphs[0].operators[position].options = options
            result, changed = without_interface_metadata(result) if index in graph.outputs else result, True
    return result if changed else model
