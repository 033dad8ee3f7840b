"""NumPy's .npy and .npz files. Nothing in them is ever unpickled."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from ...backends import Shape
from ...ops import Limits

MAX_INPUT_BYTES = Limits().memory_bytes
PIECE_BYTES = 2**20


@contextmanager
def reading_file(path: str | Path) -> Iterator[None]:
    """Report any failure as the file's: on damaged data, a decoder may raise nearly anything."""
    try:
        yield
    except Exception as error:
        reason = getattr(error, "strerror", None) or getattr(error, "error_string", error)  # without the path
        raise ValueError(f"cannot read {path}: {reason}") from error


class _ArrayStream:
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

    def rows(self) -> Iterator[np.ndarray]:
        """The array along its first axis, read a piece at a time."""
        count, *row = self.shape
        fitting = PIECE_BYTES // max(math.prod(row) * self.dtype.itemsize, 1)
        step = max(count if self.is_transposed else fitting, 1)  # transposed rows are not contiguous
        for start in range(0, count, step):
            yield from map(np.asarray, self.read((min(step, count - start), *row)))


@dataclass(frozen=True)
class StoredArray:
    """An array in an .npy or an .npz file, not yet read."""

    path: Path
    member: str | None  # its name within an .npz
    shape: Shape

    def read(self) -> np.ndarray:
        with _open_array(self.path, self.member) as stream:
            return stream.read(self.shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        with _open_array(self.path, self.member) as stream:
            yield from stream.rows()


@contextmanager
def _open_array(path: Path, member: str | None) -> Iterator[_ArrayStream]:
    with reading_file(path):
        if member is None:
            with path.open("rb") as stream:
                yield _ArrayStream(stream)
        else:
            import zipfile

            with zipfile.ZipFile(path) as archive:
                yield _ArrayStream(archive.open(member))


def open_npy(path: Path) -> StoredArray:
    """The array of an .npy file."""
    with _open_array(path, None) as stream:
        return StoredArray(path, None, stream.shape)


def open_npz(path: Path) -> dict[str, StoredArray]:
    """The arrays of an .npz file, by name."""
    import zipfile

    with reading_file(path), zipfile.ZipFile(path) as archive:
        return {
            name.removesuffix(".npy"): StoredArray(path, name, _ArrayStream(archive.open(name)).shape)
            for name in archive.namelist()
        }


def read_npy(path: Path) -> np.ndarray:
    """The values in an .npy file."""
    with _open_array(path, None) as stream:
        return stream.read(stream.shape)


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
