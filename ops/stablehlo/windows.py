"""STABLEHLO_PAD, which also crops and spreads, and the two REDUCE_WINDOWs, which slide over what it gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends import Program, Shape, View
from ..core.node import Node, UnsupportedError
from ..movement.fill import scalar
from ..numerics.common_scale import register_same_scale
from ..numerics.window import Window
from .combiners import BITWISE, COMBINERS, checked_combiner, read_body

FUNCTIONS: dict[str, np.ufunc] = COMBINERS | {"ALL": np.bitwise_and, "ANY": np.bitwise_or}


class Padded(NamedTuple):
    """A tensor of `shape` that holds `values` in its `cells`, and a scalar `fill` in all the others."""

    shape: Shape
    cells: tuple[slice, ...]
    values: View
    fill: View

    def write(self, program: Program, out: View) -> View:
        if self.values.shape != self.shape:
            program.copy(self.fill, out)
        program.copy(self.values, out[self.cells])
        return out


def _padded(node: Node, lows: Sequence[int], highs: Sequence[int], steps: Sequence[int]) -> Padded:
    """The first input, with its elements `steps` apart and its edges padded. A negative amount crops."""
    x, fill = node.input(0), node.input(1)
    node.same_type(x, fill)
    node.require(
        len(lows) == len(highs) == len(steps) == x.ndim, f"its paddings do not fit {x}, of rank {x.ndim}"
    )
    node.require(min(steps, default=1) > 0, f"it would set the elements of {x} {list(steps)} cells apart")
    shape, cells, kept = [], [], []
    for size, low, high, step in zip(x.shape, lows, highs, steps, strict=True):
        length = low + (size and (size - 1) * step + 1) + high
        node.require(length >= 0, f"its paddings, {low} and {high}, crop more than an axis of {x} has")
        first = max(-(low // step), 0)
        end = max(min(-((low - length) // step), size), first)
        shape.append(length)
        kept.append(slice(first, end))
        cells.append(slice(low + first * step, low + end * step, step))
    node.context.limits.check_tensor(tuple(shape), x.dtype.itemsize, f"padded, {x}")
    return Padded(tuple(shape), tuple(cells), x.view[tuple(kept)], scalar(node, fill))


def prepare_pad(node: Node) -> Padded:
    options = node.options
    steps = [between + 1 for between in options.interior_padding]
    padded = _padded(node, options.edge_padding_low, options.edge_padding_high, steps)
    node.define(padded.shape, node.input(0).dtype)
    return padded


@register_same_scale("STABLEHLO_PAD", prepare_pad, inputs=2, data=(0, 1))
def eval_pad(node: Node, program: Program, padded: Padded) -> None:
    padded.write(program, node.output.view)


class Reduction(NamedTuple):
    padded: Padded
    window: Window
    combine: np.ufunc


def prepare_stablehlo_reduce_window(node: Node) -> Reduction:
    options, rank = node.options, node.input(0).ndim
    amounts = options.padding or (0, 0) * rank
    padded = _padded(node, amounts[::2], amounts[1::2], options.base_dilations or (1,) * rank)
    strides, dilations = options.window_strides or None, options.window_dilations or None
    window = Window(options.window_dimensions, strides, dilations)
    if (combine := read_body(node, options.body_subgraph_index)) is None:
        raise UnsupportedError(f"its body, subgraph {options.body_subgraph_index}, must combine its inputs")
    return _reduction(node, padded, window, combine)


def prepare_reduce_window(node: Node) -> Reduction:
    function, rank = node.options.reduce_function, node.input(0).ndim
    node.require(function in FUNCTIONS, f"its reduce_function is {function}")
    size, strides, dilations = (node.integers(tensor, rank) for tensor in node.inputs[2:])
    whole = _padded(node, (0,) * rank, (0,) * rank, (1,) * rank)
    return _reduction(node, whole, Window(size, strides, dilations), FUNCTIONS[function])


def _reduction(node: Node, padded: Padded, window: Window, combine: np.ufunc) -> Reduction:
    x = node.input(0)
    node.require(len(window.size) == x.ndim, f"its window, {list(window.size)}, does not fit the rank of {x}")
    if combine in BITWISE:
        node.expect(x, np.bool_)
    axes = zip(padded.shape, window.size, window.strides, window.dilations, strict=True)
    counts = [
        max((length - (taps - 1) * dilation - 1) // stride + 1, 0) for length, taps, stride, dilation in axes
    ]
    output = node.define(counts, x.dtype)
    return Reduction(padded, window, checked_combiner(node, combine, x, node.input(1), output))


@register_same_scale("STABLEHLO_REDUCE_WINDOW", prepare_stablehlo_reduce_window, inputs=2, data=(0, 1))
@register_same_scale("REDUCE_WINDOW", prepare_reduce_window, inputs=5, data=(0, 1))
def eval_reduce_window(node: Node, program: Program, plan: Reduction) -> None:
    """The second input starts each window's reduction, and is also the value of every padded cell."""
    (padded, window, combine), out = plan, node.output.view
    if not out.size:
        return
    x = padded.values
    if x.shape != padded.shape:
        x = padded.write(program, View.scratch(padded.shape, x.dtype))
    for axis, span in enumerate(zip(out.shape, window.size, window.strides, window.dilations, strict=True)):
        x = x.windows(axis, *span)
    program.map(combine, padded.fill, program.reduce(combine, x, range(out.ndim, x.ndim)), out=out)
