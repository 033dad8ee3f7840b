"""Pooling: the maximum, mean or root mean square of each window's cells inside the image."""

import numpy as np

from ...backends import Array, Formula, Program, Value, View
from ...backends.program import identity
from ..core.node import Node
from ..core.registry import Substitute, quantized, register
from ..numerics.common_scale import mean_in_output_codes, same_codes
from ..numerics.fixed_point import divide
from ..numerics.quantization import clamp, integer_type, output_codes
from ..numerics.window import Span, Window, slide


def prepare_pool(node: Node) -> list[Span]:
    x, options = node.input(0), node.options
    integers = () if node.site.name == "L2_POOL_2D" else (np.int8, np.uint8, np.int16)
    node.expect(x, np.float32, *integers, rank=4)
    spans = Window.from_options(options, (options.filter_height, options.filter_width)).spans(x.shape[1:3])
    node.define([x.shape[0], *(span.windows for span in spans), x.shape[3]], x.dtype)
    return [span.trim()[0] for span in spans]


@register(
    "MAX_POOL_2D",
    prepare_pool,
    inputs=1,
    options="Pool2DOptions",
    scales="kept",
    window_padding="lowest",
    type_versions=quantized(2, 3),
)
def eval_max_pool(node: Node, program: Program, spans: list[Span]) -> None:
    x = node.input(0).view
    windows = slide(program, x, spans, identity(np.maximum, x.dtype))
    largest = program.reduce(np.maximum, windows, (4, 5))
    if same_codes(node.input(0), node.output):
        program.map(_activation(node), largest, out=node.output.view)
    else:
        convert = mean_in_output_codes(node, node.options.fused_activation_function)
        program.map(lambda code: convert(code, 1), largest, out=node.output.view)


def as_mean(node: Node, _: str) -> Substitute | None:
    """The average of a whole image has a far smaller range than its input, and MEAN can use a finer scale."""
    x, options = node.input(0), node.options
    window = options.filter_height, options.filter_width
    is_whole = window == x.shape[1:3] and node.output.shape[1:3] == (1, 1)
    if not is_whole or -1 in x.spec.shape_signature[1:3] or options.fused_activation_function != "NONE":
        return None
    return Substitute("MEAN", [x, np.array([1, 2], np.int32)], {"keep_dims": True})


@register(
    "AVERAGE_POOL_2D",
    prepare_pool,
    inputs=1,
    options="Pool2DOptions",
    scales="kept",
    substitute=as_mean,
    window_padding="uncounted",
    type_versions=quantized(2, 3),
)
def eval_average_pool(node: Node, program: Program, spans: list[Span]) -> None:
    x, out, activate, cells = node.input(0).view, node.output.view, _activation(node), _cells(spans)
    if x.dtype == np.float32:
        sums = _sums(program, x, spans, np.float32)
        program.map(lambda total, count: activate(total / count), sums, cells.astype(np.float32), out=out)
        return
    if not same_codes(node.input(0), node.output):
        convert = mean_in_output_codes(node, node.options.fused_activation_function)
        program.map(convert, _sums(program, x, spans, np.int64), cells, out=out)
        return
    most = int(cells.max(initial=1))
    largest = most * (max(np.iinfo(x.dtype).max, -np.iinfo(x.dtype).min) + 1)
    sums = _sums(program, x, spans, integer_type(largest))
    # With this many fraction bits, multiplying by a reciprocal that is rounded up divides exactly.
    bits = (largest * most).bit_length()
    widest = largest // most << bits
    if widest >= 2**63:
        program.map(lambda total, count: activate(divide(total, count)), sums, cells, out=out)
        return
    wide = np.uint32 if widest < 2**32 else np.uint64

    def mean(total: Value, half: Value, reciprocal: Value) -> Value:
        unsigned = (np.abs(total) + half).astype(f"u{total.dtype.itemsize}")
        size = (unsigned * reciprocal >> bits).astype(np.int32)
        return activate(np.where(total < 0, -size, size))

    program.map(mean, sums, (cells // 2).astype(sums.dtype), (-(-(2**bits) // cells)).astype(wide), out=out)


@register("L2_POOL_2D", prepare_pool, inputs=1, options="Pool2DOptions", window_padding="uncounted")
def eval_l2_pool(node: Node, program: Program, spans: list[Span]) -> None:
    sums = _sums(program, program.map(lambda x: x * x, node.input(0).view), spans, np.float32)
    activate, cells = _activation(node), _cells(spans).astype(np.float32)
    program.map(lambda total, count: activate(np.sqrt(total / count)), sums, cells, out=node.output.view)


def _sums(program: Program, x: View, spans: list[Span], dtype: type[np.number]) -> View:
    return program.reduce(np.add, slide(program, x, spans, View.of(0, x.dtype)), (4, 5), dtype)


def _cells(spans: list[Span]) -> Array:
    """How many cells each window covers, as [rows, columns, 1]; an axis without padding has size 1."""
    rows, columns = (span.cells_inside()[: None if any(span.padding) else 1] for span in spans)
    return np.outer(rows, columns)[..., None]


def _activation(node: Node) -> Formula:
    activation = node.options.fused_activation_function
    if activation == "NONE" or not node.output.is_quantized:
        return clamp(activation)
    _, low, high = output_codes(node.output, activation)
    return lambda code: np.clip(code, low, high)
