"""Outputs that score classes, and the names of those classes."""

from collections.abc import Sequence
from pathlib import Path

from ...backends import Shape
from ...schema import associated_files
from .arrays import decoding
from .ports import Port
from .text import parse_labels, read_text

Labels = str | Path | Sequence[str] | None  # a file, the names themselves, or None for the model's own


def holds_scores(port: Port, shape: Shape) -> bool:
    """Whether an output of this shape is one vector, of real values and not of indices."""
    is_real = port.is_real or port.dtype.name in ("int8", "uint8")
    return is_real and bool(shape) and shape[-1] > 0 and set(shape[:-1]) <= {1}


def read_labels(labels: Labels) -> list[str] | None:
    """The names that the user gave, if any."""
    if isinstance(labels, str | Path):
        with decoding(labels):
            return parse_labels(read_text(Path(labels)), str(labels))
    return None if labels is None else list(labels)


def labels_for(port: Port, count: int, given: list[str] | None, notes: list[str]) -> list[str] | None:
    """Names for `count` classes: those given, or else the model's. A list of another length never fits."""
    for names in (given, None if given is not None else _stored_labels(port, notes)):
        if names and len(names) == count + 1 and names[0].lower().strip("_") in ("background", "???"):
            notes.append(f"output '{port.name}' has no '{names[0]}' class, so that label is skipped")
            return names[1:]
        if names and len(names) == count:
            return names
    return None


def _stored_labels(port: Port, notes: list[str]) -> list[str] | None:
    try:
        files = associated_files(port.model)
        name = port.metadata.label_file or next((other for other in files if "label" in other.lower()), "")
        return parse_labels(files[name].decode(errors="replace"), name) if name in files else None
    except ValueError as error:
        notes.append(f"warning: no labels, as {error}")
        return None
