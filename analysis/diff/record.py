"""What `minirt quantize` did to tensors on purpose, which it records in the model's metadata.

No runtime needs this. Without it, though, a comparison of layers would take those changes for errors.
"""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...schema import Model, read_flexbuffer, write_flexbuffer
from ..data.ports import Port

METADATA = "minirt_quantize"
VERSION_MARK = "#"  # a tensor that is held in a second coding gets this and a number after its name


class Stretch(NamedTuple):
    """A tensor's codes stand for `gain * value + offset`, with one pair for each channel."""

    gain: np.ndarray
    offset: np.ndarray


@dataclass(frozen=True, eq=False)
class StretchedPort(Port):
    """A tensor whose codes decode to the float model's values."""

    stretch: Stretch

    @cached_property
    def quantization(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.tensor.quantization
        scale, zero_point = self.tensor.quantization.scale, self.tensor.quantization.zero_point
        return scale / self.stretch.gain, zero_point + self.stretch.offset / scale


def encode_record(stretches: Mapping[str, Stretch], trimmed: Collection[str]) -> bytes:
    """The metadata for the tensors of these names. A stretch is its gains as float32, then any offsets."""
    stored = {name: x if x.offset.any() else x[:1] for name, x in stretches.items()}
    entries = {_key(name): np.array(x, "<f4").tobytes() for name, x in stored.items()}
    return write_flexbuffer(entries | dict.fromkeys(map(_key, trimmed), True))


class Record:
    """The record of a model's main subgraph. It is empty if another tool quantized the model."""

    def __init__(self, model: Model) -> None:
        self.exists = (data := model.metadata_bytes(METADATA)) is not None
        entries, tensors = read_flexbuffer(data) if data else {}, model.subgraphs[0].tensors
        found = [entries.get(_key(tensor.name)) for tensor in tensors]
        self.ports = [_port(model, index, entry) for index, entry in enumerate(found)]
        # These tensors saturate where that makes no difference to the operators that read them.
        self.trimmed = {at for at, entry in enumerate(found) if entry is True and self.ports[at].quantization}


def _port(model: Model, index: int, entry: object) -> Port:
    tensor = model.subgraphs[0].tensors[index]
    port = Port(model, 0, index, tensor.name, frozenset())
    channels = tensor.shape[-1] if tensor.shape else 0
    # A float32 gain for each channel, and perhaps an offset for each after them.
    sizes = (4 * channels, 8 * channels) if channels and port.quantization else ()
    if not isinstance(entry, bytes) or len(entry) not in sizes:
        return port
    gain, offset, *_ = *np.frombuffer(entry, "<f4").reshape(-1, channels), np.zeros(channels)
    return StretchedPort(model, 0, index, tensor.name, frozenset(), Stretch(gain, offset))


def _key(name: str) -> str:
    """Converters write names of hundreds of letters, and this is stored in a device's flash."""
    return f"{zlib.crc32(name.encode(errors='replace')):x}"
