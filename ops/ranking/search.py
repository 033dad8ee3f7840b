"""Operators that search a tensor's values: WHERE, UNIQUE and BUCKETIZE."""

from collections.abc import Callable

import numpy as np

from ...backends import Array, DType, Program, View
from ..core.node import INDEX_TYPES, Eager, Node
from ..core.registry import register
from ..movement.concatenation import define_pieces, eval_split
from ..numerics.common_scale import expect_same_codes
from ..numerics.positions import count_before


def compute_now(node: Node, function: Callable[[Array], list[Array]]) -> list[View]:
    """The outputs of an operator whose sizes follow from its input's data, if that is constant."""
    x = node.input(0)
    if not x.is_constant:
        raise Eager(function)
    return define_pieces(node, [View.of(result) for result in function(node.value(x))])


def prepare_where(node: Node) -> list[View]:
    x = node.input(0)
    node.require(x.dtype.kind in "biufc", f"{x} must hold numbers or booleans")
    output, zero_point = node.define((0, x.ndim), np.int64), x.zero_point if x.holds_codes else 0

    def coordinates(condition: Array) -> list[Array]:
        condition = condition != zero_point if zero_point else condition
        node.context.limits.check_memory(int(np.count_nonzero(condition)) * x.ndim * 8, output)
        return [np.argwhere(condition).astype(np.int64, copy=False)]

    return compute_now(node, coordinates)


def prepare_unique(node: Node) -> list[View]:
    x = node.input(0)
    node.expect(x, rank=1)
    expect_same_codes(x, node.define(x.shape, x.dtype))
    dtype = node.define(x.shape, np.int64 if node.options.idx_out_type == "INT64" else np.int32, 1).dtype

    def in_order_of_appearance(values: Array) -> list[Array]:
        _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(firsts)
        return [values[firsts[order]], np.argsort(order)[inverse].astype(dtype)]

    return compute_now(node, in_order_of_appearance)


register("WHERE", prepare_where, inputs=1)(eval_split)
register("UNIQUE", prepare_unique, inputs=1, outputs=2)(eval_split)


def prepare_bucketize(node: Node) -> Array:
    x, boundaries = node.input(0), np.array(node.options.boundaries, np.float32)
    node.expect(x, np.float32, np.float64, *INDEX_TYPES)
    node.require((boundaries[:-1] <= boundaries[1:]).all(), "its boundaries are not in rising order")
    node.define(x.shape, np.int32)
    return boundaries if x.dtype.kind == "f" else _least_integers(boundaries, x.dtype)


def _least_integers(boundaries: Array, dtype: DType) -> Array:
    """The least integer that reaches each boundary as a float32, which is how LiteRT compares them."""
    limits = np.iinfo(dtype)
    boundaries = boundaries[boundaries <= np.float32(limits.max)]
    least = np.full(boundaries.shape, limits.max, dtype)
    for bit in reversed(range(limits.bits)):
        lower = (least.view(f"u{dtype.itemsize}") - (1 << bit)).view(dtype)
        least = np.where(lower.astype(np.float32) >= boundaries, lower, least)
    return least


@register("BUCKETIZE", prepare_bucketize, inputs=1)
def eval_bucketize(node: Node, program: Program, boundaries: Array) -> None:
    x = node.input(0).view.reshape(node.output.size)
    node.output.assign(program, count_before(program, View.of(boundaries), x, lambda edge, v: ~(v < edge)))
