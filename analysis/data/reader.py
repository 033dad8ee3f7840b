"""One file, literal or array as one input's tensor."""

import csv
import json
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .arrays import read_npy
from .pixels import holds_pixels, input_layout
from .ports import Port
from .preparation import OptionError, Preparation
from .tables import parse_table
from .text import is_json, parse_json_numbers, parse_literal, read_text

if TYPE_CHECKING:
    from .pictures import ImageReader
    from .sound import SoundReader

Source = str | Path | np.ndarray  # a str is written as on the command line: [NAME=]FILE or [NAME=]LITERAL

SOUND_SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json"}
BYTES_SUFFIXES = {".bin", ".raw"}
PIXEL_OPTIONS = {"pixel_range", "mean", "std", "raw"}


class InputReader:
    """Reads any number of sources for one input. `used` gathers the options that took effect."""

    def __init__(self, port: Port, preparation: Preparation, backend: str, files: int = 1) -> None:
        self.port, self.preparation, self.backend, self.files = port, preparation, backend, files
        self.layout = input_layout(port)
        self.used: set[str] = set()

    @cached_property
    def images(self) -> "ImageReader":
        from .pictures import ImageReader

        return ImageReader(self.port, self.preparation)

    @cached_property
    def sounds(self) -> "SoundReader":
        from .sound import SoundReader

        return SoundReader(self.port, self.preparation, self.backend, self.files)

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
            self.used |= self.sounds.options
            return self.sounds.read(Path(path), notes)
        if suffix in TEXT_SUFFIXES:
            return [self._from_text(Path(path), notes)]
        if suffix in BYTES_SUFFIXES:
            return [self._from_bytes(Path(path), notes)]
        from .pictures import open_picture

        picture = open_picture(path)  # first, so that a stray file is blamed and not the options
        self.used |= PIXEL_OPTIONS
        return [self.images.from_picture(picture, notes)]

    def from_array(self, array: np.ndarray, notes: list[str]) -> np.ndarray:
        """An array of pixels, of real values or of codes as the tensor."""
        port, raw = self.port, self.preparation.raw
        is_pixels = self.layout and holds_pixels(array, port, self.layout, self.preparation)
        if is_pixels or (self.layout and array.dtype == port.dtype == np.uint8 and not port.fits(array)):
            self.used |= PIXEL_OPTIONS
            notes.append(f"pixels shaped {list(array.shape)}")
            return self.images.from_pixels(array, notes)
        if not port.dtype.hasobject:
            self.used.add("raw")
        fitted, is_codes = port.fit(array), raw or array.dtype == port.dtype
        if port.quantization and not is_codes and _resembles_codes(fitted, port):
            raise OptionError(
                "most of these whole numbers are outside {:.4g}..{:.4g}, ".format(*port.real_range)
                + f"the range of {port}: give --raw if they are codes, or else write them as floats"
            )
        meaning = " taken as raw codes" if is_codes else " taken as real and quantized"
        notes.append(f"values shaped {list(fitted.shape)}{meaning if port.quantization else ''}")
        return port.encode(fitted, notes, raw)

    def _from_string(self, path: Path, is_text: bool, notes: list[str]) -> np.ndarray:
        notes.append(f"its {'text' if is_text else 'bytes'} as one string")
        data = read_text(path).rstrip("\r\n").encode() if is_text else path.read_bytes()
        return self.port.fit(np.array(data, object))

    def _from_text(self, path: Path, notes: list[str]) -> np.ndarray:
        port, text = self.port, read_text(path)
        try:
            if is_json(text, path.name):
                values = parse_json_numbers(text, notes)
            else:
                if port.dtype == bool:
                    text = re.sub(r"(?i)\b(?:(true)|false)\b", lambda word: "1" if word[1] else "0", text)
                values = parse_table(text, port.size, -1 in port.open_shape, notes)
            is_own_type = values.dtype == port.dtype and port.quantization  # text has no type to mark codes
            return self.from_array(values.astype(float) if is_own_type else values, notes)
        except OptionError:
            raise
        except (ValueError, csv.Error) as error:
            raise ValueError("; ".join([f"{path}: {error}", *notes])) from None

    def _from_bytes(self, path: Path, notes: list[str]) -> np.ndarray:
        port, size = self.port, path.stat().st_size
        count, spare = divmod(size, port.dtype.itemsize)
        if spare or (count != port.size and -1 not in port.open_shape):
            raise ValueError(
                f"{port} takes {port.size} values, not {size / port.dtype.itemsize:.12g}: "
                f"{path} has {size} bytes, and needs {port.size * port.dtype.itemsize}"
            )
        self.used.add("raw")
        notes.append(f"its {size} bytes as they are")
        values = np.fromfile(path, port.dtype)
        return port.fit(values.view(np.uint8) != 0 if port.dtype == bool else values)


def _resembles_codes(array: np.ndarray, port: Port) -> bool:
    """Whether integers could all be codes, while most of them would be clipped as real values."""
    if array.dtype.kind not in "iu" or array.size < 2:
        return False
    (low, high), limits = port.real_range, np.iinfo(port.dtype)
    is_outside = (array < low - 0.5) | (array > high + 0.5)
    return bool(is_outside.mean() > 0.5 and limits.min <= array.min() and array.max() <= limits.max)


def _parse_strings(text: str) -> np.ndarray:
    try:
        return np.array(json.loads(text) if text.startswith(("[", '"')) else text, str)
    except (ValueError, RecursionError):
        raise ValueError(f"""'{text[:80]}' is not a list of strings such as ["a","b"]""") from None
