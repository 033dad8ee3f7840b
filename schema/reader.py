"""Reads a `Model` from bytes. Every offset is checked, and the work is bounded by the file's size."""

import struct
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .enums import BUILTIN_CODES, ENUM_STORAGE, ENUMS, enum_name
from .errors import ModelError
from .fields import OPTIONS_TABLES, SCALARS, UNIONS, Field, Options
from .tables import TABLE_FIELDS, TABLES, Buffer, Model

MAX_TABLES = 1_000_000
# Parts of a file may be shared, but a small file must not expand into a huge model.
MAX_EXPANSION = 4

_UNSIGNED = struct.Struct("<I").unpack_from
_SIGNED = struct.Struct("<i").unpack_from
_SIZES = struct.Struct("<HH").unpack_from

Read = Callable[["_Reader", int], Any]


class _DamageError(Exception):
    """A fault in the file. Each table that it passes through adds its field to `path`."""

    path = ""


def read_model(data: bytes) -> Model:
    """Parse a flatbuffer. The model's buffers are views of `data`."""
    reader = _Reader(data)
    try:
        model: Model = reader.table("Model", 0)
        reader.read_trailing_data(model)
    except _DamageError as error:
        raise ModelError(f"the file is damaged or cut short: model{error.path} {error}") from None
    for code in model.operator_codes:
        # Old files have only the one-byte code; new ones hold 127 there when the real code is greater.
        if code.deprecated_builtin_code > BUILTIN_CODES.get(code.builtin_code, 127):
            code.builtin_code = enum_name("BuiltinOperator", code.deprecated_builtin_code)
    model.buffers = model.buffers or [Buffer()]
    zip_start = data.find(b"PK\x03\x04", reader.end)
    model.appendix = data[zip_start:] if zip_start >= 0 else b""
    model.unread = reader.unread
    return model


