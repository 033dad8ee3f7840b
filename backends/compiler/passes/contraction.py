"""Lowering a contraction: the fastest arithmetic that is exact for it, and operands in the form it needs.

Converting an operand is an ordinary map, which fusion then moves into whatever wrote that operand.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from ...bounds import largest_sum, value_range
from ...program import Program
from ...steps import Contract, Step
from ...view import Buffer, DType, View, coalesce
from ..ir.nest import Nest, spread
from ..ir.tracer import Trace, Tracer, traceable
from ..targets import InstructionSet

LANE_BYTES = 4  # a dot instruction reads its operands in groups of this size
MEMORY_BOUND = ((1 << 12, 2), (1 << 17, 12))  # (least weights, most uses): such layers keep int8 weights


class Contractions:
    def __init__(self, isa: InstructionSet) -> None:
        self._isa = isa
        self._converted: dict[Buffer, dict[tuple[DType, DType, int], Buffer]] = {}
        self._weights: dict[tuple[View, DType, int], View] = {}
        self._program = Program()

    def forget(self, written: Iterable[View] | None = None) -> None:
        """Conversions are shared until their source changes."""
        if written is None:
            self._converted.clear()
        for view in written or ():
            self._converted.pop(view.buffer, None)

    def lower(self, step: Contract) -> list[Step]:
        self._program = Program(step.origins[0])
        (out,), (a, b) = step.outputs, step.inputs
        if a.is_constant and not b.is_constant:
            a, b = b, a
        (a, b, out), output_rank = coalesce([a, b, spread(out, a.shape)], out.ndim)
        if traceable(out.dtype).kind == "f":
            total = self._multiply_add(a, b, output_rank, out.dtype, out.dtype)
        else:
            total = self._integer(a, b, output_rank, largest_sum(step), out.dtype)
        if total.dtype.kind == "f" and out.dtype.kind != "f":  # a whole number, known to be in range
            total = total.apply("cast", dtype=np.int32 if total.dtype == np.float32 else np.int64)
        first_cells = out[(..., *(0,) * (out.ndim - output_rank))]
        total.trace.store(total, spread(first_cells, total.trace.shape))
        return [*self._program.steps, Nest.of(total.trace.instructions, output_rank, step.origins)]

    def _integer(self, a: View, b: View, output_rank: int, bound: int, dtype: DType) -> Tracer:
        isa, (low, high) = self._isa, value_range(b)
        fits_int32 = bound < 2**31 or dtype.itemsize <= 4  # or the output wraps in the same way
        shorts = fits_int32 and np.can_cast(a.dtype, np.int16) and -(2**15) <= low <= high < 2**15
        byte_weights = b.is_constant and -128 <= low <= high < 128
        if shorts and a.ndim > output_rank and a.strides[-1] == a.dtype.itemsize:
            if isa.quad_type and a.dtype.itemsize == 1 and byte_weights:
                return self._dot(a, b, output_rank, np.dtype(isa.quad_type), np.dtype(np.int8))
            in_pairs = a.shape[-1] % 2 == 0 and b.varies(b.ndim - 1)
            if isa.has_pair_dot and (b.is_constant or in_pairs):
                weights = b.compact().size
                narrow = byte_weights and any(
                    weights > n and b.size <= uses * weights for n, uses in MEMORY_BOUND
                )
                if narrow and isa.has_psign_dot and a.dtype.itemsize == 1 and low > -128:
                    return self._dot(a, b, output_rank, np.dtype(np.int8), np.dtype(np.int8))
                return self._dot(
                    a, b, output_rank, np.dtype(np.int16), np.dtype(np.int8 if narrow else np.int16)
                )
        if shorts and isa.has_widening_mac:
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
            a = self._convert(a, dtype)
        left, right = trace.load(a), trace.load(self._arrange(b, a, output_rank, dtype))
        return left.astype(sums).apply("reduce", right, detail="fma")

    def _dot(self, a: View, b: View, output_rank: int, a_type: DType, b_type: DType) -> Tracer:
        """Take the innermost axis in groups that fill a lane, with zero weights to round it up."""
        group = LANE_BYTES // a_type.itemsize
        bias = int(np.iinfo(a_type).min - np.iinfo(a.dtype).min) if a_type.itemsize == 1 else 0
        trace = Trace((*a.shape[:-1], -(-a.shape[-1] // group)))

        def lanes(view: View) -> Tracer:
            moves = [*((axis, 1) for axis in range(view.ndim - 1)), (view.ndim - 1, group)]
            return trace.load(view.remap(trace.shape, moves).bitcast(f"i{group * view.dtype.itemsize}"))

        left = lanes(self._convert(a, a_type, bias, slack=a.shape[-1] % group > 0))
        if b.is_constant:
            right = lanes(self._constant(b, b_type, -b.shape[-1] % group))
        else:
            pairs = self._arrange(b.reshape(*trace.shape, group), a, output_rank, b_type, inner=1)
            right = trace.load(pairs[..., 0].bitcast(np.int32))
        total = trace.emit("reduce", np.int32, left, right, detail="quad_dot" if group == 4 else "pair_dot")
        if not bias:
            return total
        weights = b.remap(
            b.compact().shape[:output_rank] + b.shape[output_rank:], [(axis, 1) for axis in range(b.ndim)]
        )
        sums = weights.array().sum(tuple(range(output_rank, b.ndim)), np.int32, keepdims=True)
        unbiased: Tracer = total - sums * np.int32(bias)
        return unbiased

    def _convert(self, a: View, dtype: DType, bias: int = 0, slack: bool = False) -> View:
        """`a + bias` as `dtype`, in a buffer that can be read a little past its end if `slack` is asked."""
        if a.dtype == dtype and not slack:
            return a

        def converted(source: View) -> View:
            out = View.scratch([source.size + LANE_BYTES], dtype)[: source.size].reshape(*source.shape)
            return self._program.map((lambda x: x.astype(np.int16) + bias) if bias else None, source, out=out)

        count, distinct = a.buffer.nbytes // a.dtype.itemsize, a.compact()
        if a.shifts or count > 2 * distinct.size:  # a small part of its buffer
            return converted(distinct).broadcast_to(a.shape)
        known, key = self._converted.setdefault(a.buffer, {}), (a.dtype, dtype, bias)
        if key not in known:
            known[key] = converted(View(a.buffer, a.dtype, (count,), (a.dtype.itemsize,))).buffer
        offset, *strides = (place // a.dtype.itemsize * dtype.itemsize for place in (a.offset, *a.strides))
        return View(known[key], dtype, a.shape, tuple(strides), offset)

    def _constant(self, b: View, dtype: DType, padding: int = 0) -> View:
        """Constant weights as `dtype`, with zeros after each innermost run."""
        if b.dtype == dtype and not padding and b.strides[-1] == dtype.itemsize:
            return b
        if (b, dtype, padding) not in self._weights:
            values = b.compact().array()
            converted = np.zeros((*values.shape[:-1], b.shape[-1] + padding), dtype)
            converted[..., : b.shape[-1]] = values
            shape = (*b.shape[:-1], b.shape[-1] + padding)
            self._weights[b, dtype, padding] = View.of(converted).broadcast_to(shape)
        return self._weights[b, dtype, padding]

    def _arrange(self, b: View, a: View, output_rank: int, dtype: DType, inner: int = 0) -> View:
        """`b` as `dtype`. Run-time weights that are used often are copied with their columns adjacent."""
        if b.is_constant:
            return b if b.dtype == dtype or not b.ndim else self._constant(b, dtype)
        distinct = b.compact()
        order = list(range(b.ndim))
        columns = [axis for axis in range(output_rank) if b.varies(axis) and not a.varies(axis)]
        if columns and math.prod(b.shape) >= 8 * distinct.size:
            order.insert(b.ndim - 1 - inner, order.pop(columns[-1]))
        elif not inner:
            return b
        moved = distinct.transpose(*order)
        if b.dtype != dtype or not moved.is_contiguous:
            moved = self._program.copy(moved, View.scratch(moved.shape, dtype))
        return moved.transpose(*map(order.index, range(b.ndim))).broadcast_to(b.shape)
