"""Loading and saving models."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .errors import ModelError, escape_controls
from .indices import check_indices
from .reader import read_model
from .tables import Model

SCHEMA_VERSION = 3
Source = str | os.PathLike[str] | bytes | bytearray | memoryview

_HEAD_SIZE = 256
_HEX_DUMP = re.compile(rb"(?:0+:\s+)?(?:[0-9a-f]{2}\s*){16}|0{6,8}\s[0-9a-f ]{32}")  # from xxd, hexdump or od
_CONVERT = "convert it to .tflite first"
# Files that people mistake for a model, by their first bytes.
_LOOKALIKES = {
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    (b"<!doctype html", b"<html", b"<head", b"<?xml"): "an HTML or XML page; download the raw file instead",
    (b"\x89hdf",): f"a Keras (HDF5) file; {_CONVERT}",
    (b"pk\x03\x04",): f"a zip archive, such as a Keras or PyTorch file; unpack it, or {_CONVERT}",
    (b"\x1f\x8b",): "a gzip archive; unpack it first",
    (b"\x93numpy",): "a NumPy array",
    (b"{",): "JSON text",
    (b"\x08\x01\x12",): f"a TensorFlow SavedModel; {_CONVERT}",
    (b"\x08",): f"an ONNX model, by the look of it; {_CONVERT}",
}


def load(source: Source) -> Model:
    """Read a model from a path or from bytes, checking every offset and index."""
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source))
    try:
        with Path(source).open("rb") as file:
            _check_identifier(file.peek(_HEAD_SIZE))  # the wrong file may be huge
            size = os.fstat(file.fileno()).st_size  # knowing it saves a copy, but a pipe's is 0
            return _parse(file.read(size) + file.read())
    except OSError as error:
        raise ModelError(f"Could not open '{escape_controls(str(source))}': {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"{escape_controls(str(source))}: {error}") from None


def dump(model: Model) -> bytes:
    """A model's file, as bytes."""
    from .writer import write_model  # only writing needs the flatbuffers package

    check_indices(model)
    return write_model(model)


def save(model: Model, path: str | os.PathLike[str]) -> None:
    """Write a model's file."""
    write_atomically(path, dump(model))


def write_atomically(path: str | os.PathLike[str], data: bytes | Iterable[bytes | memoryview]) -> None:
    """Write a whole file or, if that fails, leave what was there."""
    target, pieces = Path(path), [data] if isinstance(data, bytes) else data
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        with target.open("wb") as file:
            file.writelines(pieces)
        return
    target = target.resolve()
    draft = target.with_name(f".minirt-{os.urandom(8).hex()}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(pieces)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def _parse(data: bytes) -> Model:
    _check_identifier(data[:_HEAD_SIZE])
    model = read_model(data)
    if model.version != SCHEMA_VERSION:
        raise ModelError(f"the model has schema version {model.version}, and minirt reads {SCHEMA_VERSION}")
    check_indices(model)
    return model


def describe_lookalike(head: bytes) -> str | None:
    """What a file that starts with these bytes is, if people often mistake such files for models."""
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if _HEX_DUMP.match(start):
        return "a hex dump; use the .tflite file itself, or make a C array of it with `xxd -i`"
    return next((text for prefixes, text in _LOOKALIKES.items() if start.startswith(prefixes)), None)


def _check_identifier(head: bytes) -> None:
    if head[4:8] == b"TFL3":
        return
    if not head:
        raise ModelError("the file is empty")
    if description := describe_lookalike(head):
        raise ModelError(f"this is not a TFLite model but {description}")
    raise ModelError("this is not a TFLite model: it lacks the identifier TFL3 at byte 4")
