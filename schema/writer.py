"""Writes a `Model` as bytes. A model with parts that cannot be written is refused."""

from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np

from .archive import relocate_zip
from .enums import BUILTIN_CODES, ENUM_STORAGE, ENUMS
from .errors import ModelError
from .fields import OPTIONS_TABLES, SCALARS, UNIONS, Field, Options
from .tables import TABLE_FIELDS, TABLES, Model

BUFFER_ALIGNMENT = 16
_TYPES = flatbuffers.number_types
_FLAGS = {
    **{"bool": _TYPES.BoolFlags, "float": _TYPES.Float32Flags},
    **{"byte": _TYPES.Int8Flags, "int": _TYPES.Int32Flags, "long": _TYPES.Int64Flags},
    **{"ubyte": _TYPES.Uint8Flags, "uint": _TYPES.Uint32Flags, "ulong": _TYPES.Uint64Flags},
}


def write_model(model: Model) -> bytes:
    """Serialize a model, with its appendix."""
    if any(tensor.external_buffer for subgraph in model.subgraphs for tensor in subgraph.tensors):
        raise ModelError("cannot save this model: its weights are in external buffers, in other files")
    if model.unread:
        raise ModelError(f"cannot save this model without losing {'; '.join(model.unread.values())}")
    size = sum({id(buffer.data): len(buffer.data) for buffer in model.buffers}.values())
    codes = [
        replace(code, deprecated_builtin_code=min(BUILTIN_CODES.get(code.builtin_code, 127), 127))
        for code in model.operator_codes
    ]
    try:
        writer = _Writer(size + 2**12)
        writer.builder.Finish(writer.table("Model", replace(model, operator_codes=codes)), b"TFL3")
    except flatbuffers.builder.BuilderSizeError:
        raise ModelError("cannot save this model: a flatbuffer holds at most 2 GiB") from None
    data = bytes(writer.builder.Output())
    return data + relocate_zip(model.appendix, len(data))


class _Writer:
    """Each method writes something, and returns its offset."""

    def __init__(self, size: int) -> None:
        self.builder = flatbuffers.Builder(size)
        self.views: dict[int, int] = {}

    def table(self, name: str, table: Any) -> int:
        fields = TABLE_FIELDS.get(name) or list(OPTIONS_TABLES[name].values())
        slots = []
        for field in fields:  # a table's children are written before it
            value = getattr(table, field.name)
            try:
                slots += self.slots(field, value)
            except ModelError:
                raise
            except (TypeError, ValueError, OverflowError) as error:
                raise ModelError(f"cannot save {name}.{field.name}: {error}") from None
        self.builder.StartObject(max((slot + 1 for slot, _, _ in slots), default=0))
        for slot, kind, value in slots:
            if kind == "offset":
                self.builder.PrependUOffsetTRelative(value)
            else:
                self.builder.Prepend(_FLAGS[kind], value)
            self.builder.Slot(slot)
        return int(self.builder.EndObject())

    def slots(self, field: Field, value: Any) -> list[tuple[int, str, Any]]:
        """What a field puts in its table: slots, each with a scalar kind or "offset", and a value."""
        slot, kind = field.slot, field.kind
        if kind in SCALARS or kind in ENUMS:
            if value == field.default:
                return []
            return [(slot, ENUM_STORAGE.get(kind, kind), _numbers(kind, [value]).item())]
        if isinstance(value, Options):
            if value.table not in OPTIONS_TABLES:
                raise ValueError(f"{value.table} is not a table that minirt knows")
            if value.table not in UNIONS[kind]:
                return []  # it belongs to the field's other union
            number = UNIONS[kind].index(value.table) + 1
            return [(slot, "ubyte", number), (slot + 1, "offset", self.table(value.table, value))]
        if value is None or not (kind in TABLES or field.required or len(value)):
            return []
        return [(slot, "offset", self.child(kind, value))]

    def child(self, kind: str, value: Any) -> int:
        item = kind.strip("[]")
        if kind in TABLES:
            return self.table(kind, value)
        if item in TABLES:
            offsets = [self.table(item, table) for table in value]
            self.builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                self.builder.PrependUOffsetTRelative(offset)
            return int(self.builder.EndVector())
        if kind == "string":
            return int(self.builder.CreateString(value))
        if kind == "bytes":
            return self.aligned(value)
        if kind == "view":
            if id(value) not in self.views:
                self.views[id(value)] = self.aligned(value)
            return self.views[id(value)]
        return int(self.builder.CreateNumpyVector(_numbers(item, value)))

    def aligned(self, data: bytes | memoryview) -> int:
        self.builder.Prep(BUFFER_ALIGNMENT, len(data))
        return int(self.builder.CreateByteVector(bytes(data)))


def _numbers(kind: str, values: Any) -> np.ndarray:
    """Scalars or enum names as they are stored, refusing any that would change."""
    if kind in ENUMS:
        if unknown := [value for value in values if value not in ENUMS[kind]]:
            raise ValueError(f"{unknown[0]} is not a {kind} that minirt knows")
        kind, values = ENUM_STORAGE[kind], [ENUMS[kind].index(value) for value in values]
    stored = np.array(values, SCALARS[kind])
    if kind != "float" and stored.tolist() != list(values):
        raise ValueError(f"{values} cannot be stored as {kind}")
    return stored
