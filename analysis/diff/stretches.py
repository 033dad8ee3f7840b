"""The gains and offsets that `minirt quantize` gave to channels, which the quantized model records.

No runtime needs them, as the layers that read such a tensor undo them. Comparing layers does.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...schema import Model, Tensor, read_flexbuffer, write_flexbuffer
from ..data.ports import Port

METADATA = "minirt_stretches"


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


def encode_stretches(stretches: Mapping[str, Stretch]) -> bytes:
    """The metadata for the tensors of these names: the gains as float32, then any offsets."""
    stored = {name: x if x.offset.any() else x[:1] for name, x in stretches.items()}
    return write_flexbuffer({_key(name): np.array(x, "<f4").tobytes() for name, x in stored.items()})


def tensor_ports(model: Model) -> list[Port]:
    """A port for each tensor of the main subgraph."""
    records = read_flexbuffer(data) if (data := model.metadata_bytes(METADATA)) else {}

    def port(index: int, tensor: Tensor) -> Port:
        record, channels = records.get(_key(tensor.name)), tensor.shape[-1] if tensor.shape else 0
        plain = Port(model, 0, index, tensor.name, frozenset())
        if not (
            isinstance(record, bytes) and len(record) in (4 * channels, 8 * channels) and plain.quantization
        ):
            return plain
        gain, offset, *_ = *np.frombuffer(record, "<f4").reshape(-1, channels), np.zeros(channels)
        return StretchedPort(model, 0, index, tensor.name, frozenset(), Stretch(gain, offset))

    return [port(index, tensor) for index, tensor in enumerate(model.subgraphs[0].tensors)]


def _key(name: str) -> str:
    """Converters write names of hundreds of letters, and this is stored in a device's flash."""
    return f"{zlib.crc32(name.encode(errors='replace')):x}"
