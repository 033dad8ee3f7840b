"""PAD and PADV2: a tensor padded with one value."""

import numpy as np

from ...backends import Program
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import Paddings, pad, padded_shape, zero
from .fill import scalar


def read_paddings(node: Node, amounts: Tensor, axes: int) -> Paddings:
    node.expect(amounts, *INDEX_TYPES, np.int16, np.int8, np.bool_)
    if amounts.shape != (axes, 2) and (axes or amounts.size):
        raise ModelError(f"{amounts} has shape {list(amounts.shape)}, but {node.input(0)} needs [{axes}, 2]")
    flat = [int(amount) for amount in node.value(amounts).flat]
    node.require(min(flat, default=0) >= 0, f"{amounts} holds a negative padding: {flat}")
    return list(zip(flat[::2], flat[1::2], strict=True))


def prepare_pad(node: Node) -> Paddings:
    x = node.input(0)
    if (value := node.optional(2)) is not None:
        node.same_type(x, value)
        if value.is_quantized and node.output.is_quantized:
            ours, theirs = ((tensor.scale, tensor.zero_point) for tensor in (value, node.output))
            node.require(ours == theirs, f"{value} must have the output's scale and zero point, {theirs}")
    paddings = read_paddings(node, node.input(1), x.ndim)
    node.define(padded_shape(x.shape, paddings), x.dtype)
    return paddings


@register_same_scale(
    "PAD", prepare_pad, inputs=(2, 3), data=(0, 2), role="pad", type_versions=quantized(2, 3)
)
@register_same_scale(
    "PADV2", prepare_pad, inputs=(2, 3), data=(0, 2), role="pad", type_versions=quantized(2, 3)
)
def eval_pad(node: Node, program: Program, paddings: Paddings) -> None:
    value = node.optional(2)
    fill = zero(node.output) if value is None else scalar(node, value)
    pad(program, node.input(0).view, paddings, fill, node.output.view)
