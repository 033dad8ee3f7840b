"""Outputs that score classes, and the names of those classes."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ...backends import Shape
from ...schema import associated_files
from ...schema.metadata import ultralytics_metadata
from .arrays import reading_file
from .ports import Port
from .text import json_labels, parse_labels, read_text

Labels = str | Path | Sequence[str] | None  # a file, the names themselves, or None for the model's own


def holds_scores(port: Port, shape: Shape) -> bool:
    """Whether an output of this shape is one vector, of real values and not of indices."""
    is_real = port.is_real or port.dtype.name in ("int8", "uint8")
    return is_real and bool(shape) and shape[-1] > 0 and set(shape[:-1]) <= {1}


def class_scores(outputs: Sequence[Port]) -> Port | None:
    """The output that scores the classes, if just one can. A lone value counts only if no vector does."""
    vectors = [port for port in outputs if holds_scores(port, port.shape)]
    vectors = [port for port in vectors if port.size > 1] or vectors
    return vectors[0] if len(vectors) == 1 else None


def read_labels(labels: Labels) -> list[str] | None:
    """The names that the user gave, if any."""
    if isinstance(labels, str | Path):
        with reading_file(labels):
            return parse_labels(read_text(Path(labels)), str(labels))
    return None if labels is None else list(labels)


def labels_for(port: Port, count: int, given: list[str] | None, notes: list[str]) -> list[str] | None:
    """Names for `count` classes: those given, or else the model's. A list of another length never fits."""
    names = stored_labels(port, notes) if given is None else given
    if names and len(names) == count + 1 and is_background(names[0]):
        notes.append(f"output '{port.name}' has no '{names[0]}' class, so that label is skipped")
        return names[1:]
    if names and len(names) > count + 1 and all(names[:count]) and not names[count]:
        notes.append(f"the labels end at the empty line {count + 1}")
        return names[:count]
    return names if names and len(names) == count else None


def label_key(name: str) -> str:
    """What two spellings of a name have in common, if they differ only in case, spacing or encoding."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def is_background(name: str) -> bool:
    return name.lower().strip("_") in ("background", "???")


def stored_labels(port: Port, notes: list[str]) -> list[str] | None:
    """The names inside the model, if any."""
    try:
        if isinstance(names := ultralytics_metadata(port.model).get("names"), dict | list):
            return json_labels(names)
        files = associated_files(port.model)
        name = port.metadata.label_file or next((other for other in files if "label" in other.lower()), "")
        return parse_labels(files[name].decode(errors="replace"), name) if name in files else None
    except ValueError as error:
        notes.append(f"warning: no labels, as {error}")
        return None
