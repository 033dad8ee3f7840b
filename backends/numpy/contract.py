"""Contractions as BLAS matrix products, or as sums of whole-array products where no matrix is shared."""

import math
from collections.abc import Callable

import numpy as np

from ..bounds import largest_sum
from ..steps import Contract
from ..view import Array, DType, Memory, View
from .operands import reader

BLOCK_ELEMENTS = 1 << 18  # of unfolded windows at a time: they stay in cache, and memory stays bounded


def bind_contract(step: Contract, memory: Memory) -> Callable[[], None]:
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

    result = only(out, batches + rows + columns).array(memory)
    left = only(a, batches + rows + summed)
    right = _operand(only(b, batches + summed + columns), memory, dtype)
    limit = max(BLOCK_ELEMENTS // (size(batches) * size(summed)), 64)
    keys = [(slice(None),) * len(batches) + key for key in blocks([a.shape[axis] for axis in rows], limit)]
    pieces = [(reader(left[key], memory), result[(*key, ...)]) for key in keys]
    batch, depth = size(batches), size(summed)

    def run() -> None:
        matrix = right().reshape(batch, depth, -1)
        for read, destination in pieces:
            product = read().astype(dtype, order="C", copy=False).reshape(batch, -1, depth) @ matrix
            _store(destination, product.reshape(destination.shape))

    return run


def blocks(shape: list[int], limit: int) -> list[tuple[slice, ...]]:
    """Keys that cut `shape` along its leading axes into blocks of at most about `limit` elements."""
    if math.prod(shape) <= limit:
        return [()]
    step = max(limit // math.prod(shape[1:]), 1)
    inner = blocks(shape[1:], limit)
    return [(slice(start, start + step), *key) for start in range(0, shape[0], step) for key in inner]


def _bind_products(step: Contract, memory: Memory, dtype: DType) -> Callable[[], None]:
    (out,), (a, b) = step.outputs, step.inputs
    result, right = out.array(memory), _operand(b.compact(), memory, dtype)
    left = _operand(a, memory, dtype)
    axes, kept = list(range(a.ndim)), list(range(out.ndim))
    return lambda: _store(result, np.einsum(left(), axes, right(), axes, kept))


def _operand(view: View, memory: Memory, dtype: DType) -> Callable[[], Array]:
    """Read a view as `dtype`: once if it is constant, and with each element of a window converted once."""
    read = reader(view, memory)
    if view.dtype == dtype:
        return read
    if view.is_constant:
        values = read().astype(dtype)
        return lambda: values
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
