"""How much arithmetic a model does, counted from the shapes in its file."""

from ...schema import Model
from .nodes import Node, elements, nodes

_RECURRENT = ("LSTM", "RNN", "SVDF")


def multiply_accumulates(node: Node) -> int:
    """The products that one operator sums, padding included; 0 if it multiplies by no weights or matrix."""
    data, weights, outputs = node.input(0), node.input(1), elements(node.output)
    match node.name:
        case "CONV_2D" | "FULLY_CONNECTED":
            return outputs * elements(weights, 1)
        case "DEPTHWISE_CONV_2D" | "CONV_3D":
            return outputs * elements(weights, 0, -1)
        case "TRANSPOSE_CONV" | "CONV_3D_TRANSPOSE":
            return elements(node.input(2), 0, -1) * elements(weights)
        case "BATCH_MATMUL":
            return outputs * (elements(data, -2, -1) if node.option("adj_x") else elements(data, -1))
    if node.name.endswith(_RECURRENT):
        tensors = [node.graph.tensors[index] for index in node.reads[1:]]
        matrices = [tensor for tensor in tensors if len(tensor.shape) == 2 and not tensor.is_variable]
        return elements(data, 0, -1) * sum(map(elements, matrices))
    return 0


def total_multiply_accumulates(model: Model) -> int:
    """The sum over all operators. A loop's body counts once."""
    return sum(multiply_accumulates(node) for graph in model.subgraphs for node in nodes(model, graph))
