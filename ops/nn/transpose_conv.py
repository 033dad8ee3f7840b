"""Transposed convolutions. The outputs at each offset within a stride are an ordinary convolution."""

import itertools
import math
import struct
from typing import NamedTuple

import numpy as np

from ...backends import Program, Shape, View
from ..core.node import Node, UnsupportedError
from ..core.registry import Substitute, Weights, quantized, register
from ..core.tensor import Tensor
from ..numerics.layout import pad
from ..numerics.linear import Linear
from ..numerics.window import Span, Window
from .conv import convolve, note_ignored_zero_points

MAX_PHASES = 4096
MEDIAPIPE_OPTIONS = struct.Struct("<3i")  # padding, stride_w, stride_h
MEDIAPIPE_PADDINGS = {1: "SAME", 2: "VALID"}
WEIGHTS_2D = Weights((0, 1, 2, 3), bias=3, transposed=True)
WEIGHTS_3D = Weights((3, 0, 1, 2, 4), bias=3, transposed=True)


class Phase(NamedTuple):
    """On one axis: some outputs, the taps that reach them (last first), and the inputs that those read."""

    outputs: slice
    taps: range
    span: Span


class Transposed(NamedTuple):
    layer: Linear
    layout: Shape  # the weights' axes, in the order output channels, taps, input channels
    phases: list[list[Phase]]  # for each axis


def prepare_transpose_conv(node: Node) -> Transposed:
    weights, x = node.input(1), node.input(2)
    layout = (WEIGHTS_2D if node.site.name == "TRANSPOSE_CONV" else WEIGHTS_3D).layout
    filters, size = _kernel(node, x, weights, layout)
    window, shape = Window.from_options(node.options, size), node.integers(node.input(0), x.ndim)
    node.require(
        (shape[0], shape[-1]) == (x.shape[0], filters),
        f"{node.input(0)} asks for the shape {shape}, but the batch is {x.shape[0]}, with {filters} filters",
    )
    node.define(shape, x.dtype)
    return _plan(node, Linear(node, x, weights, node.optional(3), layout[0]), layout, window)


def prepare_transpose_conv_bias(node: Node) -> Transposed:
    """MediaPipe's operator: its options are a C struct, and no input gives the output's shape."""
    x, weights, layout = node.input(0), node.input(1), WEIGHTS_2D.layout
    filters, size = _kernel(node, x, weights, layout)
    node.require(len(node.custom_options) >= MEDIAPIPE_OPTIONS.size, "its options lack a padding and strides")
    code, stride_w, stride_h = MEDIAPIPE_OPTIONS.unpack_from(node.custom_options)
    window = Window(size, (stride_h, stride_w), padding=MEDIAPIPE_PADDINGS.get(code, str(code)))
    cells = [
        length * stride if window.padding == "SAME" else (length - 1) * stride + taps
        for length, stride, taps in zip(x.shape[1:3], window.strides, size, strict=True)
    ]
    # Under SAME, several sizes shrink to the same input, and only the file can say which is meant.
    stored = node.output.shape[1:3]
    if window.padding == "SAME" and node.output.ndim == 4 and window.output_shape(stored) == x.shape[1:3]:
        cells = list(stored)
    node.define([x.shape[0], *cells, filters], x.dtype)
    return _plan(node, Linear(node, x, weights, node.optional(2), 0), layout, window)


def as_builtin(node: Node, _: str) -> Substitute:
    """MediaPipe's operator has no quantized form, but TRANSPOSE_CONV has."""
    code, stride_w, stride_h = MEDIAPIPE_OPTIONS.unpack_from(node.custom_options)
    x, weights, *bias = filter(None, node.operands)
    options = {"padding": MEDIAPIPE_PADDINGS[code], "stride_w": stride_w, "stride_h": stride_h}
    return Substitute("TRANSPOSE_CONV", [np.array(node.output.shape, np.int32), weights, x, *bias], options)


