"""Which rows each operator needs, and so the steps that compute a run of layers one stripe at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...models.padding import pad_operator, window_size
from ...ops.numerics.window import Window
from ...schema import Model, Tensor
from ..graph.prepared import PreparedNode
from ..micro.operands import channels

_TYPES = ("FLOAT32", "INT8", "INT16")  # those that TFLite Micro can slice, pad and concatenate

Paddings = tuple[tuple[int, int], ...]


class RowLayer(NamedTuple):
    """An operator whose output row r is made from the `span` rows of `sources` from r * stride - top on."""

    node: PreparedNode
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


class StripeOperator(NamedTuple):
    """One operator of a stripe: a layer's own `node`, or an added one. `arguments` are its constants."""

    name: str
    sources: list[Piece]
    result: Piece
    arguments: tuple[Sequence[int] | Paddings, ...] = ()
    node: PreparedNode | None = None
    fill: Sequence[np.ndarray] = ()  # an added pad's value, unless that is zero


class Run(NamedTuple):
    """Consecutive layers, from operator `start` on, and those of their results that are needed whole."""

    start: int
    layers: list[RowLayer]
    outputs: list[int]

    @property
    def stop(self) -> int:
        return self.start + len(self.layers)

    @property
    def height(self) -> int:
        """The rows of the shortest output, which no count of stripes can exceed."""
        return min(self.layers[0].node.graph.tensors[index].shape[1] for index in self.outputs)


def as_layer(model: Model, node: PreparedNode) -> RowLayer | None:
    """The operator as a layer, if computing its rows apart gives the same answers."""
    if len(node.writes) != 1 or not node.prepared or not _is_image(node.output):
        return None
    if node.registration.window_padding:
        layer = _window_layer(node)
    elif node.registration.role == "pad":
        layer = _pad_layer(model, node)
    else:
        layer = _row_layer(node)
    return layer if layer and all(_is_image(node.graph.tensors[i]) for i in layer.sources) else None


def stripe_steps(run: Run, number: int, count: int) -> tuple[list[StripeOperator], list[Piece]] | None:
    """The steps of one stripe and its piece of each output; None if it is empty, or all padding."""
    tensors, height = run.layers[0].node.graph.tensors, run.height
    # The stripes have the same height, except that the first may be shorter.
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

    steps: list[StripeOperator] = []
    made: dict[int, Piece] = {}

    def piece(index: int, start: int, stop: int, wider: int = 0) -> Piece:
        batch, _, width, depth = tensors[index].shape
        return Piece(index, start, (batch, stop - start, width + wider, depth))

    def crop(index: int, start: int, stop: int) -> Piece:
        source = made.get(index) or Piece(index, 0, tensors[index].shape, is_whole=True)
        if source.shape[1] == stop - start:
            return source
        begin, size = (0, start - source.start, 0, 0), (-1, stop - start, -1, -1)
        steps.append(StripeOperator("SLICE", [source], piece(index, start, stop), (begin, size)))
        return steps[-1].result

    for layer in run.layers:
        node, output = layer.node, layer.node.writes[0]
        start, stop = layer.rows(*needed[output])
        low, high = max(start, 0), min(stop, tensors[layer.sources[0]].shape[1])
        sources = [crop(index, low, high) for index in layer.sources]
        paddings = (layer.paddings[0], (low - start, stop - high), *layer.paddings[2:])
        is_pad = node.registration.role == "pad"
        if any(map(any, paddings)) and not is_pad:
            padded = piece(layer.sources[0], start, stop, sum(paddings[2]))
            name, fill = pad_operator(node.registration, node.output.dtype)
            steps.append(StripeOperator(name, sources, padded, (paddings,), fill=fill))
            sources = [padded]
        made[output] = piece(output, *needed[output])
        steps.append(StripeOperator(node.name, sources, made[output], (paddings,) if is_pad else (), node))
    return steps, [crop(index, *rows) for index, rows in shares.items()]


def _is_image(tensor: Tensor) -> bool:
    is_fixed = -1 not in tensor.shape_signature[1:] and not tensor.is_variable and not tensor.sparsity
    is_shaped = len(tensor.shape) == 4 and all(tensor.shape)
    return is_fixed and is_shaped and tensor.type in _TYPES and channels(tensor) <= 1


def _window_layer(node: PreparedNode) -> RowLayer | None:
    data, operator, options = node.input(0), node.registration, node.operator.options
    if operator.weights and data.type == "FLOAT32" != node.input(operator.weights.input).type:
        return None  # hybrid weights: the input is quantized by its range, which differs between stripes
    shapes = [node.input(position).shape for position in range(len(node.operator.inputs))]
    if not options or not (size := window_size(operator, options, shapes)):
        return None
    window = Window.from_options(options, size)
    paddings = window.paddings(data.shape[1:3])
    if operator.window_padding == "uncounted" and any(map(any, paddings)):
        return None  # a PAD's zeros would count in the divisor
    span = (size[0] - 1) * window.dilations[0] + 1
    return RowLayer(node, node.reads[:1], span, window.strides[0], ((0, 0), *paddings, (0, 0)))


def _pad_layer(model: Model, node: PreparedNode) -> RowLayer | None:
    values = model.constant(node.input(1)) if node.has(1) else None
    if values is None or values.shape != (4, 2) or values.dtype.kind != "i" or values.min() < 0:
        return None
    return RowLayer(node, node.reads[:1], paddings=tuple(map(tuple, values.tolist())))


def _row_layer(node: PreparedNode) -> RowLayer | None:
    axis = node.registration.axis
    keeps_rows = axis and node.prepared and axis(node.prepared.options) % 4 > 1
    if not (keeps_rows or node.is_elementwise) or node.registration.size_input is not None:
        return None
    # An operand of one row is broadcast, so every stripe takes it whole.
    heights = {index: node.graph.tensors[index].shape[-3:-2] for index in node.reads}
    sources = [index for index, height in heights.items() if height not in ((), (1,))]
    is_aligned = all(heights[index] == node.output.shape[1:2] for index in sources)
    return RowLayer(node, sources) if sources and is_aligned else None
