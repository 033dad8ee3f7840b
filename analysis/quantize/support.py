"""Which operators can be quantized, and the errors for the models that cannot."""

from ...ops import UnsupportedError
from ...schema import Model, escape_controls
from ..graph.nodes import StoredNode, is_constant
from .graphs import floats, reachable, walk
from .layers import is_layer, weights_of


def expect_float(model: Model, entry: int) -> None:
    """Refuse a model that is quantized already, or that has nothing to quantize."""
    has_floats = False
    for site, node in walk(model, entry):
        has_floats |= bool(floats(node.graph, node.reads + node.writes))
        for tensor in (node.graph.tensors[index] for index in node.reads + node.writes):
            is_coded = tensor.quantization and tensor.quantization.scale.any() and tensor.dtype.itemsize < 4
            if is_coded and tensor.dtype.kind in "iu" and not is_constant(model, tensor):
                raise UnsupportedError(
                    f"the model is already quantized: {site} works on {tensor.type.lower()} tensor "
                    f"'{escape_controls(tensor.name)}'; give the float model that it was made from"
                )
    if not has_floats:
        raise UnsupportedError("the model computes nothing in float32, so there is nothing to quantize")


def obstacle(model: Model, node: StoredNode) -> str | None:
    """Why an operator on floats cannot be quantized, as the rest of a sentence that starts with its name."""
    facts = node.registration
    if "INT8" not in facts.type_versions:
        return "has no int8 form"
    constants: list[int] = []
    if is_layer(node):
        constants = [weights_of(node).input, weights_of(node).bias]
    if gates := facts.gates:
        constants = [*gates.weights, *gates.recurrent, *gates.biases]
        present = {at for at in range(len(node.operator.inputs)) if node.has(at)}
        is_plain = present == {0, gates.hidden, gates.cell, *constants} and not node.option(
            "diagonal_recurrent_tensors"
        )
        if not is_plain or node.option("fused_activation_function") != "TANH":
            return "is quantized only with tanh, and no coupled gates, peepholes, projection or normalization"
        if any(node.operator.inputs[gates.cell] in other.outputs for other in node.graph.operators):
            return "is quantized only if its state starts at zero"
    if any(node.has(at) and not is_constant(model, node.input(at)) for at in constants):
        return "is quantized only if its weights and bias are constants"
    return None


def left_float(model: Model, entry: int) -> list[str]:
    """A sentence for each kind of operator that must stay float, and for each other signature."""
    found: dict[tuple[str, str], list[StoredNode]] = {}
    for _, node in walk(model, entry):
        if floats(node.graph, node.reads + node.writes) and (reason := obstacle(model, node)):
            found.setdefault((node.name, reason), []).append(node)
    lines = [f"{describe(alike)} {reason}" for (_, reason), alike in found.items()]
    covered = reachable(model, [entry])
    others = [entry.signature_key for entry in model.signature_defs if entry.subgraph_index not in covered]
    return lines + [f"signature '{escape_controls(key)}' is not run by the samples" for key in others]


def describe(alike: list[StoredNode]) -> str:
    """Operators of one kind, by the first one's result, since simplifying the model changes their numbers."""
    more = f" and {len(alike) - 1} more" if alike[1:] else ""
    return f"{escape_controls(alike[0].name)} (for tensor '{escape_controls(alike[0].output.name)}'{more})"