@register(
    "TRANSPOSE_CONV",
    prepare_transpose_conv,
    inputs=(3, 4),
    data=(2,),
    size_input=0,
    weights=WEIGHTS_2D,
    type_versions=quantized(4, 4),
)
@register(
    "CONV_3D_TRANSPOSE",
    prepare_transpose_conv,
    inputs=(3, 4),
    options="Conv3DOptions",
    data=(2,),
    size_input=0,
    weights=WEIGHTS_3D,
)
@register(
    "Convolution2DTransposeBias",
    prepare_transpose_conv_bias,
    inputs=(2, 3),
    weights=WEIGHTS_2D._replace(bias=2),
    substitute=as_builtin,
)
def eval_transpose_conv(node: Node, program: Program, plan: Transposed) -> None:
    layer, out = plan.layer, node.output.view
    rows, weights = layer.operands(program, layer.x.view, asymmetric=True, axes=out.ndim - 1)
    weights = weights.transpose(*plan.layout)
    # The input is padded once, by the most that any phase needs.
    paddings = [
        (max(phase.span.padding[0] for phase in axis), max(phase.span.padding[1] for phase in axis))
        for axis in plan.phases
    ]
    rows = rows._replace(codes=pad(program, rows.codes, [(0, 0), *paddings, (0, 0)], rows.zero))
    for phases in itertools.product(*plan.phases):
        spans = [
            phase.span._replace(length=length, start=phase.span.start + before)
            for phase, length, (before, _) in zip(phases, rows.codes.shape[1:-1], paddings, strict=True)
        ]
        outputs = out[(slice(None), *(phase.outputs for phase in phases))]
        convolve(program, layer, rows, _pick_taps(weights, phases), spans, outputs)


def _pick_taps(weights: View, phases: tuple[Phase, ...]) -> View:
    for axis, (_, taps, _) in enumerate(phases, start=1):
        weights = weights.along(axis, slice(taps[0], None, taps.step) if taps else slice(0))
        weights = weights.along(axis, slice(len(taps)))
    return weights


def _kernel(node: Node, x: Tensor, weights: Tensor, layout: Shape) -> tuple[int, list[int]]:
    """How many filters there are, and their size."""
    node.expect(x, rank=len(layout))
    node.expect(weights, rank=len(layout))
    filters, *size, depth = (weights.shape[axis] for axis in layout)
    node.require(0 < depth == x.shape[-1], f"{weights} takes {depth} channels, but {x} has {x.shape[-1]}")
    return filters, size


def _plan(node: Node, layer: Linear, layout: Shape, window: Window) -> Transposed:
    note_ignored_zero_points(node, layer)
    cells = node.output.shape[1:-1]
    count = math.prod(max(min(pair), 1) for pair in zip(window.strides, cells, strict=True))
    if count > MAX_PHASES:
        raise UnsupportedError(f"strides that multiply to {count}, over {MAX_PHASES}; upsample in two steps")
    inputs, crops = layer.x.shape[1:-1], window.paddings(cells)
    axes = zip(inputs, cells, window.size, window.strides, window.dilations, crops, strict=True)
    return Transposed(layer, layout, [_phases(*axis) for axis in axes])


def _phases(
    inputs: int, outputs: int, size: int, stride: int, dilation: int, crop: tuple[int, int]
) -> list[Phase]:
    """Tap t carries input i to output `i*stride + t*dilation - crop[0]`."""
    common = math.gcd(stride, dilation)
    period, phases = stride // common, []
    for offset in range(max(min(stride, outputs), 1)):
        place = offset + crop[0]
        first = size if place % common else place // common * pow(dilation // common, -1, period) % period
        taps = range(first, size, period)[::-1]
        start = (place - taps[0] * dilation) // stride if taps else 0
        count = len(range(offset, outputs, stride))
        span, kept = Span(inputs, count, len(taps), 1, dilation // common, start).trim()
        phases.append(Phase(slice(offset, None, stride), taps[kept], span))
    return phases
