"""An operator as TFLite Micro's kernels see it: stored tensors, named by their roles."""

from typing import Any, NamedTuple

from ...schema import Model, Tensor, read_flexbuffer
from ..graph.nodes import StoredNode

QUANTIZED = ("INT8", "INT16")

# The positions of the data, the weights and the bias, where they are not 0, 1 and 2.
_POSITIONS = {"TRANSPOSE_CONV": (2, 1, 3), "UNIDIRECTIONAL_SEQUENCE_LSTM": (0, 2, 13), "SVDF": (0, 1, 3)}
_POSITIONS |= dict.fromkeys(["EMBEDDING_LOOKUP", "FILL", "SELECT_V2", "SPLIT"], (1, 0, 2))


class Operands(NamedTuple):
    """For an operator without weights, `weights` is its second operand. An absent tensor is an empty one."""

    data: Tensor
    weights: Tensor
    bias: Tensor
    output: Tensor


def operands(node: StoredNode) -> Operands:
    data, weights, bias = map(node.input, _POSITIONS.get(node.name, (0, 1, 2)))
    return Operands(data, weights, bias, node.output)


def integers(model: Model, tensor: Tensor) -> list[int]:
    """The values of a constant list of axes or sizes. There are none if it is not constant."""
    values = model.constant(tensor) if tensor.type in ("INT32", "INT64") else None
    return [] if values is None else values.ravel().tolist()


def settings(node: StoredNode) -> dict[str, Any]:
    """A custom operator's options."""
    return read_flexbuffer(node.operator.custom_options) if node.operator.custom_options else {}


def setting(node: StoredNode, name: str) -> int:
    """A custom operator's integer option, or 0."""
    value = settings(node).get(name)
    return max(value, 0) if isinstance(value, int) else 0


def channels(tensor: Tensor) -> int:
    """How many scales the tensor has."""
    return len(tensor.quantization.scale) if tensor.quantization else 0


def scale(tensor: Tensor) -> float:
    """The tensor's first scale, or 0."""
    return float(tensor.quantization.scale[0]) if tensor.quantization and channels(tensor) else 0.0


def zero_point(tensor: Tensor) -> int:
    """The tensor's zero point. Of several, it is the one furthest from 0."""
    return int(max(tensor.quantization.zero_point, key=abs, default=0)) if tensor.quantization else 0


def coding(tensor: Tensor) -> tuple[float, int]:
    """The tensor's scale and zero point."""
    return scale(tensor), zero_point(tensor)
