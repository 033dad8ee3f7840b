"""Buffers, and strided views of them: how every primitive names its operands."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Index: TypeAlias = int | slice | EllipsisType | None
Memory: TypeAlias = "Mapping[Buffer, Array]"

Move: TypeAlias = tuple[int, int]
"""What one step along a new axis does: (old axis, steps along it)."""
STAY: Move = (0, 0)
ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """A run of bytes. One without storage is scratch, which the arena places."""

    nbytes: int
    storage: Array | None = None
    constant: bool = False
    mutable: bool = False  # state: rewritten after it is read, so no tensor may alias it


class Shift(NamedTuple):
    """A run-time term of a view's addresses: `index * stride` bytes, where 0 <= index < limit."""

    indices: View
    stride: int
    limit: int


@dataclass(unsafe_hash=True, slots=True)  # never changed, but a frozen one is much slower to make
class View:
    """An array whose elements are not there yet. It slices and transposes as a NumPy array does."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape  # in bytes; zero and negative too
    offset: int = 0
    shifts: tuple[Shift, ...] = ()

    @staticmethod
    def scratch(shape: Sequence[int], dtype: DTypeLike) -> View:
        """A new contiguous temporary."""
        shape, dtype = tuple(map(int, shape)), np.dtype(dtype)
        size = math.prod(shape)
        storage = np.full(size, b"", object) if dtype.hasobject else None  # no place in an arena
        return View(Buffer(size * dtype.itemsize, storage), dtype, shape, dense(shape, dtype.itemsize))

    @staticmethod
    def of(values: ArrayLike, dtype: DTypeLike | None = None) -> View:
        """A constant, sharing the array's memory where that is contiguous."""
        return View._over(np.asarray(values, dtype, order="C"), constant=True)

    @staticmethod
    def state(array: Array) -> View:
        """The memory of a contiguous array that lives on between invocations."""
        assert array.flags.c_contiguous
        return View._over(array, constant=False)

    @staticmethod
    def _over(array: Array, constant: bool) -> View:
        buffer = Buffer(array.nbytes, array.reshape(-1), constant, mutable=not constant)
        return View(buffer, array.dtype, array.shape, dense(array.shape, array.itemsize))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether `array()` gives its values before any run. A shifted view's depend on its indices."""
        return self.buffer.constant and not self.shifts

    @property
    def is_contiguous(self) -> bool:
        wanted = dense(self.shape, self.dtype.itemsize)
        axes = zip(self.shape, self.strides, wanted, strict=True)
        return not self.shifts and all(size == 1 or stride == step for size, stride, step in axes)

    def parts(self) -> list[View]:
        """This view and the views that index it."""
        parts = [self]
        for shift in self.shifts:
            parts += shift.indices.parts()
        return parts

    def varies(self, axis: int) -> bool:
        """Whether a step along the axis reaches another element, unlike a step along a broadcast one."""
        if self.strides[axis] or not self.shifts:
            return self.shape[axis] > 1 and self.strides[axis] != 0
        return any(shift.indices.varies(axis) for shift in self.shifts)

    def extent(self) -> tuple[int, int]:
        """The first byte that the view can touch, and the one after the last."""
        low = high = self.offset
        shifts = [(shift.limit, shift.stride) for shift in self.shifts] if self.shifts else ()
        for size, stride in (*zip(self.shape, self.strides, strict=True), *shifts):
            if (reach := (size - 1) * stride) < 0:
                low += reach
            else:
                high += reach
        return low, high + self.dtype.itemsize

    def prove_in_bounds(self) -> None:
        """Generated code checks no addresses, so this runs even under `python -O`."""
        for part in self.parts():
            low, high = part.extent()
            if part.size and (low < 0 or high > part.buffer.nbytes):
                raise AssertionError(f"bytes {low}:{high} lie outside a buffer of {part.buffer.nbytes}")

    def array(self, memory: Memory | None = None) -> Array:
        """The elements in place, once the buffer has storage. Run-time shifts are left out."""
        storage = self.buffer.storage
        if storage is None:
            assert memory is not None
            storage = memory[self.buffer]
        if not self.size:
            return np.empty(self.shape, self.dtype)
        if self.dtype.hasobject:
            start = storage[self.offset // self.dtype.itemsize :]
            return np.lib.stride_tricks.as_strided(start, self.shape, self.strides)
        return np.ndarray(self.shape, self.dtype, storage, self.offset, self.strides)

    def remap(self, shape: Sequence[int], moves: Sequence[Move], origin: Sequence[int] = ()) -> View:
        """The view of `shape` that starts at index `origin`, and whose axes make the given moves."""
        old = self.strides
        strides = tuple([old[axis] * int(step) if step else 0 for axis, step in moves])
        offset, shifts = self.offset, self.shifts
        if origin:
            offset += sum([int(start) * stride for start, stride in zip(origin, old, strict=False)])
        if shifts:
            shifts = tuple([s._replace(indices=s.indices.remap(shape, moves, origin)) for s in shifts])
        return View(self.buffer, self.dtype, tuple(map(int, shape)), strides, offset, shifts)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> View:
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = keys.index(...) if ... in keys else len(keys)
        keys[rest : rest + 1] = [slice(None)] * (self.ndim - sum(k not in (None, ...) for k in keys))
        shape: list[int] = []
        moves: list[Move] = []
        origin: list[int] = []
        for item in keys:
            axis = len(origin)
            if item is None or item is ...:
                shape.append(1)
                moves.append(STAY)
            elif isinstance(item, slice):
                picked = range(self.shape[axis])[item]
                shape.append(len(picked))
                moves.append((axis, picked.step if len(picked) > 1 else 1))
                origin.append(picked.start if picked else 0)
            else:
                origin.append(range(self.shape[axis])[item])
        return self.remap(shape, moves, origin)

    def along(self, axis: int, key: int | slice) -> View:
        """Index one axis."""
        return self[(*[slice(None)] * (axis % self.ndim), key)]

    def transpose(self, *axes: int) -> View:
        return self.remap([self.shape[axis] for axis in axes], [(axis, 1) for axis in axes])

    def move_axis(self, axis: int, to: int) -> View:
        axes = list(range(self.ndim))
        moved = axes.pop(axis)
        axes.insert(to % self.ndim, moved)
        return self.transpose(*axes)

    def broadcast_to(self, shape: Sequence[int]) -> View:
        if tuple(shape) == self.shape:
            return self
        added = len(shape) - self.ndim
        assert added >= 0 and all(old in (1, new) for old, new in zip(self.shape, shape[added:], strict=True))
        kept = [(axis, int(size != 1)) for axis, size in enumerate(self.shape)]
        return self.remap(shape, [STAY] * added + kept)

    def compact(self) -> View:
        """Undo broadcasting: the axes along which nothing changes get size 1."""
        if 0 not in self.strides:
            return self
        shape = [size if self.varies(axis) else min(size, 1) for axis, size in enumerate(self.shape)]
        return self.remap(shape, [(axis, 1) for axis in range(self.ndim)])

    def merges(self, outer: int, inner: int) -> bool:
        """Whether two axes can be walked as one."""
        if not self.shifts:
            return self.strides[outer] == self.strides[inner] * self.shape[inner]
        return all(part.strides[outer] == part.strides[inner] * self.shape[inner] for part in self.parts())

    def reshape(self, *shape: int) -> View:
        """Split axes, or merge those that lie evenly in memory (all do in a tensor). One size may be -1."""
        if -1 in shape:
            missing = self.size // max(-math.prod(shape), 1)
            shape = tuple(missing if size == -1 else size for size in shape)
        assert math.prod(shape) == self.size, f"cannot reshape {self.shape} to {shape}"
        if not self.size:
            return View(self.buffer, self.dtype, shape, dense(shape, self.dtype.itemsize))
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        moves: list[Move] = []
        base = last = 0
        taken = available = 1  # elements of the current run of merged axes
        for size in reversed(shape):
            if size > 1 and taken == available:
                base = last = axes.pop()
                taken, available = 1, self.shape[base]
            while available % (taken * size):
                assert self.merges(axes[-1], last), "these axes do not lie evenly in memory"
                last = axes.pop()
                available *= self.shape[last]
            moves.append((base, taken) if size > 1 else STAY)
            taken *= size
        return self.remap(shape, moves[::-1])

    def windows(self, axis: int, count: int, size: int, stride: int = 1, dilation: int = 1) -> View:
        """Turn `axis` into `count` sliding windows, whose `size` cells form a new last axis."""
        shape, moves = list(self.shape), [(old, 1) for old in range(self.ndim)]
        shape[axis], moves[axis] = count, (axis, stride if count > 1 else 0)
        return self.remap([*shape, size], [*moves, (axis, dilation if size > 1 else 0)])

    def bitcast(self, dtype: DTypeLike) -> View:
        """Read the same addresses as another type."""
        return View(self.buffer, np.dtype(dtype), self.shape, self.strides, self.offset, self.shifts)


def dense(shape: Sequence[int], itemsize: int) -> Shape:
    """The strides of a contiguous array."""
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size
    return tuple(strides[::-1])


def coalesce(views: Sequence[View], barrier: int = 0) -> tuple[list[View], int]:
    """Merge the axes of views of one shape, but not across axis `barrier`. Also gives its new position."""
    shape: list[int] = []
    moves: list[Move] = []
    for axis, size in enumerate(views[0].shape):
        if size == 1:
            continue
        outer = moves[-1][0] if moves else None
        if outer is not None and not outer < barrier <= axis and all(v.merges(outer, axis) for v in views):
            size *= shape.pop()
            moves.pop()
        shape.append(size)
        moves.append((axis, 1))
    if len(shape) == views[0].ndim:
        return list(views), barrier
    return [view.remap(shape, moves) for view in views], sum(axis < barrier for axis, _ in moves)


def aligned_bytes(count: int) -> Array:
    """Zeroed bytes that start on a cache line."""
    raw = np.zeros(count + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + count]
