"""Labelled samples, streamed in batches from a folder of class folders or from an .npz."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .arrays import StoredArray, decoding, open_npz

BATCH_SIZE = 500
BATCH_BYTES = 8 * 2**20

_HIDDEN = (".", "__MACOSX", "Thumbs.db", "desktop.ini")
_SAMPLE_KEYS = ("x_test", "test_x", "test_images", "x", "samples", "images", "inputs", "data", "features")
_LABEL_KEYS = ("y_test", "test_y", "test_labels", "y", "labels", "label", "targets", "target")


class Batch(NamedTuple):
    """Samples with their classes, as the data set names them."""

    samples: list[str] | np.ndarray  # paths, or rows of an array
    classes: Sequence[str | int]
    start: int  # the position of the first sample


class FolderSet:
    """A folder for each class, with its files at any depth. Hidden files do not count."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # workers may have another working folder
        self.classes = sorted(entry.name for entry in _entries(path) if entry.is_dir())
        loose = sum(not entry.is_dir() for entry in _entries(path))
        self.notes = [f"files in no class folder are left out: {loose}"] if loose else []
        if not self.classes:
            raise ValueError(f"{path} has no folders: put each class's files in a folder with its name")
        self.count = sum(1 for _ in self._files())

    def _files(self) -> Iterator[tuple[str, str]]:
        return ((file, name) for name in self.classes for file in _walk(self.path / name))

    def batches(self, size: int) -> Iterator[Batch]:
        files = self._files()
        for start in range(0, self.count, size):
            pairs = list(islice(files, size))
            yield Batch([file for file, _ in pairs], [name for _, name in pairs], start)


def _entries(folder: str | Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (entry for entry in entries if not entry.name.startswith(_HIDDEN))


def _walk(folder: str | Path) -> Iterator[str]:
    """Unlike os.walk, this never holds a whole folder's names."""
    for entry in _entries(folder):
        yield from _walk(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]


class ArraySet:
    """An .npz with an array of samples and one of labels: class numbers, names, or one-hot rows."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_npz(path) as arrays:
            self.keys = _choose_arrays(path, arrays)
            self.notes = ["the samples are '{}', and their labels '{}'".format(*self.keys)] * (
                len(arrays) > 2
            )
            samples, labels = (arrays[key] for key in self.keys)
            if not samples.shape or samples.shape[:1] != labels.shape[:1]:
                raise ValueError(
                    f"{path} has samples shaped {samples.shape}, but labels shaped {labels.shape}"
                )
            self.count = samples.shape[0]
            self.sample_bytes = int(np.prod(samples.shape[1:], dtype=float)) * samples.dtype.itemsize
            with decoding(path):
                found = {name for piece in labels.pieces(BATCH_SIZE) for name in _classes(piece)}
        self.classes = sorted(found)

    def batches(self, size: int) -> Iterator[Batch]:
        size = max(1, min(size, BATCH_BYTES // max(self.sample_bytes, 1)))
        with open_npz(self.path) as arrays, decoding(self.path):
            pieces = zip(*(arrays[key].pieces(size) for key in self.keys), strict=True)
            for number, (samples, labels) in enumerate(pieces):
                yield Batch(samples, _classes(labels), number * size)


def _choose_arrays(path: Path, arrays: dict[str, StoredArray]) -> tuple[str, str]:
    keys = {key.lower(): key for key in arrays}
    samples, labels = (
        next((keys[k] for k in known if k in keys), None) for known in (_SAMPLE_KEYS, _LABEL_KEYS)
    )
    if samples and labels:
        return samples, labels
    if len(arrays) != 2:
        raise ValueError(f"{path} has the arrays {list(arrays)}: name the samples x, and their labels y")
    first, second = sorted(arrays, key=lambda key: (key == labels, key != samples, -len(arrays[key].shape)))
    return first, second


def _classes(labels: np.ndarray) -> list[str] | list[int]:
    rows = labels.reshape(len(labels), -1)
    if rows.dtype.kind in "SU" and rows.shape[1] == 1:
        return list(map(str, np.char.decode(rows[:, 0]) if rows.dtype.kind == "S" else rows[:, 0]))
    if rows.shape[1] > 1 and np.allclose(rows.sum(axis=1), 1, atol=1e-3):
        return list(map(int, rows.argmax(axis=1)))
    if rows.shape[1] > 1 or (rows != np.floor(rows.astype(float))).any():
        raise ValueError("its labels are not class numbers, class names or one-hot rows")
    return list(map(int, rows[:, 0]))


def open_dataset(path: Path) -> FolderSet | ArraySet:
    """The data set at this path."""
    if path.is_file() and path.suffix.lower() != ".npz":
        raise ValueError(f"{path} is neither a folder of class folders nor an .npz")
    return FolderSet(path) if path.is_dir() else ArraySet(path)
