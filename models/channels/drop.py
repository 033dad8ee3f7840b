"""Deciding which channels the answers depend on, and rewriting the layers without the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ... import schema
from ...backends import Array
from ...ops import Tensor
from ...schema import Model, ModelError, Options
from ..edit import add_constant, as_model, drop_unused, editable, with_shape
from .layers import ChannelLayer, find_layers
from .ranges import CodeRanges

# A single channel would change what other operators mean: an axis of size 1 broadcasts, and can be squeezed.
FEWEST_CHANNELS = 2


def drop_constant_channels(model: Model | schema.Source, multiple: int = 1) -> Model:
    """The model without the channels that are constant for every input, or that nothing reads.

    The answers are bit-identical. Inputs, outputs, signatures and the operators' positions stay as they are.
    A tensor that loses channels keeps a multiple of `multiple`. If none can go, the same model is returned.
    """
    if multiple < 1:
        raise ValueError(f"multiple must be at least 1, not {multiple}")
    model = as_model(model)
    try:
        schema.validate(model)
        layers = list(find_layers(model))
    except ModelError:
        return model
    groups, ranges = _groups(model, layers), CodeRanges(layers)
    _mark_needed([layer for layer in layers if layer.kind == "dense"], groups, ranges)
    for group in set(groups.values()):
        group.choose(multiple)
    if all(group.kept.all() for group in groups.values()):
        return model
    return _Rewriter(model, groups, ranges).run(layers)


@dataclass(eq=False)
class _Group:
    """Tensors that must keep the same channels, such as a depthwise layer's input and output.

    Where a RESHAPE merges other axes into the last one, the group's channels repeat along it.
    """

    tensors: list[Tensor]
    needed: Array = field(init=False)  # the channels that some answer depends on
    kept: Array = field(init=False)  # those, and any that round their count up to the multiple

    def choose(self, multiple: int) -> None:
        count = max(int(self.needed.sum()), FEWEST_CHANNELS)
        count += -count % multiple
        self.kept = self.needed.copy()
        self.kept[np.flatnonzero(~self.needed)[: count - self.needed.sum()]] = True


def _tied(layer: ChannelLayer) -> list[Tensor]:
    """The inputs that must keep the same channels as the layer's output."""
    if layer.kind == "elementwise":
        return [x for x in layer.node.inputs if x.shape[-1:] == layer.node.output.shape[-1:]]
    return [] if layer.kind == "dense" else [layer.x]


def _groups(model: Model, layers: Sequence[ChannelLayer]) -> dict[int, _Group]:
    """Each tensor's group. A tensor that is visible outside the layers needs all its channels."""
    groups: dict[int, _Group] = {}
    for layer in layers:
        merged = groups[layer.node.output.index] = _Group([layer.node.output])
        for x in (x for x in _tied(layer) if not x.is_constant):
            if (other := groups.setdefault(x.index, _Group([x]))) is not merged:
                smaller, merged = sorted((other, merged), key=lambda group: len(group.tensors))
                merged.tensors += smaller.tensors
                groups |= {tensor.index: merged for tensor in smaller.tensors}

    graph, understood = model.subgraphs[0], {layer.node.site.position for layer in layers}
    visible = {*graph.inputs, *graph.outputs}
    for signature in (each for each in model.signature_defs if not each.subgraph_index):
        visible.update(entry.tensor_index for entry in signature.inputs + signature.outputs)
    for layer in (layer for layer in layers if layer.kind == "elementwise"):
        broadcast = (x for x in layer.node.inputs if x not in _tied(layer))
        visible.update(x.index for x in broadcast)
    for position, operator in enumerate(graph.operators):
        if position not in understood:
            visible.update(operator.inputs, operator.outputs)
    for group in set(groups.values()):
        channels = math.gcd(*(tensor.shape[-1] for tensor in group.tensors))
        group.needed = np.full(channels, any(tensor.index in visible for tensor in group.tensors))
    return groups


def _mark_needed(dense: Sequence[ChannelLayer], groups: dict[int, _Group], ranges: CodeRanges) -> None:
    """Mark the inputs that needed outputs read. It repeats, as residual paths link the groups in cycles."""
    reads = [(layer, _reads(layer, ranges)) for layer in reversed(dense) if layer.x.index in groups]
    changed = True
    while changed:
        changed = False
        for layer, read in reads:
            rows = np.resize(groups[layer.node.output.index].needed, len(read))
            needed = groups[layer.x.index].needed
            wanted = read[rows].any(0).reshape(-1, needed.size).any(0)
            changed |= bool((wanted & ~needed).any())
            needed |= wanted


