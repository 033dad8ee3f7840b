"""Finding the samples in what the user gave: in folders, along the first axis of arrays, and in tables."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...backends import Shape
from .arrays import StoredArray, open_npy, open_npz
from .labels import label_key
from .pixels import find_layout, input_layout
from .ports import Port
from .preparation import Preparation
from .reader import TEXT_SUFFIXES, InputReader, naming_file_in_errors
from .sources import Given, Sources, assign, parse_sources, unpack
from .windows import rows_per_window

_HIDDEN = (".", "__MACOSX", "Thumbs.db", "desktop.ini")

ClassLabel = str | int  # a class, as the data names it


class Entry(NamedTuple):
    """A sample that has not been read yet. It can be sent to another process."""

    title: str
    group: list[Given]
    label: ClassLabel | None = None
    options: tuple[str, ...] = ()  # the fields of `Preparation` that took effect in finding it


class Dataset(NamedTuple):
    """A set of samples, whose entries can be listed any number of times."""

    size: int
    classes: set[ClassLabel]  # empty if there are no labels
    entries: Callable[[], Iterable[Entry]]


def find_datasets(
    sources: Sources, ports: list[Port], preparation: Preparation, batches: bool, notes: list[str]
) -> list[Dataset]:
    """All that was given, as sets of samples. With `batches`, an array that fits an input is never split."""
    found = []
    for group in _split_groups(parse_sources(sources), len(ports)):
        if preparation.label_column is not None:
            found += [_labelled_table(path, ports, preparation, notes) for path in _tables(group, ports)]
        elif any(given.is_folder for given in group):
            found.append(_folder(group, notes))
        else:
            found.append(_arrays(group, ports, preparation, batches, notes))
    return found


def _split_groups(sources: list[Given], inputs: int) -> list[list[Given]]:
    """Sources come in groups of as many as the model takes, except that an .npz may hold them all."""
    are_whole = all(
        x.name is None and x.suffix == ".npz" and len(open_npz(Path(x.origin))) >= inputs for x in sources
    )
    size = 1 if are_whole else inputs
    if not sources or not size or len(sources) % size:
        return [sources]
    return [sources[start : start + size] for start in range(0, len(sources), size)]


def _folder(group: list[Given], notes: list[str]) -> Dataset:
    """A sample for each file. If the folder has folders, their names are the labels of the files in them."""
    folder, *others = (given for given in group if given.is_folder)
    if others:
        raise ValueError("only one input can be a folder: keep each sample's inputs together in an .npz")
    root = Path(folder.origin).absolute()  # workers may have another working folder
    classes = [entry.name for entry in _visible(root) if entry.is_dir()]
    if classes and (loose := len(_visible(root)) - len(classes)):
        notes.append(f"files in no class folder are left out: {loose}")
    places: dict[str | None, Path] = {name: root / name for name in classes} or {None: root}

    def entries() -> Iterator[Entry]:
        for label, place in places.items():
            for path in _walk(place):
                file = Given(folder.name, path, Path(path))
                yield Entry(path, [file if given is folder else given for given in group], label)

    return Dataset(sum(1 for place in places.values() for _ in _walk(place)), set(classes), entries)


def _visible(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((x for x in entries if not x.name.startswith(_HIDDEN)), key=lambda entry: entry.name)


def _walk(folder: str | Path) -> Iterator[str]:
    for entry in _visible(folder):
        yield from _walk(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]


def _arrays(
    group: list[Given], ports: list[Port], preparation: Preparation, batches: bool, notes: list[str]
) -> Dataset:
    """A sample for each row of the arrays that hold several. Any other source serves every sample."""
    title = ", ".join(given.origin for given in group)
    group, labels = unpack(group, ports, notes)
    group = [x._replace(source=open_npy(Path(x.origin))) if x.suffix == ".npy" else x for x in group]
    stacks = _find_stacks(group, labels, ports, preparation, batches)
    if len(lengths := {array.shape[0] for array in stacks.values()}) > 1:
        raise ValueError(f"{title}: the arrays hold different numbers of samples: {sorted(lengths)}")
    count = max(lengths, default=0)
    names = _read_labels(labels, count, notes) if labels else []
    if not stacks:
        return Dataset(1, set(), lambda: [Entry(title, group)])
    if count > 1 and not names:
        notes.append(f"{title}: {count} samples along the first axis")

    def entries() -> Iterator[Entry]:
        for number, rows in enumerate(zip(*stacks.values(), strict=True)):
            sources = list(group)
            for at, row in zip(stacks, rows, strict=True):
                sources[at] = Given(group[at].name, group[at].origin, np.asarray(row))
            yield Entry(f"{title} #{number}", sources, names[number] if names else None)

    return Dataset(count, set(names), entries)


def _find_stacks(
    group: list[Given], labels: StoredArray | None, ports: list[Port], preparation: Preparation, batches: bool
) -> dict[int, np.ndarray | StoredArray]:
    """The arrays whose first axis counts samples, by their position in the group."""
    try:
        owners = {id(given): port for port, given in assign(group, ports).items()}
    except ValueError:  # reading the sample will say why its sources do not match the inputs
        return {}
    stacks: dict[int, np.ndarray | StoredArray] = {}
    for at, given in enumerate(group):
        array, port = given.source, owners[id(given)]
        if not isinstance(array, np.ndarray | StoredArray) or not array.shape:
            continue
        if batches and port.fits(array.shape):
            continue
        if (labels and labels.shape[:1] == array.shape[:1]) or _holds_samples(array.shape, port, preparation):
            stacks[at] = array
    return stacks


def _holds_samples(shape: Shape, port: Port, preparation: Preparation) -> bool:
    """Whether an array's first axis counts samples: each an input, a picture or a recording."""
    row = shape[1:]
    if port.fits(shape):
        is_batch = port.open_shape[:1] == (-1,) and len(port.shape) > 1
        return is_batch and port.fits(row) and (len(shape) >= len(port.shape) or math.prod(row) == port.size)
    if preparation.hop and rows_per_window(port, row):
        return False  # the whole is a recording
    if (layout := input_layout(port)) and (layout.is_large or layout.channels == 3):
        if (whole := find_layout(shape)) and whole.axes != "HW":
            return math.prod(row) == port.size
        if (each := find_layout(row)) and each.is_large:
            return True
    length = rows_per_window(port, row[1:]) if len(row) > (0 if preparation.hop else 1) else 0
    return port.fits(row) or 0 < length <= row[0]


