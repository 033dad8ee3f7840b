"""One file, literal or array as one input's tensor."""

import json
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .arrays import read_npy
from .ports import Port
from .preparation import Preparation
from .tables import read_numbers
from .text import parse_literal, read_text

if TYPE_CHECKING:
    from .pictures import ImageReader
    from .sound import SoundReader

Source = str | Path | np.ndarray  # a str is written as on the command line: [NAME=]FILE or [NAME=]LITERAL

SOUND_SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json"}
BYTES_SUFFIXES = {".bin", ".raw"}


class InputReader:
    """Reads any number of sources for one input."""

    def __init__(self, port: Port, preparation: Preparation, backend: str = "numpy") -> None:
        self.port, self.preparation, self.backend = port, preparation, backend

    @cached_property
    def images(self) -> "ImageReader":
        from .pictures import ImageReader

        return ImageReader(self.port, self.preparation)

    @cached_property
    def sounds(self) -> "SoundReader":
        from .sound import SoundReader

        return SoundReader(self.port, self.preparation, self.backend)

    def read(self, source: Source, notes: list[str]) -> list[np.ndarray]:
        """The tensor for each invocation, from a file, a literal or an array."""
        if isinstance(source, str):
            source = _parse_strings(source) if self.port.dtype.hasobject else parse_literal(source)
        if isinstance(source, Path):
            return self.read_file(str(source), notes)
        return [self.from_array(np.asarray(source), notes)]

    def read_file(self, path: str, notes: list[str]) -> list[np.ndarray]:
        """The tensor for each invocation, from the kind of file that the name's ending says."""
        suffix = path[path.rfind(".") :].lower()
        if suffix == ".npy":
            return [self.from_array(read_npy(Path(path)), notes)]
        if self.port.dtype.hasobject:
            return [self._from_string(Path(path), suffix in TEXT_SUFFIXES, notes)]
        if suffix in SOUND_SUFFIXES:
            return self.sounds.read(Path(path), notes)
        if suffix in TEXT_SUFFIXES:
            return [self._from_text(Path(path), notes)]
        if suffix in BYTES_SUFFIXES:
            return [self._from_bytes(Path(path), notes)]
        from .pictures import open_picture

        picture = open_picture(path)  # first, so that a stray file is blamed and not the options
        return [self.images.from_picture(picture, notes)]

    def read_row(self, row: np.ndarray, notes: list[str]) -> list[np.ndarray]:
        """A data set's sample. Bytes shaped like a picture are its pixels, as they would be in a file."""
        if row.dtype == np.uint8 != self.port.dtype and row.ndim > 1 and self._takes_pixels:
            return [self.images.from_pixels(self.port.fit(row), notes)]
        return [self.from_array(row, notes)]

    @cached_property
    def _takes_pixels(self) -> bool:
        from .pictures import find_layout

        return self.port.is_real and find_layout(self.port.open_shape) is not None

    def from_array(self, array: np.ndarray, notes: list[str], may_be_codes: bool = True) -> np.ndarray:
        """An array as the tensor. With a pixel range among the options, integers are pixels of 0..255."""
        port, options = self.port, self.preparation
        fitted, is_whole = port.fit(array), array.dtype.kind in "iu"
        if options.scales_pixels:
            if array.dtype == np.uint8 or (is_whole and array.dtype != port.dtype and self._takes_pixels):
                return self.images.from_pixels(fitted, notes)
            notes.append("not scaled as pixels")
        if not may_be_codes and array.dtype == port.dtype and port.quantization:
            fitted = fitted.astype(float)
        is_codes = fitted.dtype == port.dtype or options.raw
        meaning = " taken as raw codes" if is_codes else " taken as real and quantized"
        notes.append(f"values shaped {list(fitted.shape)}{meaning if port.quantization else ''}")
        tensor = port.encode(fitted, notes, raw=options.raw)
        if is_whole and notes[-1].startswith("warning"):
            notes[-1] += " (codes need --raw, and pixels --range)"
        return tensor

    def _from_string(self, path: Path, is_text: bool, notes: list[str]) -> np.ndarray:
        notes.append(f"its {'text' if is_text else 'bytes'} as one string")
        data = read_text(path).rstrip("\r\n").encode() if is_text else path.read_bytes()
        return self.port.fit(np.array(data, object))

    def _from_text(self, path: Path, notes: list[str]) -> np.ndarray:
        grid = read_numbers(path, self.port.size, notes, self.port.dtype == bool)
        is_transposed = grid.shape[::-1] == tuple(size for size in self.port.shape if size != 1)
        if grid.size == self.port.size and not is_transposed and self.port.open_shape.count(-1) < 2:
            grid = grid.reshape(self.port.shape)  # text is often wrapped at a width that means nothing
        try:
            return self.from_array(grid, notes, may_be_codes=False)
        except ValueError as error:
            raise ValueError("; ".join([f"{path}: {error}", *notes])) from None

    def _from_bytes(self, path: Path, notes: list[str]) -> np.ndarray:
        port, size = self.port, path.stat().st_size
        count, spare = divmod(size, port.dtype.itemsize)
        if spare or (count != port.size and -1 not in port.open_shape):
            raise ValueError(
                f"{port} takes {port.size} values, not {size / port.dtype.itemsize:.12g}: "
                f"{path} has {size} bytes, and needs {port.size * port.dtype.itemsize}"
            )
        notes.append(f"its {size} bytes as they are")
        values = np.fromfile(path, port.dtype)
        return port.fit(values.view(np.uint8) != 0 if port.dtype == bool else values)


def _parse_strings(text: str) -> np.ndarray:
    try:
        return np.array(json.loads(text) if text.startswith(("[", '"')) else text, str)
    except (ValueError, RecursionError):
        raise ValueError(f"""'{text[:80]}' is not a list of strings such as ["a","b"]""") from None
