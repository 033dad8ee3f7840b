"""The operands of contractions, converted to the types and layouts that their arithmetic needs.

Converting an operand is an ordinary map, which fusion then moves into whatever wrote that operand.
"""

import math
from collections.abc import Iterable

import numpy as np

from ...program import Program
from ...view import Buffer, DType, View

LANE_BYTES = 4  # a dot instruction reads its operands in groups of this size


class Operands:
    def __init__(self) -> None:
        self.program = Program()  # which takes the steps that convert them
        self._converted: dict[Buffer, dict[tuple[DType, DType, int], Buffer]] = {}
        self._weights: dict[tuple[View, DType, int], View] = {}

    def forget(self, written: Iterable[View] | None = None) -> None:
        """Conversions are shared until their source changes."""
        if written is None:
            self._converted.clear()
        for view in written or ():
            self._converted.pop(view.buffer, None)

    def converted(self, a: View, dtype: DType, bias: int = 0, slack: bool = False) -> View:
        """`a + bias` as `dtype`, in a buffer that can be read a little past its end if `slack` is asked.

        Where possible its whole buffer is converted, so that other layers can share the result.
        """
        if a.dtype == dtype and not slack:
            return a

        def convert(source: View) -> View:
            out = View.scratch([source.size + LANE_BYTES], dtype)[: source.size].reshape(*source.shape)
            return self.program.map((lambda x: x.astype(np.int32) + bias) if bias else None, source, out=out)

        count, distinct = a.buffer.nbytes // a.dtype.itemsize, a.compact()
        is_small_part, is_misaligned = count > 2 * distinct.size, a.offset % a.dtype.itemsize
        if a.shifts or is_small_part or is_misaligned:
            return convert(distinct).broadcast_to(a.shape)
        known, key = self._converted.setdefault(a.buffer, {}), (a.dtype, dtype, bias)
        if key not in known:
            known[key] = convert(View(a.buffer, a.dtype, (count,), (a.dtype.itemsize,))).buffer
        offset, *strides = (place // a.dtype.itemsize * dtype.itemsize for place in (a.offset, *a.strides))
        return View(known[key], dtype, a.shape, tuple(strides), offset)

    def constant(self, b: View, dtype: DType, padding: int = 0) -> View:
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

    def arranged(self, b: View, a: View, output_rank: int, dtype: DType, inner: int = 0) -> View:
        """`b` as `dtype`. Run-time weights that are used often are copied with their columns adjacent."""
        if b.is_constant:
            return b if b.dtype == dtype or not b.ndim else self.constant(b, dtype)
        distinct = b.compact()
        order = list(range(b.ndim))
        columns = [axis for axis in range(output_rank) if b.varies(axis) and not a.varies(axis)]
        if columns and math.prod(b.shape) >= 8 * distinct.size:
            order.insert(b.ndim - 1 - inner, order.pop(columns[-1]))
        elif not inner:
            return b
        moved = distinct.transpose(*order)
        if b.dtype != dtype or not moved.is_contiguous:
            moved = self.program.copy(moved, View.scratch(moved.shape, dtype))
        return moved.transpose(*map(order.index, range(b.ndim))).broadcast_to(b.shape)


def distinct_windows(operand: View, output_rank: int) -> View:
    """With all the cells of the reduction, but only one along each output axis on which it does not vary."""
    shape = operand.compact().shape[:output_rank] + operand.shape[output_rank:]
    return operand.remap(shape, [(axis, 1) for axis in range(operand.ndim)])