def _reads(layer: ChannelLayer, ranges: CodeRanges) -> Array:
    """[output channel, input channel]: whether one depends on the other in a way that no bias can replace."""
    low, high = ranges[layer.x].tiled(layer.weights.shape[-1])
    used = layer.weights != 0
    # Padding counts as a real 0, so any other constant adds less to the sums at the borders.
    uneven = used[:, layer.may_be_padding].any(1) | ~layer.fits_bias[:, None]
    return np.asarray(used.any(1) & ((low != high) | (uneven & (low != layer.x.zero_point))))


class _Rewriter:
    """Writes the narrower layers into a copy of the model, with new constants, as old ones may be shared."""

    def __init__(self, model: Model, groups: dict[int, _Group], ranges: CodeRanges) -> None:
        self.model = editable(model)
        self.graph = self.model.subgraphs[0]
        self.groups, self.ranges = groups, ranges

    def run(self, layers: Sequence[ChannelLayer]) -> Model:
        for layer in layers:
            output = layer.node.output
            kept = self._kept(output)
            if layer.kind in ("dense", "depthwise"):
                self._narrow_weights(layer, kept)
            if kept.all():
                continue
            self.graph.tensors[output.index] = with_shape(output.spec, (*output.shape[:-1], int(kept.sum())))
            self._narrow_sizes(layer, int(kept.sum()))
            for position, x in enumerate(layer.node.operands):
                if x and x.is_constant and x in _tied(layer):
                    self._set_input(layer, position, x.spec, x.view.array()[..., kept])
        return drop_unused(self.model)

    def _kept(self, tensor: Tensor) -> Array:
        group = self.groups.get(tensor.index)
        return np.resize(group.kept if group else True, tensor.shape[-1])

    def _narrow_weights(self, layer: ChannelLayer, rows: Array) -> None:
        stored, depth = layer.node.input(1), layer.weights.shape[-1]
        columns, unneeded = np.ones(depth, bool), np.zeros(depth, bool)
        if layer.kind == "dense" and (group := self.groups.get(layer.x.index)):
            columns, unneeded = np.resize(group.kept, depth), ~np.resize(group.needed, depth)
        if rows.all() and not unneeded.any():
            return
        constants = self.ranges[layer.x].tiled(depth).low - layer.x.zero_point
        bias = layer.bias + layer.weights.sum(1) @ np.where(unneeded, constants, 0)
        # A channel that is kept only to round the count up is in the bias too, so its weights become zero.
        arranged = stored.view.array().transpose(layer.layout)
        zeros = stored.zero_points.reshape(-1, *[1] * (stored.ndim - 1))
        weights = np.where(unneeded, zeros.astype(stored.dtype), arranged)[rows][..., columns]

        scales, zero_points = (x[rows] if x.size > 1 else x for x in (stored.scales, stored.zero_points))
        quantization = schema.Quantization(scales, zero_points, layer.layout[0] if scales.size > 1 else 0)
        spec = replace(stored.spec, quantization=quantization)
        self._set_input(layer, 1, spec, weights.transpose(np.argsort(layer.layout)))
        old = layer.node.optional(2)
        if old or bias.any():
            new = schema.Tensor(type=schema.type_name(layer.bias_type), name=f"{spec.name}_bias")
            spec, bias_scales = old.spec if old else new, scales * np.float32(layer.x.scale)
            quantization = schema.Quantization(bias_scales, np.zeros(scales.size, np.int64))
            self._set_input(layer, 2, replace(spec, quantization=quantization), bias[rows])
        self._set_option(layer, "depth_multiplier", int(rows.sum() // self._kept(layer.x).sum()))

    def _narrow_sizes(self, layer: ChannelLayer, channels: int) -> None:
        """Rewrite the output shape that an operator such as RESHAPE has stored."""
        if (position := layer.registration.size_input) is None:
            return
        if (sizes := layer.node.optional(position)) and sizes.shape == (layer.node.output.ndim,):
            self._set_input(layer, position, sizes.spec, np.append(sizes.view.array()[:-1], channels))
        if len(stored := layer.node.options.fields.get("new_shape", ())):
            self._set_option(layer, "new_shape", (*stored[:-1], channels))

    def _set_input(self, layer: ChannelLayer, position: int, like: schema.Tensor, values: Array) -> None:
        operator = self.graph.operators[layer.node.site.position]
        inputs = list(operator.inputs)
        inputs[position : position + 1] = [add_constant(self.model, self.graph, like, values)]
        operator.inputs = tuple(inputs)

    def _set_option(self, layer: ChannelLayer, name: str, value: object) -> None:
        options = layer.node.options
        if name in options.fields:
            operator = self.graph.operators[layer.node.site.position]
            operator.options = Options(options.table, **options.fields | {name: value})
