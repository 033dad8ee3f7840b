"""From what users have (files, literals, arrays or nothing at all) to a model's input tensors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...schema import Model, ModelError, validate
from ..files.arrays import read_npy, read_npz
from ..files.c_arrays import ModelSource, open_model
from ..files.numbers import read_numbers
from ..files.text import parse_literal
from ..graph.ports import MAX_INPUT_BYTES, Port, find_ports
from .preparation import Preparation, split_name

if TYPE_CHECKING:
    from .images import ImageReader
    from .sound import SoundReader

Source = str | Path | np.ndarray  # a str is written as on the command line: [NAME=]FILE or [NAME=]LITERAL
Sources = Sequence[Source] | Mapping[str, Source]

SOUND_SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".mp3", ".aiff", ".aif"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".json"}
BYTES_SUFFIXES = {".bin", ".raw"}


@dataclass(frozen=True)
class PreparedInputs:
    """Tensors that are ready to run, and how they were made."""

    runs: list[list[np.ndarray]]  # the inputs of each invocation: one, unless a sound has several windows
    notes: list[str]


def prepare_inputs(
    model: ModelSource, inputs: Sources = (), preparation: Preparation | None = None
) -> PreparedInputs:
    """Turn pictures, sound, numbers and arrays into a model's inputs, as `minirt run` does."""
    preparation = preparation or Preparation()
    ports = input_ports(open_model(model), preparation.signature)
    notes: list[str] = []
    sources = _assign(inputs, ports, notes)
    missing = [port for port in ports if port not in sources]
    if missing and sources and preparation.fill is None:
        raise ValueError(f"nothing was given for {', '.join(map(str, missing))}: give it, or --fill zeros")
    random = np.random.default_rng(preparation.seed) if missing else None
    columns = []
    for port in ports:
        steps: list[str] = []
        if port in sources:
            origin, source = sources[port]
            columns.append(InputReader(port, preparation).read(source, steps))
        else:
            origin, fill = "no input given", preparation.fill or "random"
            steps.append(f"filled with {fill}" + f" values (seed {preparation.seed})" * (fill == "random"))
            columns.append([_filled(port, fill, random, preparation.raw, steps)])
        warnings = [step for step in steps if step.startswith("warning")]
        notes += [f"{port}: {origin}, {', '.join(step for step in steps if step not in warnings)}", *warnings]
    counts = {len(column) for column in columns} - {1}
    if len(counts) > 1:
        raise ValueError(f"the sounds give different numbers of windows: {sorted(counts)}")
    runs = [[column[run % len(column)] for column in columns] for run in range(max(counts, default=1))]
    return PreparedInputs(runs, notes)


def input_ports(model: Model, signature: str | None) -> list[Port]:
    """A model's inputs, once it is known that data can be made for them."""
    validate(model)
    ports = find_ports(model, signature)[0]
    most = MAX_INPUT_BYTES // 8  # real values pass through float64
    if (count := sum(port.size for port in ports)) > most:
        raise ModelError(
            f"the model's inputs hold {count:,} values, over the limit of {most:,} for preparing them"
        )
    return ports


class InputReader:
    """Reads any number of sources for one input."""

    def __init__(self, port: Port, preparation: Preparation, backend: str = "numpy") -> None:
        self.port, self.preparation, self.backend = port, preparation, backend

    @cached_property
    def images(self) -> "ImageReader":
        from .images import ImageReader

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
        if suffix in SOUND_SUFFIXES:
            return self.sounds.read(Path(path), notes)
        if suffix == ".npy":
            return [self.from_array(read_npy(Path(path)), notes)]
        if suffix in TEXT_SUFFIXES:
            return [self._from_text(Path(path), notes)]
        if suffix in BYTES_SUFFIXES:
            return [self._from_bytes(Path(path), notes)]
        return [self.images.read(path, notes)]

    def from_array(self, array: np.ndarray, notes: list[str], may_be_codes: bool = True) -> np.ndarray:
        """An array as the tensor. With a pixel range among the options, it holds pixels of 0..255."""
        port, options = self.port, self.preparation
        fitted = port.fit(array)
        if array.dtype == np.uint8 and (options.pixel_range or options.mean or options.std):
            return self.images.from_pixels(fitted, notes)
        if not may_be_codes and array.dtype == port.dtype and port.quantization:
            fitted = fitted.astype(float)
        is_codes = fitted.dtype == port.dtype or options.raw
        meaning = " taken as raw codes" if is_codes else " taken as real and quantized"
        notes.append(f"values shaped {list(fitted.shape)}{meaning if port.quantization else ''}")
        return port.encode(fitted, notes, raw=options.raw)

    def _from_text(self, path: Path, notes: list[str]) -> np.ndarray:
        grid = read_numbers(path, self.port.size, notes)
        is_transposed = grid.shape[::-1] == tuple(size for size in self.port.shape if size != 1)
        if grid.size == self.port.size and not is_transposed and self.port.open_shape.count(-1) < 2:
            grid = grid.reshape(self.port.shape)  # text is often wrapped at a width that means nothing
        try:
            return self.from_array(grid, notes, may_be_codes=False)
        except ValueError as error:
            raise ValueError("; ".join([f"{path}: {error}", *notes])) from None

    def _from_bytes(self, path: Path, notes: list[str]) -> np.ndarray:
        port, size = self.port, path.stat().st_size
        if port.dtype.hasobject or size % port.dtype.itemsize:
            raise ValueError(f"{port} takes {port.size * port.dtype.itemsize} bytes, and {path} has {size}")
        notes.append(f"its {size} bytes as they are")
        values = np.fromfile(path, port.dtype)
        return port.fit(values.view(np.uint8) != 0 if port.dtype == bool else values)


