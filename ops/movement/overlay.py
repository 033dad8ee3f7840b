"""Operators that lay one tensor over regular cells of a background."""

import numpy as np

from ...backends import Program, View
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import ALL_INPUTS, quantized
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import zero
from .fill import scalar

Overlay = tuple[View, View, View]
"""The background, the cells of the output that are overwritten, and what goes there."""


def prepare_dilate(node: Node) -> Overlay:
    x, dilations, value = node.inputs
    node.same_type(x, value)
    steps = node.integers(dilations, x.ndim)
    node.require(min(steps, default=1) > 0, f"{dilations} holds {steps}, but dilations must be positive")
    shape = [size and (size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True)]
    cells = node.define(shape, x.dtype).view[tuple(slice(None, None, step) for step in steps)]
    return scalar(node, value), cells, x.view


def diagonal(matrices: View) -> View:
    *batch, rows, columns = matrices.shape
    return matrices.reshape(*batch, rows * columns)[..., :: columns + 1][..., : min(rows, columns)]


def prepare_matrix_diag(node: Node) -> Overlay:
    x = node.input(0)
    node.require(x.ndim, f"{x} is a scalar, not a diagonal")
    output = node.define((*x.shape, x.shape[-1]), x.dtype)
    return zero(output), diagonal(output.view), x.view


def prepare_matrix_set_diag(node: Node) -> Overlay:
    x, values = node.inputs
    node.same_type(x, values)
    node.require(x.ndim >= 2, f"{x} has shape {list(x.shape)}, so it holds no matrices")
    cells = diagonal(node.define(x.shape, x.dtype).view)
    node.require(values.shape == cells.shape, f"{values} is {list(values.shape)}, not {list(cells.shape)}")
    return x.view, cells, values.view


@register_same_scale("DILATE", prepare_dilate, inputs=3, data=(0, 2))
@register_same_scale("MATRIX_DIAG", prepare_matrix_diag, inputs=1)
@register_same_scale("MATRIX_SET_DIAG", prepare_matrix_set_diag, inputs=2, data=ALL_INPUTS)
def eval_overlay(node: Node, program: Program, overlay: Overlay) -> None:
    background, cells, values = overlay
    program.copy(background, node.output.view)
    program.copy(values, cells)


def prepare_dynamic_update_slice(node: Node) -> None:
    x, update, start = node.inputs
    node.same_type(x, update)
    node.expect(start, *INDEX_TYPES)
    node.require(start.size == x.ndim, f"{start} has {start.size} values, but {x} has rank {x.ndim}")
    if update.ndim != x.ndim or any(new > old for new, old in zip(update.shape, x.shape, strict=True)):
        raise ModelError(f"{update}, of shape {list(update.shape)}, does not fit in {x}, of {list(x.shape)}")
    node.define(x.shape, x.dtype)


@register_same_scale(
    "DYNAMIC_UPDATE_SLICE", prepare_dynamic_update_slice, inputs=3, data=(0, 1), type_versions=quantized(1, 4)
)
def eval_dynamic_update_slice(node: Node, program: Program, _: None) -> None:
    """An update that would stick out is moved back inside."""
    x, update, start = node.inputs
    cells = node.output.view
    for axis, size in enumerate(update.shape):
        if room := x.shape[axis] - size:
            first = program.map(np.clip, start.view.reshape(-1)[axis], np.int64(0), np.int64(room))
            cells = program.take(cells, axis, first, f"{start} holds {{}}", size)
    eval_overlay(node, program, (x.view, cells, update.view))