class _Reader:
    """Each method that takes `at` reads the thing that the offset stored there points to."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.end = 0  # where the last table or vector ends; an appended zip starts after that
        self.tables_left = MAX_TABLES
        self.bytes_left = MAX_EXPANSION * len(data) + 2**16
        self.unread: dict[str, str] = {}
        self.views: dict[tuple[int, int], memoryview] = {}
        self.layouts: dict[tuple[str, int], list[tuple[str, int, Read]]] = {}

    def check_span(self, start: int, size: int) -> None:
        """Check that these bytes exist, and count them as work."""
        end = start + size
        if start < 0 or end > len(self.data):
            raise _DamageError(f"needs bytes {start} to {end}, and the file has {len(self.data)}")
        self.bytes_left -= size
        if self.bytes_left < 0:
            raise _DamageError(f"reuses the file's parts until it is over {MAX_EXPANSION} times their size")
        if end > self.end:
            self.end = end

    def follow(self, at: int) -> int:
        target: int = at + _UNSIGNED(self.data, at)[0]
        self.check_span(target, 4)
        return target

    def vector(self, at: int, item_size: int) -> tuple[int, int]:
        """Where a vector's items start, and their number."""
        start = self.follow(at)
        count = _UNSIGNED(self.data, start)[0]
        self.check_span(start + 4, count * item_size)
        return start + 4, count

    def table(self, name: str, at: int) -> Any:
        self.tables_left -= 1
        if self.tables_left < 0:
            raise ModelError(f"the file has more than {MAX_TABLES:,} tables, which is the limit")
        start = self.follow(at)
        vtable = start - _SIGNED(self.data, start)[0]
        layout = self.layouts.get((name, vtable))
        if layout is None:
            layout = self.layouts[name, vtable] = self.layout(name, vtable)
        values = {}
        for field, offset, read in layout:
            try:
                if (value := read(self, start + offset)) is not None:
                    values[field] = value
            except (_DamageError, struct.error) as error:
                raise _within(f".{field}", error) from None
        return TABLES[name](**values) if name in TABLES else Options(name, **values)

    def offsets(self, vtable: int) -> dict[int, int]:
        """Where in its table each present field lies, by slot."""
        self.check_span(vtable, 4)
        slots = max(_SIZES(self.data, vtable)[0] // 2 - 2, 0)
        self.check_span(vtable + 4, 2 * slots)
        stored = struct.unpack_from(f"<{slots}H", self.data, vtable + 4)
        return {slot: offset for slot, offset in enumerate(stored) if offset}

    def layout(self, name: str, vtable: int) -> list[tuple[str, int, Read]]:
        """The fields that a vtable says are present: each one's name, offset and reading function."""
        offsets = self.offsets(vtable)
        layout = []
        for field in TABLE_FIELDS.get(name) or OPTIONS_TABLES[name].values():
            offset = offsets.pop(field.slot, 0)
            if field.kind in UNIONS:
                member = offsets.pop(field.slot + 1, 0)
                if offset and member:
                    layout.append((field.name, offset, _union_reader(field, member - offset)))
            elif offset:
                layout.append((field.name, offset, _reader(field.kind)))
        if offsets:
            self.unread[name] = f"field {min(offsets)} of {name}, from a schema newer than minirt's"
        return layout

    def tables(self, name: str, at: int) -> list[Any]:
        start, count = self.vector(at, 4)
        tables = []
        for index in range(count):
            try:
                tables.append(self.table(name, start + 4 * index))
            except _DamageError as error:
                raise _within(f"[{index}]", error) from None
        return tables

    def scalars(self, format: str, at: int) -> tuple[Any, ...]:
        start, count = self.vector(at, struct.calcsize("<" + format))
        return struct.unpack_from(f"<{count}{format}", self.data, start)

    def array(self, dtype: np.dtype, at: int) -> np.ndarray:
        start, count = self.vector(at, dtype.itemsize)
        return np.frombuffer(self.data, dtype, count, start).copy()  # a copy is aligned

    def raw(self, at: int) -> bytes:
        start, count = self.vector(at, 1)
        return self.data[start : start + count]

    def string(self, at: int) -> str:
        raw = self.raw(at)
        try:
            return raw.decode()
        except UnicodeDecodeError:
            self.unread["string"] = "a name that is not UTF-8"
            return raw.decode(errors="backslashreplace")

    def view(self, at: int) -> memoryview:
        start = self.follow(at)
        return self.shared_view(start + 4, _UNSIGNED(self.data, start)[0])

    def shared_view(self, start: int, size: int) -> memoryview:
        """Buffers that name the same bytes get the same view, and those bytes count once."""
        if (start, size) not in self.views:
            self.check_span(start, size)
            self.views[start, size] = memoryview(self.data)[start : start + size]
        return self.views[start, size]

    def read_trailing_data(self, model: Model) -> None:
        """Fetch what large models keep after the flatbuffer. Offsets 0 and 1 mean that there is nothing."""
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = self.shared_view(buffer.offset, buffer.size)
            buffer.offset = buffer.size = 0
        for operator in (operator for subgraph in model.subgraphs for operator in subgraph.operators):
            start, size = operator.large_custom_options_offset, operator.large_custom_options_size
            if start > 1:
                self.check_span(start, size)
                operator.custom_options = self.data[start : start + size]
            operator.large_custom_options_offset = operator.large_custom_options_size = 0


def _within(step: str, error: Exception) -> _DamageError:
    damage = error if isinstance(error, _DamageError) else _DamageError("lies past the end of the file")
    damage.path = step + damage.path
    return damage


@cache
def _reader(kind: str) -> Read:
    """The function that reads a field of this kind, given the field's position."""
    item = kind.strip("[]")
    if kind in SCALARS:
        unpack = struct.Struct("<" + SCALARS[kind]).unpack_from
        return lambda reader, at: unpack(reader.data, at)[0]
    if item in ENUMS:
        read = _reader(kind.replace(item, ENUM_STORAGE[item]))
        if kind == item:
            return lambda reader, at: enum_name(item, read(reader, at))
        return lambda reader, at: tuple(enum_name(item, value) for value in read(reader, at))
    if kind in TABLES:
        return lambda reader, at: reader.table(kind, at)
    if item in TABLES:
        return lambda reader, at: reader.tables(item, at)
    if kind.endswith("[]"):
        dtype = np.dtype("<" + SCALARS[item]).newbyteorder("=")
        return lambda reader, at: reader.array(dtype, at)
    if item in SCALARS:
        return lambda reader, at: reader.scalars(SCALARS[item], at)
    return {"string": _Reader.string, "bytes": _Reader.raw, "view": _Reader.view}[kind]


def _union_reader(field: Field, member_distance: int) -> Read:
    members = UNIONS[field.kind]

    def read(reader: _Reader, at: int) -> Options | None:
        number = _reader("ubyte")(reader, at)
        if number > len(members):
            return Options(f"UNKNOWN_{number}")
        return reader.table(members[number - 1], at + member_distance) if number else None

    return read
