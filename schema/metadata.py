"""The parts of TFLITE_METADATA that say how to prepare an input and how to name an output's classes."""

import struct
from dataclasses import dataclass
from typing import Any

from .errors import ModelError
from .reader import _DamageError, _Reader
from .tables import Model

# Slots and numbers in metadata_schema.fbs. A union is its member's number, then the member.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_CONTENT, _PROCESS_UNITS, _FILES = 3, 4, 6
_FILE_NAME, _FILE_TYPE, _AXIS_LABELS = 0, 2, 2
_NORMALIZATION, _AUDIO = 1, 4


@dataclass(frozen=True)
class TensorMetadata:
    """What a model says of one input or output. A missing field is empty, or 0."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    channels: int = 0
    label_file: str = ""  # among the model's `associated_files`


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
            found |= {"mean": options.floats(0), "std": options.floats(1)}
    if (content := tensor.table(_CONTENT)) and (audio := content.member(_AUDIO)):
        found |= {"sample_rate": audio.scalar(0, "<I"), "channels": audio.scalar(1, "<I")}
    for file in tensor.tables(_FILES):
        if file.scalar(_FILE_TYPE, "b") == _AXIS_LABELS and _FILE_NAME in file.fields:
            found.setdefault("label_file", file.reader.string(file.fields[_FILE_NAME]))
    return TensorMetadata(**found)


class _Table:
    """A table read by slot, since only a few of the format's many fields matter here."""

    def __init__(self, reader: _Reader, at: int) -> None:
        start = reader.follow(at)
        vtable = start - struct.unpack_from("<i", reader.data, start)[0]
        self.reader = reader
        self.fields = {slot: start + offset for slot, offset in reader.offsets(vtable).items()}

    def scalar(self, slot: int, format: str) -> int:
        return (
            struct.unpack_from(format, self.reader.data, self.fields[slot])[0] if slot in self.fields else 0
        )

    def floats(self, slot: int) -> tuple[float, ...]:
        return self.reader.scalars("f", self.fields[slot]) if slot in self.fields else ()

    def table(self, slot: int) -> "_Table | None":
        return _Table(self.reader, self.fields[slot]) if slot in self.fields else None

    def member(self, number: int) -> "_Table | None":
        """What the union in the first two slots holds, if it is this member."""
        return self.table(1) if self.scalar(0, "B") == number else None

    def tables(self, slot: int) -> list["_Table"]:
        start, count = self.reader.vector(self.fields[slot], 4) if slot in self.fields else (0, 0)
        return [_Table(self.reader, start + 4 * index) for index in range(count)]
