"""Laying out constant weights in the order in which a kernel reads them."""

import math
from typing import NamedTuple

import numpy as np

from ...view import Buffer, Shape, View, aligned_bytes, dense
from ..ir.access import starts


class Packed(NamedTuple):
    buffer: Buffer
    strides: Shape  # within a tile
    tile_strides: Shape  # from one tile to the next, along the output axes


def pack(view: View, tile: Shape, block: Shape) -> Packed:
    """Tile after tile, each with the axis of its vectors innermost. `tile` covers the output axes."""
    values, output_rank = view.compact().array(), len(tile)
    for axis in reversed(range(output_rank)):  # each output axis becomes two: which tile, and where in it
        size = min(tile[axis], values.shape[axis])
        if values.shape[axis] % size:
            values = values.take(np.add.outer(starts(values.shape[axis], size), range(size)), axis)
        else:
            values = values.reshape(*values.shape[:axis], -1, size, *values.shape[axis + 1 :])
    tiles, reduced = list(range(0, 2 * output_rank, 2)), list(range(2 * output_rank, values.ndim))
    within = [2 * axis + 1 for axis in sorted(range(output_rank), key=lambda axis: block[axis] > 1)]
    order = tiles + (within + reduced if reduced and block[-1] > 1 else reduced + within)
    values = values.transpose(order)
    storage = aligned_bytes(values.nbytes + math.prod(block) * values.itemsize)  # see `whole_vector`
    storage[: values.nbytes].view(values.dtype).reshape(values.shape)[...] = values
    steps = zip(order, values.shape, dense(values.shape, values.itemsize), strict=True)
    stride = {axis: step if size > 1 else 0 for axis, size, step in steps}
    return Packed(
        Buffer(storage.size, storage, constant=True),
        tuple(stride[axis] for axis in sorted(within) + reduced),
        tuple(stride[axis] for axis in tiles),
    )
