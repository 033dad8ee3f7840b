"""FlexBuffers maps, in which custom operators keep their options."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from .errors import ModelError

_MAX_DEPTH = 32
_MAX_EXPANSION = 16  # how many times its own size a map with shared parts may expand to


def read_flexbuffer(data: bytes) -> dict[str, Any]:
    """The map stored in `data`. No data is an empty map."""
    if not data:
        return {}
    from flatbuffers import flexbuffers

    work_left = _MAX_EXPANSION * len(data)

    def spend(work: int) -> None:
        nonlocal work_left
        work_left -= work + 1
        if work_left < 0:
            raise ValueError

    # The library's own `Loads` would follow shared and circular offsets without end.
    def read(item: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError
        if item.IsMap:
            keys = [read(key, depth + 1) for key in _items(item.AsMap.Keys)]
            values = _items(item.AsMap)
            value: Any = dict(zip(keys, (read(child, depth + 1) for child in values), strict=True))
        elif item.IsVector or item.IsTypedVector:
            vector = item.AsVector if item.IsVector else item.AsTypedVector
            value = [read(child, depth + 1) for child in _items(vector)]
        else:
            value = item.Value
        spend(len(value) if isinstance(value, str | bytes) else 0)
        return value

    try:
        options = read(flexbuffers.GetRoot(bytes(data)), 0)
    except (ValueError, TypeError, LookupError, OverflowError, AssertionError, struct.error):
        options = None
    if not isinstance(options, dict):
        raise ModelError("its custom options are not a FlexBuffers map")
    return options


def _items(vector: Any) -> Any:
    return (vector[index] for index in range(len(vector)))


def write_flexbuffer(mapping: Mapping[str, Any]) -> bytes:
    """A map of numbers, strings, bytes, lists and maps, as a FlexBuffer."""
    from flatbuffers import flexbuffers

    builtin = {
        key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        for key, value in mapping.items()
    }
    return bytes(flexbuffers.Dumps(builtin))
