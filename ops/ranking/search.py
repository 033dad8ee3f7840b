"""Operators that search or rank a tensor's values, mostly in Python steps."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...backends import Array, Program, Value, View
from ..core.node import INDEX_TYPES, Eager, Node
from ..core.registry import register
from ..movement.concatenation import define_pieces, eval_split
from ..numerics.common_scale import expect_same_codes, register_same_scale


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


def _ranks(x: Value) -> Value:
    """Integers that fall as the values rise; NaN comes last."""
    if x.dtype.kind != "f":
        return ~x
    bits = (x + 0).view(f"i{x.dtype.itemsize}")  # the sum turns -0 into 0
    largest = np.iinfo(bits.dtype).max
    return np.where(x != x, largest, np.where(bits < 0, bits & largest, ~bits))


def _smallest(k: int, keys: Array) -> Array:
    keys = keys.copy()
    keys.partition(k - 1)
    best = keys[:, :k]
    best.sort()
    return best


def prepare_top_k(node: Node) -> int:
    (x, count), places = node.inputs, node.outputs[1]
    node.require(x.ndim and x.dtype.kind in "iuf", f"{x} must hold rows of real numbers")
    (k,), length = node.integers(count, 1), x.shape[-1]
    node.require(0 <= k <= length, f"{count} asks for {k} values, but the rows of {x} have {length}")
    node.define((*x.shape[:-1], k), x.dtype)
    node.define((*x.shape[:-1], k), np.int32 if places.inferred else None, 1)
    node.expect(places, np.int16, *INDEX_TYPES)
    node.require(length - 1 <= np.iinfo(places.dtype).max, f"{places} cannot count to {length}")
    return k


@register_same_scale(
    "TOPK_V2", prepare_top_k, inputs=2, outputs=2, results=slice(1), output_types=(None, "INT32")
)
def eval_top_k(node: Node, program: Program, k: int) -> None:
    """Ties go to the earlier place."""
    x = node.input(0)
    if not node.output.size:
        return
    rows = x.view.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    values, places = (output.view.reshape(-1, k) for output in node.outputs)
    ranks = program.map(_ranks, rows)
    if x.dtype.itemsize > 4:
        program.host(lambda keys: keys.argsort(kind="stable")[:, :k], [ranks], [places])
    else:  # one key holds both rank and place, so that a quick, unstable partition will do
        keys = program.map(lambda rank, at: rank.astype(np.int64) << 31 | at, ranks, np.arange(x.shape[-1]))
        best = View.scratch(places.shape, np.int64)
        program.host(partial(_smallest, k), [keys], [best])
        program.map(lambda key: key & (2**31 - 1), best, out=places)
    program.copy(program.take(rows, 1, places, "{} is not a place"), values)


def prepare_bucketize(node: Node) -> Array:
    x, boundaries = node.input(0), np.array(node.options.boundaries, np.float32)
    node.expect(x, np.float32, np.float64, *INDEX_TYPES)
    node.require((boundaries[:-1] <= boundaries[1:]).all(), "its boundaries are not in rising order")
    node.define(x.shape, np.int32)
    return boundaries


@register("BUCKETIZE", prepare_bucketize, inputs=1)
def eval_bucketize(node: Node, program: Program, boundaries: Array) -> None:
    x = node.input(0)
    dtype = x.dtype if x.dtype.kind == "f" else np.float32  # integers are compared as float32, as in C
    program.host(lambda v: boundaries.searchsorted(v.astype(dtype), "right"), [x.view], [node.output.view])
