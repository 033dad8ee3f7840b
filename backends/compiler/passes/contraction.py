"""Lowering a contraction for the host: the fastest arithmetic that is exact for it.

Throughout, `a` is the input and `b` the weights, and their axes after `output_rank` are summed over.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from ...bounds import largest_sum, value_range
from ...program import Program
from ...steps import Contract, Step
from ...view import DType, View, coalesce
from ..ir.nest import Nest, extend_axes
from ..ir.tracer import Trace, Tracer, traceable
from ..targets import InstructionSet
from . import row_groups
from .operands import LANE_BYTES, Operands, distinct_windows

# Pairs of (least weights, most uses of each). Such a layer waits for memory, so its weights stay int8.
MEMORY_BOUND = ((1 << 12, 2), (1 << 17, 12))
FEWEST_COLUMNS = 16  # with fewer, `_dot_with_offset` does not repay its extra sum over each window
INT8, INT16 = np.dtype(np.int8), np.dtype(np.int16)


class Contractions:
    def __init__(self, isa: InstructionSet) -> None:
        self._isa, self._operands = isa, Operands()

    def forget(self, written: Iterable[View] | None = None) -> None:
        self._operands.forget(written)

    def lower(self, step: Contract) -> list[Step]:
        self._operands.program = program = Program(step.origins[0])
        (out,), (a, b) = step.outputs, step.inputs
        if a.is_constant and not b.is_constant:
            a, b = b, a
        (a, b, out), output_rank = coalesce([a, b, extend_axes(out, a.shape)], out.ndim)
        if traceable(out.dtype).kind == "f":
            total = self._multiply_add(a, b, output_rank, out.dtype, out.dtype)
        else:
            total = self._integer(a, b, output_rank, largest_sum(step), out.dtype)
        if total.dtype.kind == "f" and out.dtype.kind != "f":  # a whole number, known to be in range
            total = total.apply("cast", dtype=np.int32 if total.dtype == np.float32 else np.int64)
        nest = self._stored(total, out[(..., *(0,) * (out.ndim - output_rank))])
        return [*program.steps, nest]

    def _stored(self, total: Tracer, out: View) -> Nest:
        total.trace.store(total, extend_axes(out, total.trace.shape))
        return Nest.of(total.trace.instructions, out.ndim, (self._operands.program.origin,))

    def _integer(self, a: View, b: View, output_rank: int, bound: int, dtype: DType) -> Tracer:
        isa, (low, high) = self._isa, value_range(b)
        fits_int32 = bound < 2**31 or dtype.itemsize <= 4  # or the output wraps in the same way
        fits_int16 = fits_int32 and np.can_cast(a.dtype, np.int16) and -(2**15) <= low <= high < 2**15
        if fits_int16 and a.ndim > output_rank:
            is_run = a.strides[-1] == a.dtype.itemsize
            dots = (
                self._along_runs(a, b, output_rank, low, high)
                if is_run
                else self._across_channels(a, b, output_rank)
            )
            if dots is not None:
                return dots
        if fits_int16 and isa.has_widening_mac:
            return self._multiply_add(a, b, output_rank, np.int16, np.int32)
        # Floats add whole numbers exactly while these fit their mantissa, and in half the instructions.
        wide = np.int32 if fits_int32 else np.float64 if bound <= 2**53 else np.int64
        exact = np.float32 if bound <= 2**24 else wide
        return self._multiply_add(a, b, output_rank, exact, exact)

    def _multiply_add(
        self, a: View, b: View, output_rank: int, operands: DTypeLike, sums: DTypeLike
    ) -> Tracer:
        trace, dtype = Trace(a.shape), np.dtype(operands)
        is_reread = a.size > a.compact().size or a.size * a.dtype.itemsize > a.buffer.nbytes
        if is_reread:
            a = self._operands.converted(a, dtype)
        left, right = trace.load(a), trace.load(self._operands.arranged(b, a, output_rank, dtype))
        return left.astype(sums).apply("reduce", right, detail="fma")

    def _along_runs(self, a: View, b: View, output_rank: int, low: int, high: int) -> Tracer | None:
        """With a dot instruction, if the weights' range allows one, where each window is made of runs."""
        isa, byte_weights = self._isa, b.is_constant and -128 <= low <= high < 128
        if isa.quad_type and a.dtype.itemsize == 1 and b.is_constant:
            if byte_weights:
                return self._dot(a, b, output_rank, np.dtype(isa.quad_type), INT8)
            if high - low < 256 and a.size >= FEWEST_COLUMNS * distinct_windows(a, output_rank).size:
                return self._dot_with_offset(a, b, output_rank, high - 127)
        if not isa.has_pair_dot or not (b.is_constant or (a.shape[-1] % 2 == 0 and b.varies(b.ndim - 1))):
            return None
        weights = b.compact().size
        narrow = byte_weights and any(weights > n and b.size <= uses * weights for n, uses in MEMORY_BOUND)
        if narrow and isa.has_psign_dot and a.dtype.itemsize == 1 and low > -128:
            return self._dot(a, b, output_rank, INT8, INT8)
        return self._dot(a, b, output_rank, INT16, INT8 if narrow else INT16)

    def _dot(self, a: View, b: View, output_rank: int, a_type: DType, b_type: DType) -> Tracer:
        """Take the innermost axis in groups that fill a lane, with zero weights to round it up."""
        group, bias = LANE_BYTES // a_type.itemsize, _bias(a.dtype, a_type)
        trace = Trace((*a.shape[:-1], -(-a.shape[-1] // group)))

        def lanes(view: View) -> Tracer:
            moves = [*((axis, 1) for axis in range(view.ndim - 1)), (view.ndim - 1, group)]
            return trace.load(view.remap(trace.shape, moves).bitcast(f"i{group * view.dtype.itemsize}"))

        left = lanes(self._operands.converted(a, a_type, bias, slack=a.shape[-1] % group > 0))
        if b.is_constant:
            right = lanes(self._operands.constant(b, b_type, -b.shape[-1] % group))
        else:
            pairs = self._operands.arranged(b.reshape(*trace.shape, group), a, output_rank, b_type, inner=1)
            right = trace.load(pairs[..., 0].bitcast(np.int32))
        total = trace.emit("reduce", np.int32, left, right, detail="quad_dot" if group == 4 else "pair_dot")
        return _unbiased(total, b, output_rank, bias)

    def _dot_with_offset(self, a: View, b: View, output_rank: int, offset: int) -> Tracer:
        """Weights that had a zero point are bytes again, less an offset. The inputs' sum makes up for it."""
        a_type, windows = np.dtype(self._isa.quad_type), distinct_windows(a, output_rank)
        sums = View.scratch(windows.shape[:output_rank], np.int32)
        ones = View.of(1, INT8).broadcast_to(windows.shape)
        factor = np.asarray(offset, np.int32)  # as an array it is loaded, and like layers share their code
        nest = self._stored(self._dot(windows, ones, output_rank, a_type, INT8) * factor, sums)
        self._operands.program.steps.append(nest)
        weights = View.of(b.compact().array() - offset, INT8).broadcast_to(b.shape)
        total = self._dot(a, weights, output_rank, a_type, INT8)
        corrections = extend_axes(sums.broadcast_to(a.shape[:output_rank]), total.trace.shape)
        whole: Tracer = total + total.trace.load(corrections)
        return whole

    def _across_channels(self, a: View, b: View, output_rank: int) -> Tracer | None:
        """With a dot instruction for a depthwise layer: each lane takes one channel from several rows.

        A tile moves along those rows, so it interleaves them once for all the windows that overlap there.
        """
        isa = self._isa
        if not (isa.quad_type and b.is_constant and a.dtype.itemsize in a.strides[:output_rank]):
            return None
        weights = np.moveaxis(distinct_windows(b, output_rank).array(), output_rank, -1)
        quads = row_groups.as_bytes(weights) if a.dtype.itemsize == 1 else None
        if not (quads or isa.has_pair_dot):
            return None
        grouped, rows, step = quads or row_groups.in_groups(weights.astype(INT16))
        a_type = np.dtype(isa.quad_type) if quads else a.dtype
        bias = _bias(a.dtype, a_type)

        inputs = self._operands.converted(a, a_type, bias)
        windows = inputs.windows(output_rank, len(grouped), len(rows), step)
        trace = Trace(windows.shape[:-1])
        loaded = [trace.load(windows[..., row]) for row in rows]
        left = trace.emit("interleave", np.int32, *loaded, detail=grouped.shape[-1])
        right = trace.load(View.of(np.moveaxis(grouped.view(np.int32)[..., 0], 0, output_rank)))
        total = trace.emit("reduce", np.int32, left, right, detail="quad_dot" if quads else "pair_dot")
        return _unbiased(total, b, output_rank, bias)


def _bias(source: DType, result: DType) -> int:
    """What is added to a byte to make it signed, or unsigned."""
    return int(np.iinfo(result).min - np.iinfo(source).min) if result.itemsize == 1 else 0


def _unbiased(total: Tracer, b: View, output_rank: int, bias: int) -> Tracer:
    """Take off what the inputs' bias has added to each sum."""
    if not bias:
        return total
    weights = distinct_windows(b, output_rank).array()
    sums = weights.sum(tuple(range(output_rank, b.ndim)), np.int32, keepdims=True)
    unbiased: Tracer = total + sums * np.int32(-bias)
    return unbiased
