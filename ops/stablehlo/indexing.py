"""STABLEHLO_GATHER and STABLEHLO_SCATTER: windows of a tensor, read or updated where index vectors point.

The indices hold a vector for each position of their other axes, the batch. The gathered values and the
updates have the batch's axes and the window's, interleaved as the options say.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends import Program, Shape, Value, View
from ..core.node import INDEX_TYPES, Node
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import blank, interior, pad, padded_shape
from .combiners import checked_combiner, read_body


class Gather(NamedTuple):
    vectors: View  # [*batch, indexed axes]
    window_axes: list[int]  # those of the operand that are not collapsed
    order: list[int]  # for each axis of the output, its place in [*batch, *window]


def prepare_gather(node: Node) -> Gather:
    x, options = node.input(0), node.options
    vectors, sizes = _index_vectors(node, "start_index_map"), options.slice_sizes
    batch, window_axes = vectors.shape[:-1], _other_axes(node, "collapsed_slice_dims", x.ndim)
    _check_window(node, sizes)
    node.require(
        all(sizes[axis] == 1 for axis in options.collapsed_slice_dims),
        f"it collapses the axes {list(options.collapsed_slice_dims)} of a slice of {list(sizes)}",
    )
    axes = _batch_then_window(node, "offset_dims", len(batch), len(window_axes))
    order, shape = np.argsort(axes).tolist(), [*batch, *(sizes[axis] for axis in window_axes)]
    node.define([shape[place] for place in order], x.dtype)
    return Gather(vectors, window_axes, order)


@register_same_scale("STABLEHLO_GATHER", prepare_gather, inputs=2)
def eval_gather(node: Node, program: Program, plan: Gather) -> None:
    """A slice that would stick out is moved back inside."""
    if not node.output.size:
        return
    x, sizes, indexed = node.input(0), node.options.slice_sizes, node.options.start_index_map
    batch = plan.vectors.shape[:-1]
    slices = x.view[tuple(slice(None if axis in indexed else size) for axis, size in enumerate(sizes))]
    slices = slices.broadcast_to(batch + slices.shape)
    for position, axis in enumerate(indexed):
        starts = plan.vectors[(..., position, *[None] * x.ndim)]
        slices = program.take(slices, len(batch) + axis, starts, size=sizes[axis])
    slices = slices[(..., *(slice(None) if axis in plan.window_axes else 0 for axis in range(x.ndim)))]
    node.output.assign(program, slices.transpose(*plan.order))


class Scatter(NamedTuple):
    vectors: View  # [*batch, indexed axes]
    updates: View  # [*batch, *window], where the window has the operand's rank
    margins: list[tuple[int, int]]  # room around the operand for the windows that stick out
    combine: np.ufunc | None


def prepare_scatter(node: Node) -> Scatter:
    (x, indices, updates), options = node.inputs, node.options
    node.same_type(x, updates)
    vectors = _index_vectors(node, "scatter_dims_to_operand_dims")
    batch, window_axes = vectors.shape[:-1], _other_axes(node, "inserted_window_dims", x.ndim)
    node.expect(updates, rank=len(batch) + len(window_axes))
    order = _batch_then_window(node, "update_window_dims", len(batch), len(window_axes))
    rows = updates.view.transpose(*order)
    node.require(
        rows.shape[: len(batch)] == batch,
        f"{updates}, of shape {list(updates.shape)}, lacks a window for each of {list(batch)} in {indices}",
    )
    rows = rows[(..., *(slice(None) if axis in window_axes else None for axis in range(x.ndim)))]
    window, margins = rows.shape[len(batch) :], [(0, 0)] * x.ndim
    if x.size and updates.size:
        _check_window(node, window)
        for axis in options.scatter_dims_to_operand_dims:
            margins[axis] = window[axis] - 1, window[axis] - 1
    node.context.limits.check_tensor(padded_shape(x.shape, margins), x.dtype.itemsize, f"padded, {x}")
    output = node.define(x.shape, x.dtype)
    combine = read_body(node, options.update_computation_subgraph_index)
    return Scatter(vectors, rows, margins, combine and checked_combiner(node, combine, x, updates, output))


@register_same_scale("STABLEHLO_SCATTER", prepare_scatter, inputs=3, data=(0, 2))
def eval_scatter(node: Node, program: Program, plan: Scatter) -> None:
    """The windows are applied in order. Their elements that fall outside the operand are dropped."""
    x, out = node.input(0).view, node.output.view
    if not (x.size and plan.updates.size):
        program.copy(x, out)
    elif any(map(any, plan.margins)):
        padded = pad(program, x, plan.margins, blank(x.dtype))
        _update(node, program, plan, padded)
        program.copy(padded[interior(padded.shape, plan.margins)], out)
    else:
        _update(node, program, plan, program.copy(x, out))


def _update(node: Node, program: Program, plan: Scatter, target: View) -> None:
    *batch, depth = plan.vectors.shape
    indexed, window = node.options.scatter_dims_to_operand_dims, plan.updates.shape[len(batch) :]
    count = math.prod(batch)
    margins = np.array([plan.margins[axis][0] for axis in indexed], np.int64)
    sizes = np.array([node.output.shape[axis] for axis in indexed], np.int64)

    def overlaps(start: Value, margin: Value, size: Value) -> Value:
        return (start >= -margin) & (start < size)

    vectors = _flatten(program, plan.vectors, (count, depth))
    starts = program.map(np.add, vectors, margins)
    flags = program.reduce(np.logical_and, program.map(overlaps, vectors, margins, sizes), [1])
    updates = _flatten(program, plan.updates, (count, *window))
    cells = target[tuple(slice(None if axis in indexed else size) for axis, size in enumerate(window))]
    with program.each(starts, flags, updates) as (start, is_inside, update), program.when(is_inside):
        for position, axis in enumerate(indexed):
            cells = program.take(cells, axis, start[position], size=window[axis])
        if plan.combine is None:
            program.copy(update, cells)
        else:
            program.map(plan.combine, cells, update, out=cells)


def _flatten(program: Program, view: View, shape: Shape) -> View:
    return (view if view.is_contiguous else program.copy(view)).reshape(*shape)


def _index_vectors(node: Node, option: str) -> View:
    """The indices with their vectors on the last axis. `option` names the axis that each element indexes."""
    x, indices, axis = node.input(0), node.input(1), node.options.index_vector_dim
    node.expect(indices, *INDEX_TYPES)
    node.require(0 <= axis <= indices.ndim, f"its index_vector_dim is {axis}, which {indices} lacks")
    view = indices.view[..., None] if axis == indices.ndim else indices.view
    depth = x.ndim - len(_other_axes(node, option, x.ndim))
    node.require(
        view.shape[axis] == depth, f"{indices} indexes {view.shape[axis]} axes, but {option} has {depth}"
    )
    return view.move_axis(axis, -1)


def _other_axes(node: Node, option: str, rank: int) -> list[int]:
    """Check that an option lists different axes, and give those that it leaves out."""
    listed = getattr(node.options, option)
    others = [axis for axis in range(rank) if axis not in listed]
    node.require(
        len(others) + len(listed) == rank, f"its {option}, {list(listed)}, are not axes of rank {rank}"
    )
    return others


def _batch_then_window(node: Node, option: str, batch_rank: int, window_rank: int) -> list[int]:
    """The axes of the gathered values or the updates, where `option` lists those of the window."""
    listed = list(getattr(node.options, option))
    node.require(
        len(listed) == window_rank and listed == sorted(listed),
        f"its {option}, {listed}, must be {window_rank} axes in rising order",
    )
    return _other_axes(node, option, batch_rank + window_rank) + listed


def _check_window(node: Node, window: Sequence[int]) -> None:
    x = node.input(0)
    fits = len(window) == x.ndim and all(0 <= a <= b for a, b in zip(window, x.shape, strict=True))
    node.require(fits, f"a window of {list(window)} does not fit in {x}, of shape {list(x.shape)}")
