"""A tensor's values, to and from the bytes of its buffer."""

import itertools
import math

import numpy as np

from .enums import DTYPES, PACKED_BITS
from .errors import ModelError

MAX_RANK = 32
MAX_BYTES = 2**62  # sizes and offsets must stay exact in 64-bit arithmetic


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse a shape that no array can have. Callers put the tensor's name before the message."""
    if len(shape) > MAX_RANK:
        raise ModelError(f"has {len(shape)} dimensions, and the limit is {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ModelError(f"has a negative dimension in its shape {list(shape)}")
    if math.prod(filter(None, shape)) * 16 > MAX_BYTES:
        raise ModelError(f"has the shape {list(shape)}, whose size overflows")


def stored_size(type: str, shape: tuple[int, ...]) -> int:
    """The bytes that a dense tensor of numbers takes in a file."""
    return (math.prod(shape) * PACKED_BITS.get(type, 8 * DTYPES[type].itemsize) + 7) // 8


def check_size(size: int, type: str, shape: tuple[int, ...]) -> None:
    """Refuse a buffer of numbers that does not fit its shape."""
    needed = stored_size(type, shape)
    if size != needed:
        raise ModelError(f"has {size} bytes of data, but {type} {list(shape)} takes {needed}")


def decode_values(data: bytes | memoryview, type: str, shape: tuple[int, ...] | None) -> np.ndarray:
    """A read-only, aligned array, which shares memory with `data` if it can. No shape means flat."""
    if type not in DTYPES:
        raise ModelError(f"has the unknown type {type}")
    dtype = DTYPES[type]
    if shape is None:
        shape = (len(data) * 8 // PACKED_BITS.get(type, 8 * dtype.itemsize),)
    check_shape(shape)
    count = math.prod(shape)
    if dtype.hasobject:
        values = _decode_strings(data, count)
    else:
        check_size(len(data), type, shape)
        values = np.frombuffer(data, dtype)
    if type in PACKED_BITS:
        bits = PACKED_BITS[type]
        # Each value goes to the top of its byte and back down, which extends its sign.
        lifts = np.arange(8 - bits, -1, -bits, dtype=dtype)
        values = ((values[:, None] << lifts) >> (8 - bits)).ravel()[:count]
    elif type == "BOOL" and values.view(np.uint8).max(initial=0) > 1:
        values = values.view(np.uint8) != 0
    values = np.require(values, requirements="A").reshape(shape)
    values.flags.writeable = False
    return values


def encode_values(values: np.ndarray, type: str) -> bytes:
    """The buffer that holds `values` as a tensor of this type."""
    if type == "STRING":
        strings = [text.encode() if isinstance(text, str) else bytes(text) for text in values.flat]
        offsets = itertools.accumulate(map(len, strings), initial=4 * (len(strings) + 2))
        return np.array([len(strings), *offsets], "<i4").tobytes() + b"".join(strings)
    values = values.astype(DTYPES[type], copy=False)
    if type not in PACKED_BITS:
        return values.tobytes()
    planes = np.unpackbits(values.reshape(-1, 1).view(np.uint8), axis=1, bitorder="little")
    data = np.packbits(planes[:, : PACKED_BITS[type]], bitorder="little").tobytes()
    if not np.array_equal(decode_values(data, type, values.shape), values):
        raise ModelError(f"values from {values.min()} to {values.max()} do not fit in {type}")
    return data


def _decode_strings(data: bytes | memoryview, count: int) -> np.ndarray:
    """Strings are stored as their count, the offset of each and of the end, and then their bytes."""
    header = 4 * (count + 2)
    if len(data) < header or int.from_bytes(data[:4], "little") != count:
        raise ModelError(f"does not hold the {count} strings that its shape calls for")
    offsets = np.frombuffer(data, "<i4", count + 1, 4).astype(np.int64)
    if (np.diff(offsets, prepend=header, append=len(data)) < 0).any():
        raise ModelError("has strings that lie outside its buffer")
    return np.array([bytes(data[start:end]) for start, end in itertools.pairwise(offsets.tolist())], object)
