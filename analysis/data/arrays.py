"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from ...backends import Shape
from ...ops import Limits

MAX_INPUT_BYTES = Limits().memory_bytes


@contextmanager
def decoding(path: str | Path) -> Iterator[None]:
    """Report any failure as the file's: on damaged data, a decoder may raise nearly anything."""
    try:
        yield
    except Exception as error:
        reason = getattr(error, "strerror", None) or getattr(error, "error_string", error)  # without the path
        raise ValueError(f"cannot read {path}: {reason}") from error


class StoredArray:
    """An array in an open .npy stream, which is read whole or a few rows at a time."""

    shape: Shape

    def __init__(self, stream: IO[bytes]) -> None:
        formats = np.lib.format
        is_short = formats.read_magic(stream) == (1, 0)
        read_header = formats.read_array_header_1_0 if is_short else formats.read_array_header_2_0
        self.shape, self.is_transposed, self.dtype = read_header(stream)
        self.stream = stream
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded: save plain arrays")

    def read(self, shape: Shape) -> np.ndarray:
        """The next values, in this shape."""
        size = math.prod(shape) * self.dtype.itemsize
        if not 0 <= size <= MAX_INPUT_BYTES:
            raise ValueError(f"an array of {size:,} bytes is outside the limit of {MAX_INPUT_BYTES:,}")
        data = self.stream.read(size)
        if len(data) < size:
            raise ValueError("it is cut short")
        array = np.frombuffer(data, self.dtype).reshape(shape, order="F" if self.is_transposed else "C")
        return array.astype(self.dtype.newbyteorder("="), order="C")

    def pieces(self, rows: int) -> Iterator[np.ndarray]:
        """The array, cut along its first axis."""
        whole = self.read(self.shape) if self.is_transposed else None  # its rows are not contiguous
        for start in range(0, self.shape[0], rows):
            count = min(rows, self.shape[0] - start)
            yield self.read((count, *self.shape[1:])) if whole is None else whole[start : start + count]


@contextmanager
def open_npz(path: Path) -> Iterator[dict[str, StoredArray]]:
    """The arrays of an .npz by name, not yet read."""
    import zipfile

    with decoding(path):
        archive = zipfile.ZipFile(path)
    with archive:
        with decoding(path):
            arrays = {
                name.removesuffix(".npy"): StoredArray(archive.open(name)) for name in archive.namelist()
            }
        yield arrays


def read_npy(path: Path) -> np.ndarray:
    """The array in an .npy file."""
    with decoding(path), path.open("rb") as stream:
        stored = StoredArray(stream)
        return stored.read(stored.shape)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """The arrays in an .npz file."""
    with open_npz(path) as arrays, decoding(path):
        if sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays.values()) > MAX_INPUT_BYTES:
            raise ValueError(f"its arrays are over the limit of {MAX_INPUT_BYTES:,} bytes")
        return {name: array.read(array.shape) for name, array in arrays.items()}


def npy_bytes(array: np.ndarray) -> bytes:
    """An .npy file. Strings are stored as bytes."""
    stream = io.BytesIO()
    np.save(stream, array.astype(bytes) if array.dtype.hasobject else array, allow_pickle=False)
    return stream.getvalue()


def npz_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    """An .npz file. `np.savez` would mistake some names for its own arguments."""
    import zipfile

    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(f"{name}.npy", npy_bytes(array))
    return stream.getvalue()
