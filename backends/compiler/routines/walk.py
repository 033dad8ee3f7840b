"""Walking a nest's loops with pointers that step along, so that every access has only a small offset."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...view import Buffer, DType, Shape, View
from ..ir.statements import INT, POINTER, Operand, Writer, literal
from .stream import Stream

WORD = 4  # every buffer is aligned to at least this


class Argument(NamedTuple):
    """What a caller passes for a pointer: `offset + band * stride` bytes into a buffer."""

    buffer: Buffer
    offset: int
    stride: int


@dataclass(eq=False)
class Cursor:
    pointer: Operand
    strides: Shape = ()
    origin: int = 0  # the offset in its buffer of the nest's first cell
    position: int = 0  # the offset that it points at, in the open loops' first turns
    alignment: int = WORD  # of how far those loops move it


class Address(NamedTuple):
    cursor: Cursor
    offset: int  # in its buffer
    alignment: int

    def further(self, distance: int) -> "Address":
        return Address(self.cursor, self.offset + distance, math.gcd(self.alignment, distance))


class Walk:
    """Cells count from the corner of the current tile. Axis 0 is the band, which the caller steps along."""

    def __init__(self, writer: Writer, ndim: int, max_offset: int) -> None:
        self.max_offset = max_offset
        self.writer, self.stream = writer, Stream()
        self.arguments: list[Argument] = []
        self._corner = [0] * ndim  # in the open loops' first turns
        self._cursors: dict[Hashable, Cursor] = {}
        self._streaming: Cursor | None = None
        self._stream_axes: Sequence[int] = ()

    def add(self, view: View, name: str) -> None:
        """Give a view a pointer, unless another's serves."""
        for shift in view.shifts:
            self.add(shift.indices, "indices")
        if _key(view) in self._cursors:
            return
        pointer = self.writer.parameter(name)
        self.arguments.append(Argument(view.buffer, view.offset, view.strides[0] * (view.shape[0] > 1)))
        alignment = math.gcd(
            max(WORD, view.dtype.itemsize), self.arguments[-1].stride, *(s.stride for s in view.shifts)
        )
        self._cursors[_key(view)] = Cursor(pointer, view.strides, view.offset, view.offset, alignment)
        if (start := self._shifted(pointer, view, (), fixed=True)) is not pointer:
            self.writer.assign(pointer, "copy", start)

    def add_stream(self, axes: Sequence[int]) -> None:
        """`axes` are those along which its items change. The caller adds its argument, as the last."""
        self._streaming, self._stream_axes = Cursor(self.writer.parameter("weights")), axes

    @contextmanager
    def visiting(self, view: View, start: Operand) -> Iterator[None]:
        """Walk a small buffer of the routine's own, from `start`, wherever the outer loops stand."""
        self._cursors[_key(view)] = Cursor(self.writer.variable("cell", start), view.strides)
        yield
        del self._cursors[_key(view)]

    def offset(self, view: View, cell: Shape) -> int:
        corner = zip(self._corner, (*cell, *[0] * len(self._corner)), view.strides, strict=False)
        return view.offset + sum([(start + index) * stride for start, index, stride in corner])

    def address(self, view: View, cell: Shape) -> Address:
        cursor, offset = self._cursors[_key(view)], self.offset(view, cell)
        if (pointer := self._shifted(cursor.pointer, view, cell, fixed=False)) is not cursor.pointer:
            cursor = replace(cursor, pointer=pointer)
        return Address(cursor, offset, math.gcd(cursor.alignment, offset))

    def streamed(
        self, view: View, cells: Sequence[Shape | None], alignment: int, nibbles: bool = False
    ) -> Address:
        """Put these cells of a constant next in the stream. None stands for a zero."""
        assert self._streaming
        offsets = [None if cell is None else self.offset(view, cell) for cell in cells]
        position = self.stream.add(view, offsets, alignment, nibbles)
        return Address(self._streaming, position, alignment)

    def load(self, address: Address, dtype: DType, lanes: int = 1) -> Operand:
        cursor, offset, alignment = address
        if cursor is self._streaming and offset - cursor.position > self.max_offset * dtype.itemsize:
            self._move(cursor, offset - offset % WORD)
        return self.writer.emit(
            "load", dtype, cursor.pointer, detail=(offset - cursor.position, alignment), lanes=lanes
        )

    def store(self, address: Address, value: Operand) -> None:
        cursor, offset, alignment = address
        self.writer.do("store", cursor.pointer, value, detail=(offset - cursor.position, alignment))

    def cover(self, axis: int, size: int, step: int, body: Callable[[int], None]) -> None:
        """Call `body(cells)` for a loop of whole steps along an axis, and again for what is left."""
        count, rest = divmod(size, step)
        start = self.stream.position
        if count == 1:
            body(step)
        elif count:
            with self._loop(axis, count, step):
                body(step)
        if rest:
            end = self.stream.position
            if axis not in self._stream_axes:
                self.stream.position = start
            self._corner[axis] += count * step
            body(rest)
            self._corner[axis] -= count * step
            self.stream.position = max(self.stream.position, end)

    def cover_all(
        self, first: int, sizes: Shape, steps: Sequence[int], body: Callable[[Shape], None], cells: Shape = ()
    ) -> None:
        """As `cover`, along several axes from the `first` on."""
        if (at := len(cells)) == len(sizes):
            body(cells)
        else:
            self.cover(
                first + at,
                sizes[at],
                steps[at],
                lambda n: self.cover_all(first, sizes, steps, body, (*cells, n)),
            )

    @contextmanager
    def _loop(self, axis: int, count: int, step: int) -> Iterator[None]:
        starts = {cursor: self._corner_offset(cursor) for cursor in self._cursors.values()}
        steps = {cursor: step * sum(cursor.strides[axis : axis + 1]) for cursor in starts}
        if self._streaming:
            starts[self._streaming], steps[self._streaming] = self.stream.position, 0
        for cursor, start in starts.items():
            self._move(cursor, start)
            cursor.alignment = math.gcd(cursor.alignment, steps[cursor])
        streams = self._streaming if axis in self._stream_axes else None
        with self.writer.nested("repeat", literal(count)):
            if streams:
                self.stream.open(axis, count, step)
            yield
            if streams:
                steps[streams] = self.stream.close()
            for cursor, start in starts.items():
                self._move(cursor, start + steps[cursor])
                cursor.position = start + count * steps[cursor]

    def _corner_offset(self, cursor: Cursor) -> int:
        """Where it would stand at the tile's corner."""
        return cursor.origin + sum(
            [at * stride for at, stride in zip(self._corner, cursor.strides, strict=False)]
        )

    def _move(self, cursor: Cursor, offset: int) -> None:
        self.writer.move(cursor.pointer, offset - cursor.position)
        cursor.position = offset

    def _shifted(self, pointer: Operand, view: View, cell: Shape, fixed: bool) -> Operand:
        """Add the run-time indices that are `fixed` for the whole band, or else the others."""
        for indices, stride, _ in view.shifts:
            if fixed != any(map(indices.varies, range(1, view.ndim))):
                # An index has been checked against a buffer's size, so its low word is all of it.
                index = self.load(
                    self.address(indices, cell), INT if indices.dtype.itemsize > 4 else indices.dtype
                )
                index = index if index.dtype == INT else self.writer.emit("cast", INT, index)
                distance = self.writer.emit("multiply", INT, index, literal(stride))
                pointer = self.writer.emit("offset", POINTER, pointer, distance)
        return pointer


def _key(view: View) -> Hashable:
    return view.buffer, view.strides, view.shifts
