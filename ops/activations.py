"""RELU and its relatives."""

from ..backends import Formula
from .elementwise import NUMBERS, define_broadcast, elementwise, holds_codes
from .node import Node
from .quantization import clamp, rescale


@elementwise("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def prepare_relu(node: Node) -> Formula:
    (x,) = define_broadcast(node, *NUMBERS)
    return rescale(x, node.output, node.site.name) if holds_codes(x) else clamp(node.site.name)
