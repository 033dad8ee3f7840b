"""CONV_2D, DEPTHWISE_CONV_2D and CONV_3D: one grouped convolution, with three layouts of weights."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backends import Program, View
from ..core.node import Node
from ..core.registry import Eval, Weights, quantized, register
from ..numerics.linear import Linear, Rows
from ..numerics.window import Span, Window, slide

WEIGHTS = {
    "CONV_2D": Weights((0, 1, 2, 3), needs_bias=True),
    "DEPTHWISE_CONV_2D": Weights((3, 1, 2, 0), needs_bias=True),
    "CONV_3D": Weights((4, 0, 1, 2, 3)),
}


class Convolution(NamedTuple):
    layer: Linear
    spans: list[Span]
    asymmetric: bool  # how a float input is quantized for int8 weights


def prepare_conv(node: Node) -> Convolution:
    x, weights, layout = node.input(0), node.input(1), WEIGHTS[node.site.name].layout
    node.expect(x, rank=len(layout))
    node.expect(weights, rank=len(layout))
    filters, *size, depth = (weights.shape[axis] for axis in layout)
    batch, *cells, channels = x.shape
    depthwise = node.site.name == "DEPTHWISE_CONV_2D"
    node.require(
        0 < depth <= (1 if depthwise else channels)
        and channels
        and not (channels % depth or filters % (channels // depth)),
        f"{weights} has shape {list(weights.shape)}, which does not fit the {channels} channels of {x}",
    )
    spans = Window.from_options(node.options, size).spans(tuple(cells))
    node.define([batch, *(span.windows for span in spans), filters], x.dtype)
    layer = Linear(node, x, weights, node.optional(2), layout[0])
    note_ignored_zero_points(node, layer)
    return Convolution(layer, spans, depthwise or depth != channels or bool(np.ptp(layer.scales)))


def note_ignored_zero_points(node: Node, layer: Linear) -> None:
    if layer.weights.dtype.kind == "i" and layer.weights.zero_points.any():
        node.departs("ignores the weights' zero point")


def _register(name: str, **facts: Any) -> Callable[[Eval], Eval]:
    return register(name, prepare_conv, inputs=(2, 3), weights=WEIGHTS[name], window_padding="zero", **facts)


@_register("CONV_2D", type_versions=quantized(3, 4))
@_register("DEPTHWISE_CONV_2D", type_versions=quantized(3, 5))
@_register("CONV_3D")
def eval_conv(node: Node, program: Program, plan: Convolution) -> None:
    x = node.input(0).view
    rows, weights = plan.layer.operands(program, x, plan.asymmetric, axes=x.ndim - 1)
    spans, taps = zip(*(span.trim() for span in plan.spans), strict=True)
    weights = weights.transpose(*WEIGHTS[node.site.name].layout)[(slice(None), *taps)]
    convolve(program, plan.layer, rows, weights, spans, node.output.view)


def convolve(
    program: Program, layer: Linear, rows: Rows, weights: View, spans: Sequence[Span], out: View
) -> None:
    """Slide weights, as [output channels, *taps, input channels of a group], over an input."""
    filters, *taps, depth = weights.shape
    *positions, _ = out.shape
    groups, rank = rows.codes.shape[-1] // depth, len(positions)
    windows = slide(program, rows.codes, spans, rows.zero).reshape(*positions, groups, 1, depth, *taps)
    windows = windows.transpose(*range(rank + 2), *range(rank + 3, windows.ndim), rank + 2)
    channels = (groups, filters // groups)
    weights, out = weights.reshape(*channels, *taps, depth), out.reshape(*positions, *channels)
    layer.multiply(program, rows._replace(codes=windows), weights, len(taps) + 1, out, split=2)
