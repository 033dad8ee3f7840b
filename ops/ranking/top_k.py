"""TOPK_V2: the largest values of each row. Ties go to the earlier place."""

import math

import numpy as np

from ...backends import Program, Value, View
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import pad
from ..numerics.quantization import integer_type

LONGEST_TOURNAMENT = 2**24  # its rounds times its winners; past that, sorting is very much faster


def _ranks(x: Value) -> Value:
    """Integers that fall as the values rise; NaN comes last."""
    if x.dtype.kind != "f":
        return ~x
    bits = (x + 0).view(f"i{x.dtype.itemsize}")  # the sum turns -0 into 0
    largest = np.iinfo(bits.dtype).max
    return np.where(x != x, largest, np.where(bits < 0, bits & largest, ~bits))


def top_positions(program: Program, rows: View, out: View) -> None:
    """Write the places of each row's largest values, largest first."""
    ranks, k = program.map(_ranks, rows), out.shape[1]
    if ranks.dtype.itemsize > 4 or k * out.size > LONGEST_TOURNAMENT:
        program.host(lambda keys: keys.argsort(kind="stable")[:, :k], [ranks], [out])
    else:
        _tournament(program, ranks, out)


def _tournament(program: Program, ranks: View, out: View) -> None:
    """Rows are cut into blocks, each with its best key. A round takes the best of those, and replaces it.

    A key has a rank in its high bits and a place in its low bits, so no two keys of a row are equal.
    """
    count, length = ranks.shape
    bits = (length - 1).bit_length()
    width, place_mask = 1 << (bits + 1) // 2, (1 << bits) - 1
    dtype = integer_type((1 << 8 * ranks.dtype.itemsize + bits) - 1)
    worst_rank = View.of(np.iinfo(ranks.dtype).max, ranks.dtype)
    blocks = pad(program, ranks, [(0, 0), (0, -length % width)], worst_rank).reshape(count, -1, width)
    starts, cells = np.arange(0, length, width, dtype=dtype)[:, None], np.arange(width, dtype=dtype)

    def key(rank: Value, start: Value, cell: Value) -> Value:
        return rank.astype(dtype) << bits | start | cell

    def key_if_behind(rank: Value, winner: Value, cell: Value) -> Value:
        own = key(rank, winner & (place_mask & -width), cell)
        return np.where(own > winner, own, np.iinfo(dtype).max)

    leaders = program.reduce(np.minimum, program.map(key, blocks, starts, cells), [2])
    with program.each(out.transpose(1, 0)[..., None]) as (place,):
        winners = program.reduce(np.minimum, leaders, [1])[:, None]
        program.map(lambda winner: winner & place_mask, winners, out=place)
        numbers = program.map(lambda winner: (winner & place_mask) // width, winners)
        rivals = program.take(blocks, 1, numbers[..., None])[:, 0]
        nexts = program.reduce(np.minimum, program.map(key_if_behind, rivals, winners, cells), [1])[:, None]
        program.map(lambda x, won, new: np.where(x == won, new, x), leaders, winners, nexts, out=leaders)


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
    "TOPK_V2",
    prepare_top_k,
    inputs=2,
    outputs=2,
    results=slice(1),
    output_types=(None, "INT32"),
    type_versions=quantized(2, 3),
)
def eval_top_k(node: Node, program: Program, k: int) -> None:
    x = node.input(0)
    if not node.output.size:
        return
    rows = x.view.reshape(math.prod(x.shape[:-1]), x.shape[-1])
    values, places = (output.view.reshape(-1, k) for output in node.outputs)
    top_positions(program, rows, places)
    program.copy(program.take(rows, 1, places), values)
