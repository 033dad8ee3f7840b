"""What recurrent layers share: stacked weights, and passes over a sequence in either direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Formula, Program, Shape, View
from ..core.node import Node
from ..core.tensor import Tensor
from ..numerics.layout import split_view
from ..numerics.linear import (
    channel_scales,
    expect_hybrid_symmetric,
    hybrid_product,
    precompute,
    quantize_rows,
)
from ..numerics.quantization import clamp

REAL_TYPES = (np.float32, np.int8, np.uint8)
"""The weights of a layer whose input is float32. Integer ones make it hybrid."""


class RecurrentLayer(Protocol):
    width: int  # of its output

    def run(self, program: Program, inputs: Sequence[View], out: View) -> None:
        """Step through the input, and any auxiliary one. All the views are by [time, batch, feature]."""
        ...


class Pass(NamedTuple):
    layer: RecurrentLayer
    inputs: Sequence[Tensor]


def activation(node: Node) -> Formula:
    name = node.options.fused_activation_function
    return np.tanh if name == "TANH" else clamp(name)


def shaped(node: Node, position: int, shape: Shape, *dtypes: DTypeLike) -> Tensor:
    """An input that must have this shape, and one of these types."""
    tensor = node.input(position)
    node.expect(tensor, *dtypes)
    node.require(tensor.shape == shape, f"{tensor} has shape {list(tensor.shape)}, but needs {list(shape)}")
    return tensor


def stack(program: Program, views: Sequence[View]) -> View:
    """Join the gates' weights along their first axis, so that one product serves them all."""
    if len(views) == 1:
        return views[0]
    if all(view.is_constant for view in views):
        return View.of(np.concatenate([view.array() for view in views]))
    sizes = [view.shape[0] for view in views]
    out = View.scratch((sum(sizes), *views[0].shape[1:]), np.result_type(*(view.dtype for view in views)))
    for view, place in zip(views, split_view(out, 0, sizes), strict=True):
        program.copy(view, place)
    return out


def row_scales(weights: Tensor) -> View:
    return View.of(np.broadcast_to(channel_scales(weights, 0), weights.shape[:1]))


def real_values(program: Program, weights: Tensor) -> View:
    """Small weights that a hybrid layer uses as floats. Old files label their signed bytes as uint8."""
    if weights.dtype == np.float32:
        return weights.view
    expect_hybrid_symmetric(weights)
    scales = row_scales(weights)[(..., *[None] * (weights.ndim - 1))]
    return precompute(program, np.multiply, weights.view.bitcast(np.int8), scales)


def real_product(node: Node, program: Program, weights: Sequence[Tensor]) -> Callable[[View], View]:
    """A function that multiplies float rows by the stacked matrices, whether those are float or int8."""
    node.same_type(*weights)
    matrix = stack(program, [tensor.view for tensor in weights])
    if matrix.dtype == np.float32:
        return lambda x: program.contract(x[..., None, :], matrix, 1, np.float32)
    for tensor in weights:
        expect_hybrid_symmetric(tensor)
    scales = stack(program, [row_scales(tensor) for tensor in weights])

    def product(x: View) -> View:
        rows = quantize_rows(program, x, node.options.asymmetric_quantize_inputs)
        rows = rows._replace(codes=rows.codes[..., None, :])
        return hybrid_product(program, rows, matrix.bitcast(np.int8), scales)

    return product


def project(
    node: Node, program: Program, inputs: Sequence[View], weights: Sequence[Sequence[Tensor]], bias: View
) -> View:
    """The inputs' share of the gates, which needs no state, and so is computed for all steps at once."""
    for x, matrices in zip(inputs, weights, strict=True):
        bias = program.map(np.add, real_product(node, program, matrices)(x), bias)
    return bias


def batch_size(node: Node, x: Tensor) -> int:
    """Check a layer's input: one step, or a sequence if the options can say how that is laid out."""
    node.expect(x, rank=3 if hasattr(node.options, "time_major") else 2)
    return _by_time(node, x).shape[1]


def plan_passes(
    node: Node,
    make_layer: Callable[[int, Sequence[Tensor]], RecurrentLayer],
    auxiliary: int | None = None,
    weights: int = 0,
) -> list[Pass]:
    """Size the outputs of one layer, or of two if there is a position for an `auxiliary` input.

    That input joins the main one if it has `weights`; otherwise it is what the backward layer reads.
    """
    x, extra = node.input(0), None if auxiliary is None else node.optional(auxiliary)
    feeds = [[x]] if auxiliary is None else [[x], [x]]
    if extra is not None:
        node.same_type(x, extra)
        node.require(extra.shape[:-1] == x.shape[:-1], f"{extra} must have the steps and batch of {x}")
        feeds = [[x], [extra]] if node.optional(weights) is None else [[x, extra]] * 2
    passes = [Pass(make_layer(direction, inputs), inputs) for direction, inputs in enumerate(feeds)]
    widths = [layer.width for layer, _ in passes]
    if getattr(node.options, "merge_outputs", False):
        widths = [sum(widths)]
    node.require(
        len(node.outputs) == len(widths), f"it has {len(node.outputs)} outputs, but needs {len(widths)}"
    )
    for output, width in enumerate(widths):
        node.define([*x.shape[:-1], width], x.dtype, output)
    return passes


def eval_passes(node: Node, program: Program, passes: list[Pass]) -> None:
    outputs = [_by_time(node, output) for output in node.outputs]
    if len(outputs) < len(passes):
        outputs = split_view(outputs[0], 2, [layer.width for layer, _ in passes])
    for (layer, inputs), out, step in zip(passes, outputs, (1, -1), strict=False):
        if out.size:
            layer.run(program, [_by_time(node, x)[::step] for x in inputs], out[::step])


def _by_time(node: Node, tensor: Tensor) -> View:
    if tensor.ndim == 2:
        return tensor.view[None]
    return tensor.view if node.options.time_major else tensor.view.transpose(1, 0, 2)
