"""MediaPipe's pair for segmentation: a max pool that notes where each maximum was, and its inverse.

An index is a float32 that counts the cells of its own window, row by row.
"""

import struct

import numpy as np

from ...backends import Program, Value
from ...schema import ENUMS
from ..core.node import Node, UnsupportedError
from ..core.registry import ALL_INPUTS, register
from ..numerics.quantization import clamp
from ..numerics.window import Span, Window, slide
from .transpose_conv import MEDIAPIPE_PADDINGS

OPTIONS = struct.Struct("<6i")  # padding, stride_w, stride_h, filter_width, filter_height, activation
ACTIVATIONS = dict(enumerate(ENUMS["ActivationFunctionType"]))
INDEX_OFFSET = np.float32(0.1)  # MediaPipe adds it, so that truncating an index is safe
MAX_CELLS = 2**24  # of a window, since float32 counts no further


def _read_options(node: Node) -> tuple[Window, str]:
    """The window and the activation."""
    node.require(len(node.custom_options) >= OPTIONS.size, "its options lack a padding, strides and a size")
    padding, stride_w, stride_h, width, height, activation = OPTIONS.unpack_from(node.custom_options)
    padding = MEDIAPIPE_PADDINGS.get(padding, str(padding))
    window = Window((height, width), (stride_h, stride_w), padding=padding)
    node.require(height * width <= MAX_CELLS, f"its window of {height}x{width} is too large to index")
    node.require(activation in ACTIVATIONS, f"its activation has the unknown code {activation}")
    return window, ACTIVATIONS[activation]


def prepare_argmax_pool(node: Node) -> tuple[list[Span], str]:
    x, (window, activation) = node.input(0), _read_options(node)
    node.expect(x, np.float32, rank=4)
    spans = window.spans(x.shape[1:3])
    for output in range(2):
        node.define([x.shape[0], *(span.windows for span in spans), x.shape[3]], np.float32, output)
    return spans, activation


@register("MaxPoolingWithArgmax2D", prepare_argmax_pool, inputs=1, outputs=2)
def eval_argmax_pool(node: Node, program: Program, plan: tuple[list[Span], str]) -> None:
    """Of equal maxima, the leftmost wins and then the topmost, as in LiteRT."""
    (spans, activation), (maxima, indices) = plan, node.outputs
    if not maxima.size:
        return
    height, width = (span.taps for span in spans)
    windows = slide(program, node.input(0).view, spans, np.float32(-np.inf))
    largest = program.reduce(np.maximum, windows, (4, 5))
    program.map(clamp(activation), largest, out=maxima.view)

    def candidate(cell: Value, best: Value, rank: Value) -> Value:
        return np.where((cell == best) | (cell != cell), rank, np.int32(MAX_CELLS))  # a NaN is the maximum

    def index(rank: Value) -> Value:
        return (rank % height * width + rank // height).astype(np.float32) + INDEX_OFFSET

    ranks = np.arange(height * width, dtype=np.int32).reshape(width, height).T
    candidates = program.map(candidate, windows, largest[..., None, None], ranks)
    program.map(index, program.reduce(np.minimum, candidates, (4, 5)), out=indices.view)


def prepare_unpool(node: Node) -> tuple[int, ...]:
    """Gives the window's size. The padding and the activation have no effect."""
    (x, indices), (window, _) = node.inputs, _read_options(node)
    node.expect(x, np.float32, rank=4)
    node.expect(indices, np.float32)
    node.require(indices.shape == x.shape, f"{indices} must have the shape of {x}, {list(x.shape)}")
    if window.strides != window.size:
        raise UnsupportedError(f"its strides must equal its window's size, {list(window.size)}")
    (batch, rows, columns, channels), (height, width) = x.shape, window.size
    node.define([batch, rows * height, columns * width, channels], np.float32)
    return window.size


@register("MaxUnpooling2D", prepare_unpool, inputs=2, data=ALL_INPUTS)
def eval_unpool(node: Node, program: Program, size: tuple[int, ...]) -> None:
    """Each value becomes a window of zeros, with the value in the cell that its index names."""
    (x, indices), (height, width) = node.inputs, size
    (batch, rows, columns, channels), count = x.shape, height * width
    message = f"{indices} holds {{}}, but a window has {count} cells"
    program.check(lambda index: (index >= 0) & (index < count), indices.view, message=message)
    program.map(
        lambda value, index, cell: np.where(np.trunc(index) == cell, value, np.float32(0)),
        *(tensor.view[:, :, None, :, None] for tensor in node.inputs),
        np.arange(count, dtype=np.float32).reshape(height, 1, width, 1),
        out=node.output.view.reshape(batch, rows, height, columns, width, channels),
    )
