"""One file, literal or array as one input's tensors."""

import csv
import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .arrays import StoredArray, read_npy, reading_file
from .pixels import holds_pixels, input_layout
from .ports import Port, long_axes
from .preparation import OptionError, Preparation
from .sources import DataSource
from .tables import Columns, parse_table
from .text import is_json, parse_json_numbers, parse_literal, read_text
from .windows import Windows, WindowTiming, convert_each, cut_windows, rows_per_window

if TYPE_CHECKING:
    from .pictures import ImageReader
    from .sound import SoundReader

SOUND_SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aiff", ".aif"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json"}
BYTES_SUFFIXES = {".bin", ".raw"}
PIXEL_OPTIONS = {"pixel_range", "mean", "std", "raw"}
MOST_NAMES_SHOWN = 20
_CLOCK = re.compile(
    r"(?i)(?:.*[\W_])?(?:t|time|timestamp|millis|micros|seconds|sec|s|ms|us|index)(?:[\W_].*)?"
)


def is_picture_file(source: object) -> bool:
    """Whether a source is read as a picture, which is so for any file with an unknown suffix."""
    others = SOUND_SUFFIXES | TEXT_SUFFIXES | BYTES_SUFFIXES | {".npy"}
    return isinstance(source, Path) and source.suffix.lower() not in others