def _parse_strings(text: str) -> np.ndarray:
    try:
        return np.array(json.loads(text) if text.startswith(("[", '"')) else text, str)
    except (ValueError, RecursionError):
        raise ValueError(f"""'{text[:80]}' is not a list of strings such as ["a","b"]""") from None


def _assign(inputs: Sources, ports: list[Port], notes: list[str]) -> dict[Port, tuple[str, Source]]:
    """Each input's source, and what to call it. Sources with no name take the free inputs in order."""
    by_name = {alias: port for port in reversed(ports) for alias in port.aliases}
    by_name |= {port.name: port for port in reversed(ports)}
    assigned: dict[Port, tuple[str, Source]] = {}
    unnamed = []
    for name, origin, source in _unpack(inputs, by_name, notes):
        if name is None:
            unnamed.append((origin, source))
        elif name not in by_name:
            raise ValueError(f"the model has no input '{name}'; it has {[port.name for port in ports]}")
        elif by_name[name] in assigned:
            raise ValueError(f"{by_name[name]} is given twice")
        else:
            assigned[by_name[name]] = origin, source
    free = [port for port in ports if port not in assigned]
    if len(unnamed) > len(free):
        given = [origin for origin, _ in [*assigned.values(), *unnamed]]
        raise ValueError(
            f"the model takes {[port.name for port in ports]}, but {len(given)} inputs came: {given}"
        )
    return assigned | dict(zip(free, unnamed, strict=False))


def _unpack(
    inputs: Sources, known: Mapping[str, Port], notes: list[str]
) -> list[tuple[str | None, str, Source]]:
    """The name, origin and source of all that was given, with each .npz opened into its arrays."""
    if isinstance(inputs, str | Path | np.ndarray):
        inputs = [inputs]
    found: list[tuple[str | None, str, Source]] = []
    for name, source in inputs.items() if isinstance(inputs, Mapping) else ((None, item) for item in inputs):
        if isinstance(source, str):
            prefix, source = split_name(source)
            name = prefix if name is None else name
        if not isinstance(source, Path):
            found.append((name, "a literal" if isinstance(source, str) else "an array", source))
        elif source.suffix.lower() != ".npz":
            found.append((name, str(source), source))
        else:
            arrays = read_npz(source)
            keys = [key for key in arrays if key in known and name in (None, key)] or list(arrays)
            if not keys:
                raise ValueError(f"{source} holds no arrays")
            if unused := [key for key in arrays if key not in keys]:
                notes.append(f"{source}: {unused} left unused")
            found += [
                (name or (key if key in known else None), f"{source}[{key}]", arrays[key]) for key in keys
            ]
    return found


def _filled(
    port: Port, fill: str, random: "np.random.Generator | None", raw: bool, notes: list[str]
) -> np.ndarray:
    if port.dtype.hasobject:
        return np.full(port.shape, b"", object)
    is_whole = port.dtype.kind in "biu" and (raw or not port.quantization)
    if fill == "random" and random:
        values = np.asarray(random.standard_normal(port.shape))
        if is_whole:  # small and never negative, since these are often indices or sizes
            return np.asarray(np.rint(abs(values)), port.dtype)
    elif fill == "iota":
        values = np.arange(port.size, dtype=float).reshape(port.shape)
        if is_whole:
            return values.astype(np.int64).astype(port.dtype)
    else:
        try:
            values = np.full(port.shape, 0.0 if fill == "zeros" else float(fill))
        except ValueError:
            raise ValueError(f"--fill takes random, zeros, iota or a number, not '{fill}'") from None
    return port.encode(values, notes, raw)