def _read_labels(stored: StoredArray, count: int, notes: list[str]) -> list[ClassLabel]:
    """A label for each sample, or none if the array holds something else, such as a regression's targets."""
    labels = [_as_label(row) for row in stored] if stored.shape[:1] == (count,) else [None]
    if None in labels:
        wanted = f"a class number, name or one-hot row for each of {count} samples"
        problem = f"is not {wanted}, so it " if count else ""
        notes.append(f"{stored.path}: {stored.member}, shaped {list(stored.shape)}, {problem}is left unused")
        return []
    return [label for label in labels if label is not None]


def _as_label(row: np.ndarray) -> ClassLabel | None:
    value = row.item() if row.size == 1 else None
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode()
    if isinstance(value, int | float):
        return int(value) if float(value).is_integer() else None
    is_one_hot = row.dtype.kind in "biuf" and row.shape[-1:] == (row.size,) and abs(row.sum() - 1) < 1e-3
    return int(row.argmax()) if is_one_hot else None


def _tables(group: list[Given], ports: list[Port]) -> list[Path]:
    if len(ports) != 1 or not group:
        raise ValueError("--label-column needs a table, and a model with one input")
    assign(group, ports)
    paths = [Path(path) for x in group for path in (_walk(x.origin) if x.is_folder else [x.origin])]
    if other := next((path for path in paths if path.suffix.lower() not in TEXT_SUFFIXES - {".json"}), None):
        raise ValueError(f"--label-column would have no effect on {other}: it applies only to tables")
    return paths


def _labelled_table(path: Path, ports: list[Port], preparation: Preparation, notes: list[str]) -> Dataset:
    """A sample for each window. Windows start afresh where the label changes, so none has two labels."""
    reader, steps = InputReader(ports[0], preparation, "numpy", 1, batches=False), list[str]()
    with naming_file_in_errors(path, steps):
        table = reader.parse_text(path, steps)
        length, channels_first = reader.window_layout(table)
        if not length or not table.labels:
            raise ValueError(
                f"{ports[0]} takes no whole number of rows shaped {list(table.values.shape[1:])}"
            )
    labels = _as_classes(table.labels)
    hop, starts, first = preparation.hop or length, list[int](), 0
    for _, run in groupby(labels):
        end = first + len(list(run))
        starts += range(first, end - length + 1, hop)
        first = end
    spare = len(table.labels) - len({row for start in starts for row in range(start, start + length)})
    steps.append(f"{len(starts)} windows of {length} rows that share a label, and {spare} rows left out")
    notes.append(f"{path}: {', '.join(steps)}")
    classes = {labels[start] for start in starts}
    if lost := sorted(map(str, set(labels) - classes)):
        notes.append(f"warning: {path}: the labels {lost[:10]} never last for {length} rows, so are left out")

    def entries() -> Iterator[Entry]:
        for start in starts:
            window, title = table.values[start : start + length], f"{path} row {start}"
            given = Given(None, title, window.T if channels_first else window)
            yield Entry(title, [given], labels[start], ("columns", "label_column", "hop"))

    return Dataset(len(starts), classes, entries)


def _as_classes(cells: list[str]) -> list[ClassLabel]:
    """A column of whole numbers holds class numbers. Any other holds names, each as it is first spelled."""
    numbers = {cell: re.fullmatch(r"(-?\d{1,9})(?:[.,]0*)?", cell) for cell in set(cells)}
    found = {cell: int(match[1]) for cell, match in numbers.items() if match}
    if len(found) == len(numbers):
        return [found[cell] for cell in cells]
    spellings: dict[str, str] = {}
    names = {cell: spellings.setdefault(label_key(cell), cell) for cell in dict.fromkeys(cells)}
    return [names[cell] for cell in cells]