class InputReader:
    """Reads any number of sources for one input. `used` gathers the options that took effect.

    With `batches`, a table's rows make one batch if the input leaves its first axis open.
    """

    def __init__(self, port: Port, preparation: Preparation, backend: str, files: int, batches: bool) -> None:
        self.port, self.preparation, self.backend = port, preparation, backend
        self.files, self.batches = files, batches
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

    def read(self, source: DataSource | StoredArray, notes: list[str]) -> Windows:
        """The tensor for each invocation, from a file, a literal or an array."""
        if isinstance(source, str):
            array = _parse_strings(source) if self.port.dtype.hasobject else parse_literal(source)
            return Windows([self.from_array(array, notes)])
        if isinstance(source, Path):
            return self._read_file(source, notes)
        return self._read_array(source.read() if isinstance(source, StoredArray) else source, notes)

    def _read_file(self, path: Path, notes: list[str]) -> Windows:
        suffix = path.suffix.lower()
        if suffix == ".npy":
            return self._read_array(read_npy(path), notes)
        if self.port.dtype.hasobject:
            return Windows([self._from_string(path, suffix in TEXT_SUFFIXES, notes)])
        if suffix in SOUND_SUFFIXES:
            self.used |= self.sounds.options
            return self.sounds.read(path, notes)
        if suffix in TEXT_SUFFIXES:
            with naming_file_in_errors(path, notes):
                return self._read_table(self.parse_text(path, notes), notes)
        if suffix in BYTES_SUFFIXES:
            return Windows([self._from_bytes(path, notes)])
        from .pictures import open_picture

        picture = open_picture(path)  # first, so that the error names a stray file and not a missing option
        self.used |= PIXEL_OPTIONS
        return Windows([self.images.from_picture(picture, notes)])

    def _read_array(self, array: np.ndarray, notes: list[str]) -> Windows:
        """An array is a recording if its rows fit the input's last axes, and fill two windows or more."""
        hop = self.preparation.hop
        if array.ndim > (0 if hop else 1) and array.size > self.port.size:
            length = rows_per_window(self.port, array.shape[1:])
            is_long = len(array) >= 2 * length and not (self.batches and self.port.fits(array.shape))
            if length and (hop or (is_long and not self._holds_pixels(array))):
                return self._cut(array, length, False, notes)
        return Windows([self.from_array(array, notes)])

    def _read_table(self, table: Columns, notes: list[str]) -> Windows:
        values, hop = table.values, self.preparation.hop
        if values.ndim != 2:
            return self._read_array(values, notes)
        length, channels_first = self.window_layout(table)
        if 1 < len(table.names) <= MOST_NAMES_SHOWN:
            notes.append(f"columns {','.join(table.names)}")
        is_batch = length == 1 and self.batches and self.port.fits(values.shape)
        is_long = len(values) >= (length + 1 if table.names else 2 * length) and not is_batch
        if length and (is_long or (hop and len(values) > length)):
            return self._cut(values, length, channels_first, notes)
        return Windows([self.from_array(values.T if channels_first else values, notes)])

    def window_layout(self, table: Columns) -> tuple[int, bool]:
        """The rows of a table that fill the input, or 0, and whether the input has its channels first."""
        port, (values, names, _) = self.port, table
        length, axes, width = rows_per_window(port, values.shape[1:]), long_axes(port.shape), values.shape[1]
        if self.preparation.columns:  # they are channels, so they also fit an input of another layout
            if not length and port.size % width == 0 and (len(axes) == 1 or axes[:-1] == (width,)):
                return 0 if -1 in port.open_shape[1:] else port.size // width, len(axes) == 2
        elif names and len(values) > 1:
            clocks = [x for x, column in zip(names, values.T, strict=True) if _is_clock(x, column)]
            fits = length or port.fits(values.shape) or values.size == port.size
            if (clocks and length != 1) or not fits:
                shown = names[:MOST_NAMES_SHOWN]
                channels = ",".join(x for x in shown if x not in clocks)
                raise ValueError(
                    f"{port} takes {port.size} values, and these are {len(values)} rows of {shown}: pick the "
                    f"model's channels, as in --columns {shlex.quote(channels)}"
                )
        return length, False

    def _cut(self, rows: np.ndarray, length: int, channels_first: bool, notes: list[str]) -> Windows:
        self.used |= {"hop", "rate"}
        hop = self.preparation.hop or length
        steps, spare = divmod(len(rows) - length, hop)
        notes.append(f"{steps + 1} window{'s' * (steps > 0)} of {length} rows, hop {hop}")
        if spare:
            notes.append(f"the last {spare} left out")
        windows = (window.T if channels_first else window for window in cut_windows([rows], length, hop))
        timing = WindowTiming(length, hop, len(rows), self.preparation.rate)
        return Windows(convert_each(windows, self.from_array, notes), steps + 1, timing)

    def _holds_pixels(self, array: np.ndarray) -> bool:
        if self.layout and array.dtype == self.port.dtype == np.uint8 and not self.port.fits(array.shape):
            return True
        return bool(self.layout and holds_pixels(array, self.port, self.layout, self.preparation))

    def from_array(self, array: np.ndarray, notes: list[str]) -> np.ndarray:
        """An array of pixels, of real values or of codes as the tensor."""
        port, raw = self.port, self.preparation.raw
        if self._holds_pixels(array):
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
        if fitted.dtype.kind == "f" and (count := np.count_nonzero(np.isnan(fitted))):
            notes.append(f"warning: {count} of the {fitted.size} values for input '{port.name}' are NaN")
        return port.encode(fitted, notes, raw)

    def _from_string(self, path: Path, is_text: bool, notes: list[str]) -> np.ndarray:
        notes.append(f"its {'text' if is_text else 'bytes'} as one string")
        with reading_file(path):
            data = read_text(path).rstrip("\r\n").encode() if is_text else path.read_bytes()
        return self.port.fit(np.array(data, object))

    def parse_text(self, path: Path, notes: list[str]) -> Columns:
        """The numbers in a table or in JSON."""
        port, text = self.port, read_text(path)
        if is_json(text, path.name):
            table = Columns(parse_json_numbers(text, notes), [], [])
        else:
            if port.dtype == bool:
                text = re.sub(r"(?i)\b(?:(true)|false)\b", lambda word: "1" if word[1] else "0", text)
            self.used.add("columns")
            table = parse_table(text, port.size, -1 in port.open_shape, self.preparation, notes)
        is_own_type = table.values.dtype == port.dtype and port.quantization  # text cannot mark codes
        return table._replace(values=table.values.astype(float)) if is_own_type else table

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


@contextmanager
def naming_file_in_errors(path: Path, notes: list[str]) -> Iterator[None]:
    """Add to an error the table's name, and how it had been read so far."""
    try:
        yield
    except OptionError:
        raise
    except (ValueError, csv.Error) as error:
        raise ValueError("; ".join([f"{path}: {error}", *notes])) from None


def _is_clock(name: str, column: np.ndarray) -> bool:
    """Whether a column is named as a time, and only ever rises."""
    return bool(_CLOCK.fullmatch(name) and column[-1] > column[0] and (column[1:] >= column[:-1]).all())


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
