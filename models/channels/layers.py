"""What each operator does with the channels of its data, which lie along the last axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from ...backends import Array, Step
from ...ops import Dynamic, Node, Registration, Tensor
from ...ops.numerics.linear import bias_codes
from ...ops.numerics.quantization import channel_parameters, max_centred
from ...schema import Model, ModelError
from ..dry_run import DryRun, is_elementwise, record

ChannelUse = Literal["dense", "depthwise", "elementwise", "spatial"]


@dataclass
class ChannelLayer:
    """A prepared operator whose use of channels is understood.

    dense:        every output channel is a weighted sum over all the input channels
    depthwise:    every output channel is a weighted sum over the same channel of the input
    elementwise:  every output is a function of the inputs' elements at the same place
    spatial:      it moves, pads or pools within each channel, and a larger input never gives a smaller output
    """

    kind: ChannelUse
    registration: Registration
    node: Node

    @property
    def x(self) -> Tensor:
        return self.node.input(0)

    @property
    def layout(self) -> tuple[int, ...]:
        assert self.registration.weights
        return self.registration.weights.layout

    @cached_property
    def weights(self) -> Array:
        """The weights less their zero points, as [output channels, taps, input channels]."""
        stored = self.node.input(1)
        centred = stored.view.array() - channel_parameters(stored)[1].astype(np.int32)
        arranged = centred.transpose(self.layout)
        return np.asarray(arranged.reshape(len(arranged), -1, arranged.shape[-1]))

    @cached_property
    def bias(self) -> Array:
        bias = self.node.optional(2)
        return bias.view.array().astype(np.int64).ravel() if bias else np.zeros(len(self.weights), np.int64)

    @cached_property
    def bias_type(self) -> np.dtype:
        """The bias's type, or that of a new bias which leaves the layer's rounding as it is."""
        if bias := self.node.optional(2):
            return bias.dtype
        is_narrow = self.x.dtype != np.int16 or self.node.options.fields.get("quantized_bias_type") == "INT32"
        return np.dtype(np.int32 if is_narrow else np.int64)

    @cached_property
    def fits_bias(self) -> Array:
        """For each output channel, whether the bias's type can hold any sum that the layer forms."""
        largest = np.abs(self.bias) + max_centred(self.x) * np.abs(self.weights).sum((1, 2), np.float64)
        return np.asarray(largest < np.iinfo(self.bias_type).max)

    @cached_property
    def may_be_padding(self) -> Array:
        """For each tap, whether it can fall outside the input. Under SAME only a centre tap never does."""
        size = [self.node.input(1).shape[axis] for axis in self.layout[1:-1]]
        outside = np.full(size, self.node.options.fields.get("padding") == "SAME")
        if all(taps % 2 for taps in size):
            outside[tuple(taps // 2 for taps in size)] = False
        return outside.ravel()


def find_layers(model: Model) -> Iterator[ChannelLayer]:
    """The operators of the main graph that are of a known kind, in order."""
    graph = DryRun(model).graphs[0]
    tensors = {index: graph.declared(index) for index in graph.spec.inputs}
    unsized: set[int] = set()
    for position, operator in enumerate(graph.spec.operators):
        try:
            registration, node = graph.node(position, tensors)
            steps = None if unsized.intersection(operator.inputs) else record(registration, node)
            kind = None if steps is None else _kind(model, registration, node, steps)
        except (Dynamic, ModelError):
            steps = kind = None
        if steps is None:
            unsized.update(operator.outputs)
        outputs = map(graph.declared, operator.outputs) if steps is None else node.outputs
        tensors |= {tensor.index: tensor for tensor in outputs}
        if kind:
            yield ChannelLayer(kind, registration, node)


def _kind(model: Model, registration: Registration, node: Node, steps: list[Step]) -> ChannelUse | None:
    operands = [tensor for tensor in node.operands if tensor]
    if registration.stateful or len(node.outputs) != 1 or node.output.is_constant or not node.output.ndim:
        return None
    if any(not x.size or x.spec.is_variable or x.spec.sparsity for x in (*operands, node.output)):
        return None
    stored = [len(model.buffers[tensor.spec.buffer].data) > 0 for tensor in operands]
    if stored != [tensor.is_constant for tensor in operands]:
        return None  # a constant that is computed from shapes changes with the batch size
    is_data = all(at in registration.data for at, tensor in enumerate(node.operands) if tensor)
    if is_data and is_elementwise(node, steps):
        return None if any(x.is_quantized and x.scales.size > 1 for x in operands) else "elementwise"
    x = operands[0]
    if not x.ndim or not all(stored[1:]):
        return None
    if not (x.holds_codes and node.output.holds_codes):
        return None  # sums of floats would round differently without some of their terms
    if registration.weights:
        return _weighted_kind(registration, node)
    return "spatial" if _is_spatial(registration, node) else None


def _weighted_kind(registration: Registration, node: Node) -> ChannelUse | None:
    assert registration.weights
    layout = registration.weights.layout
    if 0 not in registration.data or node.options.fields.get("weights_format", "DEFAULT") != "DEFAULT":
        return None
    x, weights, bias = node.input(0), node.input(1), node.optional(2)
    if weights.ndim != len(layout) or not layout:
        return None
    sum_scales = x.scale * weights.scales.astype(float)
    if bias and bias_codes(node, bias, sum_scales, node.output.scale) is not bias.view:
        return None  # the bias has a scale of its own
    filters, depth = weights.shape[layout[0]], weights.shape[layout[-1]]
    if depth % x.shape[-1] == 0:
        return "dense"
    return "depthwise" if registration.window_padding and (depth, filters) == (1, x.shape[-1]) else None


def _is_spatial(registration: Registration, node: Node) -> bool:
    x, out = node.input(0), node.output
    if registration.role == "reduction":  # its result depends on how many cells there are
        axes = {axis % x.ndim for axis in node.integers(node.input(1))}
        return x.ndim - 1 not in axes and -1 not in x.spec.shape_signature[1:]
    if registration.role in ("pad", "resize") or registration.window_padding:
        return x.shape[-1] == out.shape[-1]
    return registration.role == "reshape"
