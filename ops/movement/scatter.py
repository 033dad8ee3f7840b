"""Operators that send values to the places that indices name. They are rare, and run as Python steps."""

import math
from functools import partial

import numpy as np

from ...backends import Array, Program
from ...backends.program import brief, identity
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import register
from ..numerics.common_scale import register_same_scale
from ..numerics.quantization import expect_plain
from .fill import scalar
from .reshape import read_shape


def flat_positions(node: Node, indices: Array) -> Array:
    """Where rows of indices point among the output's leading axes, taken as one."""
    shape = node.output.shape[: indices.shape[1]]
    if (outside := ((indices < 0) | (indices >= np.array(shape, np.int64))).any(axis=1)).any():
        raise ModelError(
            f"{node.input(0)} holds {brief(indices[outside][0])}, outside the shape {list(shape)}"
        )
    positions: Array = indices @ np.array(
        [math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64
    )
    return positions


def prepare_scatter_nd(node: Node) -> None:
    indices, updates, sizes = node.inputs
    node.expect(indices, *INDEX_TYPES)
    node.require(updates.dtype.kind in "biufc", f"{updates} must hold numbers")
    shape = node.define(read_shape(node, sizes), updates.dtype).shape
    if not indices.ndim or indices.shape[-1] > len(shape):
        raise ModelError(f"{indices}, of shape {list(indices.shape)}, cannot index the shape {list(shape)}")
    needed = indices.shape[:-1] + shape[indices.shape[-1] :]
    node.require(updates.shape == needed, f"{updates} has shape {list(updates.shape)}, not {list(needed)}")


@register_same_scale("SCATTER_ND", prepare_scatter_nd, inputs=3, data=(1,), adds=True, size_input=2)
def eval_scatter_nd(node: Node, program: Program, _: None) -> None:
    """Updates that name the same place are summed."""
    (indices, updates, _sizes), shape = node.inputs, node.output.shape
    count, depth = math.prod(indices.shape[:-1]), indices.shape[-1]
    out = node.output.view.reshape(math.prod(shape[:depth]), math.prod(shape[depth:]))

    def scatter(places: Array, rows: Array) -> Array:
        sums = np.zeros(out.shape, out.dtype)
        np.add.at(sums, flat_positions(node, places), rows)
        return sums

    program.host(
        scatter, [indices.view.reshape(count, depth), updates.view.reshape(count, out.shape[1])], [out]
    )


def prepare_sparse_to_dense(node: Node) -> tuple[int, int]:
    """Gives the number of indices, and of values in each."""
    indices, sizes, values, default = node.inputs
    node.expect(indices, *INDEX_TYPES, rank=(0, 1, 2))
    node.expect(values, rank=(0, 1))
    node.same_type(values, default)
    count, depth = (*indices.shape, 1, 1)[:2]
    node.require(depth == sizes.size, f"{indices} indexes {depth} axes, but {sizes} names {sizes.size}")
    node.require(values.shape in ((), (count,)), f"{values} has {values.size} values, for {count} indices")
    node.define(read_shape(node, sizes), values.dtype)
    return count, depth


@register_same_scale("SPARSE_TO_DENSE", prepare_sparse_to_dense, inputs=4, data=(2, 3), size_input=1)
def eval_sparse_to_dense(node: Node, program: Program, index_shape: tuple[int, int]) -> None:
    (indices, _, values, default), out = node.inputs, node.output.view.reshape(node.output.size)

    def spread(places: Array, sparse: Array, background: Array) -> Array:
        dense = np.full(out.shape, background, out.dtype)
        dense[flat_positions(node, places)] = sparse
        return dense

    program.host(spread, [indices.view.reshape(*index_shape), values.view, scalar(node, default)], [out])


def prepare_segments(node: Node) -> None:
    x, ids = node.input(0), node.input(1)
    node.require(x.dtype.kind in "iuf", f"{x} must hold real numbers")
    node.expect(ids, *INDEX_TYPES)
    if ids.shape != x.shape[: ids.ndim]:
        raise ModelError(
            f"the shape of {x}, {list(x.shape)}, must start with that of {ids}, {list(ids.shape)}"
        )
    if len(node.operands) == 3:
        (count,) = node.integers(node.input(2), 1)
    else:
        node.expect(ids, rank=1)
        order = node.value(ids)
        node.require(
            (order >= 0).all() and (order[:-1] <= order[1:]).all(), f"{ids} must rise from 0 or more"
        )
        count = int(order.max(initial=-1)) + 1
    node.define((count, *x.shape[ids.ndim :]), x.dtype)


def prepare_segment_product(node: Node) -> None:
    prepare_segments(node)
    expect_plain(node.input(0), node.output)


def eval_segments(ufunc: np.ufunc, node: Node, program: Program, _: None) -> None:
    """Negative ids drop their rows. An empty segment's maximum or minimum is a finite extreme."""
    x, ids, out = node.input(0), node.input(1), node.output.view
    empty = np.nan_to_num(identity(ufunc, x.dtype))

    def reduce(rows: Array, segments: Array) -> Array:
        if segments.max(initial=-1) >= out.shape[0]:
            raise ModelError(f"{ids} holds {segments.max()}, but there are {out.shape[0]} segments")
        reduced, kept = np.full(out.shape, empty, out.dtype), segments >= 0
        ufunc.at(reduced, segments[kept], rows[kept])
        return reduced

    program.host(reduce, [x.view.reshape(ids.size, *out.shape[1:]), ids.view.reshape(ids.size)], [out])


register_same_scale("SEGMENT_SUM", prepare_segments, inputs=2, adds=True)(partial(eval_segments, np.add))
register_same_scale("UNSORTED_SEGMENT_SUM", prepare_segments, 3, adds=True)(partial(eval_segments, np.add))
register_same_scale("UNSORTED_SEGMENT_MAX", prepare_segments, 3)(partial(eval_segments, np.maximum))
register_same_scale("UNSORTED_SEGMENT_MIN", prepare_segments, 3)(partial(eval_segments, np.minimum))
register("UNSORTED_SEGMENT_PROD", prepare_segment_product, 3)(partial(eval_segments, np.multiply))
