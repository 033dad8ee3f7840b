"""Operators that send values to the places that indices name."""

import math
from functools import partial

import numpy as np

from ...backends import Array, Program, Value, View
from ...backends.program import identity
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import register
from ..numerics.common_scale import register_same_scale
from ..numerics.quantization import expect_unquantized
from .fill import scalar
from .reshape import read_shape

# More updates than this are one Python step, as the NumPy back end would loop over them too slowly.
MOST_LOOPED_UPDATES = 4096


def flat_positions(node: Node, program: Program, indices: View) -> View:
    """Where rows of indices point among the output's leading axes, taken as one."""
    shape = node.output.shape[: indices.shape[1]]
    program.check(
        lambda index, size: (index >= 0) & (index < size),
        *(indices, np.array(shape, indices.dtype)),
        message=f"{node.input(0)} holds {{}}, outside the shape {list(shape)}",
    )
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)
    return program.reduce(np.add, program.map(np.multiply, indices, strides), [1], np.int32)


def scatter(program: Program, ufunc: np.ufunc | None, out: View, positions: View, rows: View) -> None:
    """Combine each of `rows` with the row of `out` at its position, in order; without a ufunc, replace it.

    Positions are less than the length of `out`. A negative one drops its row.
    """

    def all_at_once(result: Array, places: Array, updates: Array) -> Array:
        result, kept = result.copy(), places >= 0
        if ufunc:
            ufunc.at(result, places[kept], updates[kept])
        else:
            result[places[kept]] = updates[kept]
        return result

    def update(old: Value, place: Value, new: Value) -> Value:
        return np.where(place < 0, old, ufunc(old, new) if ufunc else new)

    if positions.size > MOST_LOOPED_UPDATES:
        program.host(all_at_once, [out, positions, rows], [out])
    elif positions.size and out.size:
        with program.each(positions, rows) as (position, row):
            target = program.take(out, 0, position)
            program.map(update, target, position, row, out=target)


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
    positions = flat_positions(node, program, indices.view.reshape(count, depth))
    add = np.logical_or if out.dtype == np.bool_ else np.add
    scatter(program, add, program.fill(out, 0), positions, updates.view.reshape(count, out.shape[1]))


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
    positions = flat_positions(node, program, indices.view.reshape(*index_shape))
    program.copy(scalar(node, default), out)
    scatter(program, None, out, positions, values.view.broadcast_to(positions.shape))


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
    expect_unquantized(node.input(0), node.output)


def eval_segments(ufunc: np.ufunc, node: Node, program: Program, _: None) -> None:
    """Negative ids drop their rows. An empty segment's maximum or minimum is a finite extreme."""
    x, ids, out = node.input(0), node.input(1), node.output.view
    count, segments = out.shape[0], ids.view.reshape(ids.size)
    message = f"{ids} holds {{}}, but there are {count} segments"
    program.check(lambda last: last < count, program.reduce(np.maximum, segments, [0]), message=message)
    program.fill(out, np.nan_to_num(identity(ufunc, x.dtype)))
    scatter(program, ufunc, out, segments, x.view.reshape(ids.size, *out.shape[1:]))


register_same_scale("SEGMENT_SUM", prepare_segments, inputs=2, adds=True)(partial(eval_segments, np.add))
register_same_scale("UNSORTED_SEGMENT_SUM", prepare_segments, 3, adds=True)(partial(eval_segments, np.add))
register_same_scale("UNSORTED_SEGMENT_MAX", prepare_segments, 3)(partial(eval_segments, np.maximum))
register_same_scale("UNSORTED_SEGMENT_MIN", prepare_segments, 3)(partial(eval_segments, np.minimum))
register("UNSORTED_SEGMENT_PROD", prepare_segment_product, 3)(partial(eval_segments, np.multiply))
