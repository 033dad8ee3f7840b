"""Which rows each operator needs, and so the steps that compute a run of layers one stripe at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...ops.numerics.window import Window
from ...schema import Model, Tensor
from ..graph.nodes import Node
from ..micro.operands import channels

_TYPES = ("FLOAT32", "INT8", "INT16")  # those that TFLite Micro can slice, pad and concatenate
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("MAX_POOL_2D", "AVERAGE_POOL_2D")
_ROW_BY_ROW = """ABS ADD CONCATENATION DEQUANTIZE DIV ELU EXP HARD_SWISH LEAKY_RELU LOG LOGISTIC MAXIMUM
    MINIMUM MUL NEG PRELU QUANTIZE RELU RELU6 RSQRT SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"""

Paddings = tuple[tuple[int, int], ...]


class Layer(NamedTuple):
    """An operator whose output row r is made from the `span` rows of `sources` from r * stride - top on."""

    node: Node
    sources: list[int]
    span: int = 1
    stride: int = 1
    paddings: Paddings = ((0, 0),) * 4

    def rows(self, start: int, stop: int) -> tuple[int, int]:
        """The source rows behind these output rows, counting the padding beyond the image."""
        top = self.paddings[1][0]
        return start * self.stride - top, (stop - 1) * self.stride - top + self.span


@dataclass(eq=False)
class Piece:
    """Some rows of a tensor, from `start` on; or the tensor itself."""

    tensor: int
    start: int
    shape: tuple[int, ...]
    is_whole: bool = False


class Step(NamedTuple):
    """One operator of a stripe: a layer's own `node`, or an added one. `arguments` are its constants."""

    name: str
    sources: list[Piece]
    result: Piece
    arguments: tuple[Sequence[int] | Paddings, ...] = ()
    node: Node | None = None


class Run(NamedTuple):
    """Consecutive layers, from operator `start` on, and those of their results that are needed whole."""

    start: int
    layers: list[Layer]
    outputs: list[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.layers)

    @property
    def height(self) -> int:
        """The rows of the shortest output, which no count of stripes can exceed."""
        return min(self.layers[0].node.graph.tensors[index].shape[1] for index in self.outputs)


def as_layer(model: Model, node: Node) -> Layer | None:
    """The operator as a layer, if computing its rows apart gives the same answers."""
    if len(node.writes) != 1 or not node.has(0) or not _is_image(node.output):
        return None
    if node.name in _CONVOLUTIONS + _POOLS:
        layer = _window_layer(node)
    elif node.name in ("PAD", "PADV2"):
        layer = _pad_layer(model, node)
    else:
        layer = _row_layer(node)
    return layer if layer and all(_is_image(node.graph.tensors[i]) for i in layer.sources) else None


def stripe_steps(run: Run, number: int, count: int) -> tuple[list[Step], list[Piece]] | None:
    """The steps of one stripe and its piece of each output; None if it is empty, or all padding."""
    tensors, height = run.layers[0].node.graph.tensors, run.height
    # All stripes but the first, which has no rows to spare above it, have the same height.
    edges = [max(height - (count - edge) * -(-height // count), 0) for edge in (number, number + 1)]
    shares = {i: [edge * tensors[i].shape[1] // height for edge in edges] for i in run.outputs}
    needed = dict(shares)
    if edges[0] == edges[1]:
        return None
    for layer in reversed(run.layers):
        start, stop = layer.rows(*needed[layer.node.writes[0]])
        for index in layer.sources:
            low, high = max(start, 0), min(stop, tensors[index].shape[1])
            if low >= high:
                return None
            lowest, highest = needed.get(index, (low, high))
            needed[index] = [min(low, lowest), max(high, highest)]

    steps: list[Step] = []
    made: dict[int, Piece] = {}

    def piece(index: int, start: int, stop: int, wider: int = 0) -> Piece:
        batch, _, width, depth = tensors[index].shape
        return Piece(index, start, (batch, stop - start, width + wider, depth))

    def crop(index: int, start: int, stop: int) -> Piece:
        source = made.get(index) or Piece(index, 0, tensors[index].shape, is_whole=True)
        if source.shape[1] == stop - start:
            return source
        begin, size = (0, start - source.start, 0, 0), (-1, stop - start, -1, -1)
        steps.append(Step("SLICE", [source], piece(index, start, stop), (begin, size)))
        return steps[-1].result

    for layer in run.layers:
        node, output = layer.node, layer.node.writes[0]
        start, stop = layer.rows(*needed[output])
        low, high = max(start, 0), min(stop, tensors[layer.sources[0]].shape[1])
        sources = [crop(index, low, high) for index in layer.sources]
        paddings = (layer.paddings[0], (low - start, stop - high), *layer.paddings[2:])
        is_pad = node.name in ("PAD", "PADV2")
        if any(map(any, paddings)) and not is_pad:
            padded = piece(layer.sources[0], start, stop, sum(paddings[2]))
            steps.append(Step("PADV2" if node.name == "MAX_POOL_2D" else "PAD", sources, padded, (paddings,)))
            sources = [padded]
        made[output] = piece(output, *needed[output])
        steps.append(Step(node.name, sources, made[output], (paddings,) if is_pad else (), node))
    return steps, [crop(index, *rows) for index, rows in shares.items()]


def _is_image(tensor: Tensor) -> bool:
    is_fixed = -1 not in tensor.shape_signature[1:] and not tensor.is_variable and not tensor.sparsity
    is_shaped = len(tensor.shape) == 4 and all(tensor.shape)
    return is_fixed and is_shaped and tensor.type in _TYPES and channels(tensor) <= 1


def _window_layer(node: Node) -> Layer | None:
    data, weights = node.input(0), node.input(1)
    if node.name in _POOLS:
        size = (node.option("filter_height"), node.option("filter_width"))
    elif len(weights.shape) != 4 or data.type == "FLOAT32" != weights.type:
        return None  # hybrid weights: the input is quantized by its range, which differs between stripes
    else:
        size = (weights.shape[1], weights.shape[2])
    if len(data.shape) != 4 or not node.operator.options or not node.option("stride_h"):
        return None
    window = Window.from_options(node.operator.options, size)
    paddings = window.paddings(data.shape[1:3])
    if node.name == "AVERAGE_POOL_2D" and any(map(any, paddings)):
        return None  # padding would count in the divisor
    span = (size[0] - 1) * window.dilations[0] + 1
    return Layer(node, node.reads[:1], span, window.strides[0], ((0, 0), *paddings, (0, 0)))


def _pad_layer(model: Model, node: Node) -> Layer | None:
    values = model.constant(node.input(1)) if node.has(1) else None
    if values is None or values.shape != (4, 2) or values.dtype.kind != "i" or values.min() < 0:
        return None
    return Layer(node, node.reads[:1], paddings=tuple(map(tuple, values.tolist())))


def _row_layer(node: Node) -> Layer | None:
    if node.name not in _ROW_BY_ROW.split() or (node.name == "CONCATENATION" and node.option("axis") % 4 < 2):
        return None
    # An operand of one row is broadcast, so every stripe takes it whole.
    heights = {index: node.graph.tensors[index].shape[-3:-2] for index in node.reads}
    sources = [index for index, height in heights.items() if height not in ((), (1,))]
    is_aligned = all(heights[index] == node.output.shape[1:2] for index in sources)
    return Layer(node, sources) if sources and is_aligned else None
