"""Bounds on the codes of each channel, which hold for every input of the model."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ... import schema
from ...backends import Array, View
from ...ops import Tensor
from ...schema import ModelError
from ..dry_run import record
from .layers import ChannelLayer


class CodeRange(NamedTuple):
    """The lowest and the highest code of each channel."""

    low: Array
    high: Array

    def tiled(self, channels: int) -> "CodeRange":
        """The range of a flattened tensor, in which the channels repeat."""
        return CodeRange(np.resize(self.low, channels), np.resize(self.high, channels))


class CodeRanges:
    """Propagates ranges through the layers. Where nothing is known, a channel takes all of its type's codes.

    No rounding rule is repeated here: each bound comes from running the operator on extreme values.
    """

    def __init__(self, layers: Iterable[ChannelLayer]) -> None:
        self._known: dict[int, CodeRange] = {}
        rules = {"elementwise": self._elementwise, "spatial": self._spatial}
        for layer in layers:
            with suppress(ModelError):  # as for RSQRT, which refuses some of the codes that it is tried on
                if found := rules.get(layer.kind, self._weighted)(layer):
                    self._known[layer.node.output.index] = found

    def __getitem__(self, tensor: Tensor) -> CodeRange:
        if tensor.is_constant:
            return _extremes(tensor.view.array(), tensor.view.array())
        limits, channels = np.iinfo(tensor.dtype), tensor.shape[-1:] or 1
        whole = CodeRange(np.full(channels, limits.min), np.full(channels, limits.max))
        return self._known.get(tensor.index, whole)

    def _spatial(self, layer: ChannelLayer) -> CodeRange:
        x = layer.x
        return _extremes(*(_run(layer, np.broadcast_to(end, x.shape)) for end in self[x]))

    def _elementwise(self, layer: ChannelLayer) -> CodeRange | None:
        """Tabulate the operator on all codes, and search the part of the table that each channel reaches."""
        inputs, output = layer.node.inputs, layer.node.output
        if not all(x.holds_codes for x in (*inputs, output)) or sum(x.dtype.itemsize for x in inputs) > 2:
            return None
        limits = [np.iinfo(x.dtype) for x in inputs]
        all_codes = (np.arange(each.min, each.max + 1) for each in limits)
        table = _run(layer, *np.meshgrid(*all_codes, indexing="ij"))
        spans = [
            [
                slice(low - each.min, high - each.min + 1)
                for low, high in zip(*self[x].tiled(output.shape[-1]), strict=True)
            ]
            for x, each in zip(inputs, limits, strict=True)
        ]
        parts = [table[box] for box in zip(*spans, strict=True)]
        return CodeRange(
            *(np.array([extreme(part) for part in parts], np.int64) for extreme in (np.min, np.max))
        )

    def _weighted(self, layer: ChannelLayer) -> CodeRange:
        """Bound each channel's sum. Running the layer with zero weights and that bias gives its code."""
        x, weights = layer.x, layer.weights
        inside = self[x] if layer.kind == "depthwise" else self[x].tiled(weights.shape[-1])
        low, high = (end - x.zero_point for end in inside)
        padded = layer.may_be_padding[:, None]
        low, high = np.where(padded, np.minimum(low, 0), low), np.where(padded, np.maximum(high, 0), high)
        product = "oti,to->o" if layer.kind == "depthwise" else "oti,ti->o"
        middle = 2 * layer.bias + np.einsum(product, weights, high + low)
        spread = np.einsum(product, np.abs(weights), high - low)

        stored = layer.node.input(1)
        shape = [size if axis == layer.layout[0] else 1 for axis, size in enumerate(stored.shape)]
        zeros = np.full([1] * stored.ndim, x.zero_point), np.zeros(shape)
        limits, codes = np.iinfo(layer.bias_type), np.iinfo(layer.node.output.dtype)
        least, most = (middle - spread) // 2, (middle + spread) // 2
        low, high = (_run(layer, *zeros, np.clip(x, limits.min, limits.max)).ravel() for x in (least, most))
        low, high = np.where(least < limits.min, codes.min, low), np.where(most > limits.max, codes.max, high)
        return CodeRange(low, high)


def _extremes(lowest: Array, highest: Array) -> CodeRange:
    axes = tuple(range(lowest.ndim - 1))
    return CodeRange(*(np.atleast_1d(end).astype(np.int64) for end in (lowest.min(axes), highest.max(axes))))


def _run(layer: ChannelLayer, *arrays: Array) -> Array:
    """The operator's output, with these values in place of its first inputs."""
    operands = list(layer.node.operands)
    for position, array in enumerate(arrays):
        like = layer.node.optional(position)
        if position == 2 and layer.registration.weights:
            like = Tensor(schema.Tensor(), -1, layer.bias_type, ())
        assert like
        operands[position : position + 1] = [like.with_view(View.of(np.ascontiguousarray(array, like.dtype)))]
    node = replace(layer.node, operands=operands, outputs=[replace(layer.node.output, bound=None)])
    record(layer.registration, node)
    return node.output.view.array().astype(np.int64)
