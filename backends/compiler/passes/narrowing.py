"""Keeping data narrow on a microcontroller: no operand is widened in memory, and constants shrink to fit."""

import math
from collections.abc import Sequence

import numpy as np

from ...bounds import largest_sum, value_range
from ...program import Program
from ...steps import Contract, Step
from ...view import View, coalesce
from ..ir.device_recipes import narrowest_type
from ..ir.nest import Code, Nest, extend_axes
from ..ir.tracer import Trace, UntraceableError
from ..targets.microcontroller import Core
from .operands import distinct_windows

FEWEST_COLUMNS = 8  # that repay one more sum over each window


def narrow_contractions(steps: Sequence[Step], core: Core) -> list[Step]:
    """Lower each contraction to a nest that reads its operands as they are stored."""
    result: list[Step] = []
    for step in steps:
        try:
            result += _lower(step, core) if isinstance(step, Contract) else [step]
        except UntraceableError:
            result.append(step)
    return result


def _lower(step: Contract, core: Core) -> list[Step]:
    (out,), (a, b), program = step.outputs, step.inputs, Program(step.origins[0])
    if a.is_constant and not b.is_constant:
        a, b = b, a
    fits_int32 = out.dtype.kind == "i" and largest_sum(step) < 2**31
    dtype = np.dtype(np.int32) if fits_int32 or out.dtype.itemsize < 4 else out.dtype
    (a, b, out), rank = coalesce([a, b, extend_axes(out, a.shape)], out.ndim)
    offset = _weight_offset(a, b, rank, core)
    if b.is_constant and b.dtype.kind in "iu":
        values = b.compact().array().astype(np.int64) - offset
        b = View.of(
            values, narrowest_type(values, signed_first=core.has_signed_loads or not offset)
        ).broadcast_to(b.shape)
    trace = Trace(a.shape)
    left, right = trace.load(a), trace.load(b)
    if (
        dtype == np.int64
        and not core.has_long_multiply
        and a.dtype.itemsize + b.dtype.itemsize <= 4
        and "i" in a.dtype.kind + b.dtype.kind
    ):
        total = (left.astype(np.int32) * right).astype(dtype).apply("reduce", detail="add")
    else:
        total = left.astype(dtype).apply("reduce", right, detail="fma")
    if offset:
        windows = distinct_windows(a, rank)
        sums = program.reduce(np.add, windows, range(rank, a.ndim), dtype).broadcast_to(a.shape[:rank])
        total = total + trace.load(extend_axes(sums, a.shape)) * offset
    trace.store(total, out)
    return [*program.steps, Nest.of(trace.instructions, rank, step.origins)]


def _weight_offset(a: View, b: View, rank: int, core: Core) -> int:
    """What to take off every weight so that it is the kind of byte that the core loads best.

    The inputs' sum then makes up for it. So weights that had a zero point stay bytes.
    """
    columns = np.prod([size for axis, size in enumerate(a.shape[:rank]) if not a.varies(axis)])
    if not b.is_constant or b.dtype.kind not in "iu" or columns < FEWEST_COLUMNS:
        return 0
    low, high = value_range(b)
    if high - low > 255 or -8 <= low <= high < 8:
        return 0
    if not core.has_signed_loads:
        return low if low < 0 or high > 255 else 0
    return 0 if -128 <= low <= high < 128 else high - 127


def narrow_constants(nest: Nest) -> Nest:
    """A constant that is the same everywhere goes into the code, and others take the smallest type."""
    code, moved = Code(), list[int]()
    factors = (nest.code[0].detail, nest.weights) if nest.weights else ()  # whose types are chosen already
    for op, dtype, args, detail in nest.code:
        if op != "load" or not detail.is_constant:
            moved.append(code.add(op, dtype, tuple([moved[arg] for arg in args]), detail))
            continue
        values = detail.compact().array()
        if detail not in factors and len(np.unique(values.view(f"u{dtype.itemsize}"))) == 1:
            moved.append(code.add("constant", dtype, (), values.flat[0].tobytes()))
            continue
        stored = dtype if detail in factors else narrowest_type(values)
        load = code.add("load", stored, (), View.of(values, stored).broadcast_to(detail.shape))
        moved.append(load if stored == dtype else code.add("cast", dtype, (load,)))
    return Nest.of(code.instructions, nest.output_rank, nest.origins)


def in_words(nest: Nest, core: Core) -> list[Nest]:
    """A copy or a fill of short elements moves a word at a time, and then what is left of each run."""
    nest = nest.coalesced()
    views, size = nest.inputs + nest.outputs, nest.outputs[0].dtype.itemsize
    if not nest.shape or any(
        i.op not in ("load", "store", "constant") or i.dtype.itemsize != size for i in nest.code
    ):
        return [nest]
    if any(v.strides[-1] != size or any(s.indices.varies(-1) for s in v.shifts) for v in views):
        return [nest]
    places = [n for v in views for n in (v.offset, *v.strides[:-1], *(shift.stride for shift in v.shifts))]
    width = 4 if core.has_unaligned_access and not core.vector_bytes else math.gcd(4, *places)
    *outer, length = nest.shape
    if (
        width <= size
        or (core.vector_bytes and width < 4)
        or (length * size % width and length * size < 4 * width)
    ):
        return [nest]
    count, dtype, rank = width // size, np.dtype(f"u{width}"), nest.output_rank
    moves = [(axis, 1) for axis in range(rank)]
    wide = nest.remap([*outer, length // count], [*moves[:-1], (rank - 1, count)], (), rank)
    code = [
        i._replace(dtype=dtype, detail=i.detail * count if i.op == "constant" else i.detail.bitcast(dtype))
        for i in wide.code
    ]
    rest = nest.remap([*outer, length % count], moves, [*[0] * len(outer), length - length % count], rank)
    return [Nest.of(code, rank, nest.origins), *[rest] * (length % count > 0)]
