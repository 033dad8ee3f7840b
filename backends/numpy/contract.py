"""Contractions as BLAS matrix products, or as sums of whole-array products where no matrix is shared."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ..bounds import largest_sum
from ..steps import Contract
from ..view import Array, DType, Memory, View
from .operands import reader
from .pieces import LONG_ELEMENTS, Action, Slices, in_pieces

BLOCK_ELEMENTS = 1 << 18  # of windows that are copied out (im2col) at a time, so that they stay in cache


_CONVERTED: WeakValueDictionary[tuple[View, DType], Array] = WeakValueDictionary()  # shared weights


def bind_contract(step: Contract, memory: Memory) -> Action:
    (out,), (a, b) = step.outputs, step.inputs
    rows = [axis for axis in range(out.ndim) if not b.varies(axis)]
    columns = [axis for axis in range(out.ndim) if b.varies(axis) and not a.varies(axis)]
    batches = [axis for axis in range(out.ndim) if axis not in rows + columns]
    summed = list(range(out.ndim, a.ndim))
    dtype = _exact_type(step)
    if batches and not columns:
        return _bind_products(step, memory, dtype)

    def size(axes: list[int]) -> int:
        return math.prod(a.shape[axis] for axis in axes)

    def only(view: View, axes: list[int]) -> View:
        return view.remap([view.shape[axis] for axis in axes], [(axis, 1) for axis in axes])

    result: Any = only(out, batches + rows + columns).array(memory)
    left = only(a, batches + rows + summed)
    right = _operand(only(b, batches + summed + columns), memory, dtype)
    row = size(batches) * size(summed)
    limit = max(BLOCK_ELEMENTS // row, min(64, LONG_ELEMENTS // row), 1)
    batch, depth, matrix = size(batches), size(summed), list[Array]()

    def piece(key: Slices) -> Action:
        key = (slice(None),) * len(batches) + key
        read, destination = reader(left[key], memory), result[(*key, ...)]

        def multiply() -> None:
            product = read().astype(dtype, order="C", copy=False).reshape(batch, -1, depth) @ matrix[0]
            _store(destination, product.reshape(destination.shape))

        return multiply

    multiply_all = in_pieces([a.shape[axis] for axis in rows], limit, piece)

    def run() -> None:
        matrix[:] = [right().reshape(batch, depth, -1)]
        multiply_all()
        matrix.clear()

    return run


def _bind_products(step: Contract, memory: Memory, dtype: DType) -> Action:
    """For a contraction with no shared matrix, such as a depthwise convolution."""
    (out,), (a, b) = step.outputs, step.inputs
    axes, output_axes = list(range(a.ndim)), list(range(out.ndim))

    def piece(key: Slices) -> Action:
        result, right = out[key].array(memory), _operand(b[key].compact(), memory, dtype)
        left = _operand(a[key], memory, dtype)
        return lambda: _store(result, np.einsum(left(), axes, right(), axes, output_axes))

    return in_pieces(out.shape, max(LONG_ELEMENTS * out.size // a.size, 1), piece)


def _operand(view: View, memory: Memory, dtype: DType) -> Callable[[], Array]:
    """Read a view as `dtype`: once if it is constant, and with each element of a window converted once."""
    read = reader(view, memory)
    if view.dtype == dtype:
        return read
    if view.is_constant:
        if (values := _CONVERTED.get(key := (view.compact(), dtype))) is None:
            values = _CONVERTED[key] = reader(key[0], memory)().astype(dtype)
        return partial(np.broadcast_to, values, view.shape) if values.shape != view.shape else values.view
    (low, high), width = view.extent(), view.dtype.itemsize
    if view.shifts or high - low > view.size * width:
        return lambda: read().astype(dtype)
    span = View(view.buffer, view.dtype, ((high - low) // width,), (width,), low).array(memory)
    offset, *strides = (place // width * dtype.itemsize for place in (view.offset - low, *view.strides))
    return lambda: np.ndarray(view.shape, dtype, span.astype(dtype), offset, strides)


def _exact_type(step: Contract) -> DType:
    """BLAS has only floats, which add integers exactly while the sums fit their mantissa."""
    dtype = step.outputs[0].dtype
    if dtype.kind not in "iu":
        return dtype
    bound = largest_sum(step)
    return np.dtype(np.float32 if bound <= 2**24 else np.float64 if bound <= 2**53 else np.int64)


def _store(destination: Array, sums: Array) -> None:
    # By way of int64, so that a sum too large for its accumulator wraps, as integers do.
    wraps = sums.dtype == np.float64 and destination.dtype.kind in "iu"
    destination[...] = sums.astype(np.int64) if wraps else sums
