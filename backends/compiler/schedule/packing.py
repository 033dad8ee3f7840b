"""Laying out constant weights in the order in which a kernel reads them."""

import math
from typing import NamedTuple

import numpy as np

from ...view import Buffer, Shape, View, aligned_bytes, dense
from ..ir.access import starts


class Packed(NamedTuple):
    buffer: Buffer
    strides: Shape  # within a tile
    tile_strides: Shape  # from one tile to the next, along the axes that are cut into tiles


def pack(view: View, tile: Shape, block: Shape, output_rank: int) -> Packed:
    """Tile after tile, each with the axes of its vectors innermost.

    Where a vector spans both columns and the reduction, the reduction is cut into tiles too.
    """
    values = view.compact().array()
    terms = math.prod(block[output_rank:])
    tiled = view.ndim if 1 < terms < math.prod(block) else output_rank
    for axis in reversed(range(tiled)):  # each becomes two axes: which tile, and where in it
        size = min(tile[axis], values.shape[axis])
        if values.shape[axis] % size:
            values = values.take(np.add.outer(starts(values.shape[axis], size), range(size)), axis)
        else:
            values = values.reshape(*values.shape[:axis], -1, size, *values.shape[axis + 1 :])
    tiles = list(range(0, 2 * tiled, 2))
    within = [*range(1, 2 * tiled, 2), *range(2 * tiled, values.ndim)]
    # The axes of a vector come last: the columns, then any that belong to the reduction.
    inner = sorted(range(view.ndim), key=lambda axis: (block[axis] > 1, (axis < output_rank) != (terms > 1)))
    order = tiles + [within[axis] for axis in inner]
    values = values.transpose(order)
    storage = aligned_bytes(values.nbytes + math.prod(block) * values.itemsize)  # see `whole_vector`
    storage[: values.nbytes].view(values.dtype).reshape(values.shape)[...] = values
    steps = zip(order, values.shape, dense(values.shape, values.itemsize), strict=True)
    stride = {axis: step if size > 1 else 0 for axis, size, step in steps}
    return Packed(
        Buffer(storage.size, storage, constant=True),
        tuple(stride[axis] for axis in within),
        tuple(stride[axis] for axis in tiles),
    )
