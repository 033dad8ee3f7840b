"""Splitting: a long reduction is done part by part.

A large buffer then need not exist whole, and a float sum loses less to rounding.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from ...program import identity
from ...steps import Step
from ...view import Buffer, View
from ..ir.kernel import split_code
from ..ir.nest import Code, Nest, extend_axes

LARGE_BUFFER_BYTES = 2048
BYTES_FOR_EACH_SUM = 32  # of the buffer, at least: otherwise the sums take too much of what is saved
PART_BYTES = 128
MOST_PART_CELLS = 4096
LONG_FLOAT_SUM = 4096  # terms


def split_reductions(steps: Sequence[Step], pinned: Collection[Buffer]) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        cells = _cells_of_a_part(step.coalesced(), pinned) if isinstance(step, Nest) else None
        result += _in_parts(step.coalesced(), cells) if cells and isinstance(step, Nest) else [step]
    return result


def _cells_of_a_part(nest: Nest, pinned: Collection[Buffer]) -> int | None:
    """Along the reduction's outer axis, or None if the nest is better left whole."""
    x, rank, reduction = nest.code[0].detail, nest.output_rank, nest.reduction
    if reduction is None or rank == len(nest.shape) or nest.code[0].op != "load":
        return None
    size, stride = nest.shape[rank], x.strides[rank]
    terms, sums = math.prod(nest.shape[rank:]), math.prod(nest.shape[:rank])
    divisors = [n for n in range(1, min(size, MOST_PART_CELLS)) if size % n == 0]
    if reduction.dtype.kind == "f" and reduction.detail == "add" and terms >= LONG_FLOAT_SUM:
        # There are about as many parts as there are terms in each.
        return next((n for n in divisors if n * n * terms >= size * size), None)
    is_scratch = x.buffer.storage is None and x.buffer not in pinned
    if is_scratch and size * stride >= max(LARGE_BUFFER_BYTES, x.buffer.nbytes, BYTES_FOR_EACH_SUM * sums):
        return next((n for n in divisors if n * stride >= PART_BYTES and n * stride % 16 == 0), None)
    return None


def _in_parts(nest: Nest, cells: int) -> list[Nest]:
    """Three nests: one starts the sums, one adds each part to them in turn, and one is the epilogue."""
    terms, position, after = split_code(nest.code)
    assert position is not None
    (_, dtype, _, how), rank = nest.code[position], nest.output_rank
    combine = "add" if how == "fma" else how
    sums = extend_axes(View.scratch(nest.shape[:rank], dtype), nest.shape)
    start, part, finish = Code(), Code(), Code()

    empty = start.add("constant", dtype, (), identity(getattr(np, combine), dtype).tobytes())
    start.add("store", dtype, (empty,), sums)
    share = _copied(nest, [*terms, position], part, {})[position]
    part.add("store", dtype, (part.add(combine, dtype, (share, part.add("load", dtype, (), sums))),), sums)
    _copied(nest, after, finish, {position: finish.add("load", dtype, (), sums)})

    first, middle, last = (Nest.of(code.instructions, rank, nest.origins) for code in (start, part, finish))
    axes = [(axis, 1) for axis in range(len(nest.shape))]
    shape = [nest.shape[rank] // cells, *nest.shape[:rank], cells, *nest.shape[rank + 1 :]]
    first, last = (each.remap(nest.shape[:rank], axes[:rank], (), rank) for each in (first, last))
    return [first, middle.remap(shape, [(rank, cells), *axes], (), rank + 1), last]


def _copied(nest: Nest, positions: Sequence[int], code: Code, moved: dict[int, int]) -> dict[int, int]:
    """Append some instructions to `code`, unless they have `moved` there already. Gives their places."""
    for at in positions:
        op, dtype, args, detail = nest.code[at]
        if at not in moved:
            moved[at] = code.add(op, dtype, tuple([moved[arg] for arg in args]), detail)
    return moved
