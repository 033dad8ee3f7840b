"""Operators that search or rank a tensor's values, as host steps."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..backends import Array, Program, View
from .concatenation import define_pieces, eval_split
from .node import INDEX_TYPES, Eager, Node
from .registry import register


def compute_now(node: Node, function: Callable[[Array], list[Array]]) -> list[View]:
    """The outputs of an operator whose sizes follow from its input's data, if that is constant."""
    x = node.input(0)
    if not x.is_constant:
        raise Eager(function)
    return define_pieces(node, [View.of(result) for result in function(node.value(x))])


def prepare_where(node: Node) -> list[View]:
    x = node.input(0)
    node.require(x.dtype.kind in "biufc", f"{x} must hold numbers or booleans")
    output = node.define((0, x.ndim), np.int64)

    def coordinates(condition: Array) -> list[Array]:
        node.context.limits.check_memory(int(np.count_nonzero(condition)) * x.ndim * 8, output)
        return [np.argwhere(condition).astype(np.int64, copy=False)]

    return compute_now(node, coordinates)


def prepare_unique(node: Node) -> list[View]:
    x = node.input(0)
    node.expect(x, rank=1)
    node.define(x.shape, x.dtype)
    dtype = node.define(x.shape, np.int64 if node.options.idx_out_type == "INT64" else np.int32, 1).dtype

    def in_order_of_appearance(values: Array) -> list[Array]:
        _, firsts, inverse = np.unique(values, return_index=True, return_inverse=True, equal_nan=False)
        order = np.argsort(firsts)
        return [values[firsts[order]], np.argsort(order)[inverse].astype(dtype)]

    return compute_now(node, in_order_of_appearance)


register("WHERE", prepare_where, inputs=1)(eval_split)
register("UNIQUE", prepare_unique, inputs=1, outputs=2)(eval_split)


def top_k(k: int, rows: Array) -> tuple[Array, Array]:
    """Each row's k largest values and their places. Ties go to the earlier place, and NaN comes last."""
    keys = -rows if rows.dtype.kind == "f" else ~rows
    # Only the values that reach a row's k-th are sorted. Widened, since NumPy partitions bytes slowly.
    wide = keys.astype(np.int32 if keys.itemsize < 4 and keys.dtype.kind != "f" else keys.dtype)
    wide.partition(k - 1)
    candidates = np.flatnonzero(~(keys > wide[:, k - 1, None]))
    owners = candidates // rows.shape[1]
    ranked = candidates[np.lexsort((keys.take(candidates), owners))]
    best = ranked[owners.searchsorted(np.arange(len(rows)))[:, None] + np.arange(k)]
    return rows.take(best), best % rows.shape[1]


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


@register("TOPK_V2", prepare_top_k, inputs=2, outputs=2)
def eval_top_k(node: Node, program: Program, k: int) -> None:
    x = node.input(0)
    if node.output.size:
        rows = x.view.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        program.host(partial(top_k, k), [rows], [output.view.reshape(-1, k) for output in node.outputs])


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
