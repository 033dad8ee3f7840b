"""EMBEDDING_LOOKUP: rows of a table, dequantized on the way if the output is float."""

import math

import numpy as np

from ...backends import Array, Program, View
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..numerics.blockwise import block_scales
from ..numerics.common_scale import register_same_scale
from ..numerics.linear import channel_scales


def prepare_embedding_lookup(node: Node) -> Array | None:
    """Gives the scales as [rows or 1, blocks], or None if rows are only copied."""
    (ids, table), output = node.inputs, node.output
    node.expect(ids, *INDEX_TYPES, rank=1)
    node.require(table.ndim >= 2, f"{table} has shape {list(table.shape)}, so has no rows to look up")
    shape, scales = (ids.size, *table.shape[1:]), block_scales(node, table)
    if scales is None and table.is_quantized and (output.dtype.kind == "f" or table.scales.size > 1):
        node.expect(table, np.int8, np.uint8)
        scales = channel_scales(table, 0)[:, None]
    real = np.float16 if output.dtype == np.float16 else np.float32
    node.define(shape, table.dtype if scales is None else real)
    return scales


@register_same_scale(
    "EMBEDDING_LOOKUP", prepare_embedding_lookup, inputs=2, data=(1,), type_versions=quantized(1)
)
def eval_embedding_lookup(node: Node, program: Program, scales: Array | None) -> None:
    ids, table = node.inputs
    blocks = 1 if scales is None else scales.shape[1]
    row = (blocks, math.prod(table.shape[1:]) // blocks)
    out = node.output.view.reshape(ids.size, *row)

    def look_up(rows: View) -> View:
        message = f"{ids} holds {{}}, but {table} has {table.shape[0]} rows"
        return program.take(rows, 0, ids.view[:, None, None], message)

    codes = look_up(table.view.reshape(table.shape[0], *row))
    if scales is None:
        program.copy(codes, out)
        return
    zero_point, factors = table.zero_point, View.of(scales[..., None])
    program.map(
        lambda code, scale: (code.astype(np.float32) - zero_point) * scale,
        codes if zero_point else codes.bitcast(np.int8),  # old files label symmetric codes as uint8
        look_up(factors) if len(scales) > 1 else factors,
        out=out,
    )
