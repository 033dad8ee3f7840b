"""What the user gave, and which of a model's inputs each part of it is for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .arrays import StoredArray, open_npz
from .ports import Port, port_named

DataSource = str | Path | np.ndarray  # a str is written as on the command line: [NAME=]FILE or [NAME=]LITERAL
Sources = DataSource | Sequence[DataSource] | Mapping[str, DataSource]

_SAMPLE_KEYS = ("x_test", "test_x", "test_images", "x", "samples", "images", "inputs", "data", "features")
_LABEL_KEYS = ("y_test", "test_y", "test_labels", "y", "labels", "label", "targets", "target")


class Given(NamedTuple):
    """One source, with the input's name if the user gave one. Here a str is always a literal."""

    name: str | None
    origin: str  # what to call it in messages
    source: DataSource | StoredArray

    @property
    def suffix(self) -> str:
        return self.source.suffix.lower() if isinstance(self.source, Path) else ""

    @property
    def is_folder(self) -> bool:
        return isinstance(self.source, Path) and self.source.is_dir()


def split_name(text: str) -> tuple[str | None, Path | str]:
    """Split `[NAME=]SOURCE`. The source comes back as a Path if such a file exists."""
    splits = [(text[:at], text[at + 1 :]) for at, character in enumerate(text) if character == "="]
    for name, source in [(None, text), *splits]:
        if os.path.exists(source):  # noqa: PTH110 (Path.exists raises on a literal too long to be a name)
            return name, Path(source)
    return splits[0] if splits and not text.startswith(("[", '"', "'")) else (None, text)


def parse_sources(sources: Sources) -> list[Given]:
    """Tell files from literals, and split off the names."""
    if isinstance(sources, str | Path | np.ndarray):
        sources = [sources]
    found = []
    for name, source in sources.items() if isinstance(sources, Mapping) else ((None, x) for x in sources):
        if isinstance(source, str):
            prefix, source = split_name(source)
            name = prefix if name is None else name
        if isinstance(source, Path):
            found.append(Given(name, str(source), source))
        elif isinstance(source, str):
            found.append(Given(name, "a literal", source))
        else:
            found.append(Given(name, "an array", np.asarray(source)))
    return found


def assign(group: list[Given], ports: list[Port]) -> dict[Port, Given]:
    """Each input's source. Sources with no name take the free inputs in order."""
    assigned: dict[Port, Given] = {}
    for given in group:
        if given.name is not None:
            if not (port := port_named(given.name, ports)):
                raise ValueError(f"the model has no input '{given.name}'; it has {[x.name for x in ports]}")
            if port in assigned:
                raise ValueError(f"{port} is given twice")
            assigned[port] = given
    if len(group) > len(ports):
        origins = [given.origin for given in group]
        raise ValueError(
            f"the model takes {[x.name for x in ports]}, but {len(group)} inputs came: {origins}"
        )
    free = [port for port in ports if port not in assigned]
    return assigned | dict(zip(free, (given for given in group if given.name is None), strict=False))


def unpack(group: list[Given], ports: list[Port], notes: list[str]) -> tuple[list[Given], StoredArray | None]:
    """The sources with each .npz opened into its arrays, and the array that may hold labels."""
    unpacked, labels = [], None
    for given in group:
        if given.suffix != ".npz":
            unpacked.append(given)
            continue
        if not (arrays := open_npz(Path(given.origin))):
            raise ValueError(f"{given.origin} holds no arrays")
        named = [key for key in arrays if port_named(key, ports) and given.name in (None, key)]
        keys = named or (_find_samples(arrays, given.origin) if len(ports) == 1 else list(arrays))
        for key in keys:
            unpacked.append(Given(key if named else given.name, f"{given.origin}[{key}]", arrays.pop(key)))
        label_key = _find_key(arrays, _LABEL_KEYS) or (next(iter(arrays)) if len(arrays) == 1 else None)
        if label_key and labels is None:
            labels = arrays.pop(label_key)
        if arrays:
            notes.append(f"{given.origin}: {keys} read, and {list(arrays)} left unused")
    return unpacked, labels


def _find_key(arrays: dict[str, StoredArray], usual: tuple[str, ...]) -> str | None:
    keys = {key.lower(): key for key in arrays}
    return next((keys[key] for key in usual if key in keys), None)


def _find_samples(arrays: dict[str, StoredArray], origin: str) -> list[str]:
    """The key of a lone input's data: a usual name, or else the array that is not the other's labels."""
    if key := _find_key(arrays, _SAMPLE_KEYS):
        return [key]
    if len(arrays) > 2 or len({array.shape[:1] for array in arrays.values()}) > 1:
        raise ValueError(f"{origin} has the arrays {list(arrays)}: name the samples x, and any labels y")
    return [max(arrays, key=lambda key: (key.lower() not in _LABEL_KEYS, len(arrays[key].shape)))]
