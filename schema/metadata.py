"""What a model says of how to prepare its inputs and read its outputs, in TFLITE_METADATA or its zip."""

import ast
import json
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from .archive import associated_files
from .errors import ModelError
from .reader import _DamageError, _Reader
from .tables import Model

# Slots and numbers in metadata_schema.fbs. A union is its member's number, then the member.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_NAME, _CONTENT, _PROCESS_UNITS, _FILES = 0, 3, 4, 6
_FILE_NAME, _FILE_TYPE, _LABEL_TYPES = 0, 2, (2, 3)
_NORMALIZATION, _BOX, _AUDIO = 1, 3, 4
_BOX_KINDS = {1: "corners", 2: "corner and size", 3: "centre and size"}
_ULTRALYTICS_FILES, _MOST_ULTRALYTICS_BYTES = ("metadata.json", "temp_meta.txt"), 2**20


class BoxFormat(NamedTuple):
    """How four numbers give a box: two corners, or a corner or the centre and then a size."""

    kind: str
    order: tuple[int, ...] = (0, 1, 2, 3)  # where each of them is stored, counting x before y
    in_pixels: bool = False  # of the input; otherwise they run from 0 to 1


@dataclass(frozen=True)
class TensorMetadata:
    """What a model says of one input or output. A missing field is empty, or 0."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    channels: int = 0
    label_file: str = ""  # among the model's `associated_files`
    name: str = ""
    box: BoxFormat | None = None


def tensor_metadata(model: Model, subgraph: int, tensor: int) -> TensorMetadata:
    """The metadata of the input or output that has this tensor index."""
    data = model.metadata_bytes("TFLITE_METADATA")
    if data is None or data[4:8] != b"M001":
        return TensorMetadata()
    graph = model.subgraphs[subgraph]
    slot, indices = (_INPUTS, graph.inputs) if tensor in graph.inputs else (_OUTPUTS, graph.outputs)
    try:
        for described in _Table(_Reader(data), 0).tables(_SUBGRAPHS)[subgraph : subgraph + 1]:
            if table := dict(zip(indices, described.tables(slot), strict=False)).get(tensor):
                return _read(table)
    except (_DamageError, struct.error):
        raise ModelError("the model's TFLITE_METADATA is damaged") from None
    return TensorMetadata()


def _read(tensor: "_Table") -> TensorMetadata:
    found: dict[str, Any] = {}
    for unit in tensor.tables(_PROCESS_UNITS):
        if options := unit.member(_NORMALIZATION):
            found |= {"mean": options.vector(0, "f"), "std": options.vector(1, "f")}
    if (content := tensor.table(_CONTENT)) and (audio := content.member(_AUDIO)):
        found |= {"sample_rate": audio.scalar(0, "<I"), "channels": audio.scalar(1, "<I")}
    if content and (box := content.member(_BOX)) and (kind := _BOX_KINDS.get(box.scalar(1, "b"))):
        order = box.vector(0, "I") or (0, 1, 2, 3)
        if sorted(order) == [0, 1, 2, 3]:
            found["box"] = BoxFormat(kind, order, box.scalar(2, "b") == 1)
    if _NAME in tensor.fields:
        found["name"] = tensor.reader.string(tensor.fields[_NAME])
    for file in tensor.tables(_FILES):
        if file.scalar(_FILE_TYPE, "b") in _LABEL_TYPES and _FILE_NAME in file.fields:
            found.setdefault("label_file", file.reader.string(file.fields[_FILE_NAME]))
    return TensorMetadata(**found)


def ultralytics_metadata(model: Model) -> dict[str, Any]:
    """The task, class names and so on that Ultralytics' exporter appends, as JSON or as a Python literal."""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        for name, data in associated_files(model).items():
            if name in _ULTRALYTICS_FILES and len(data) <= _MOST_ULTRALYTICS_BYTES:
                found = json.loads(data) if name.endswith(".json") else ast.literal_eval(data.decode())
                if isinstance(found, dict) and found.get("author") == "Ultralytics":
                    return found
    return {}


class _Table:
    """A table read by slot, since only a few of the format's many fields matter here."""

    def __init__(self, reader: _Reader, at: int) -> None:
        start = reader.follow(at)
        vtable = start - struct.unpack_from("<i", reader.data, start)[0]
        self.reader = reader
        self.fields = {slot: start + offset for slot, offset in reader.offsets(vtable).items()}

    def scalar(self, slot: int, format: str) -> int:
        at = self.fields.get(slot)
        return 0 if at is None else struct.unpack_from(format, self.reader.data, at)[0]

    def vector(self, slot: int, format: str) -> tuple[Any, ...]:
        return self.reader.scalars(format, self.fields[slot]) if slot in self.fields else ()

    def table(self, slot: int) -> "_Table | None":
        return _Table(self.reader, self.fields[slot]) if slot in self.fields else None

    def member(self, number: int) -> "_Table | None":
        """What the union in the first two slots holds, if it is this member."""
        return self.table(1) if self.scalar(0, "B") == number else None

    def tables(self, slot: int) -> list["_Table"]:
        start, count = self.reader.vector(self.fields[slot], 4) if slot in self.fields else (0, 0)
        return [_Table(self.reader, start + 4 * index) for index in range(count)]
