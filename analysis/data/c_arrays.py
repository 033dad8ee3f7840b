"""Reading a model from any file, including the C array that firmware holds it in."""

import re
from pathlib import Path

from ...schema import Model, ModelError, dump, load
from ...schema.files import describe_lookalike
from .arrays import reading_file
from .text import read_text

ModelSource = Model | bytes | str | Path

_IDENTIFIER = b"TFL3"
C_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino"}


def open_model(source: ModelSource) -> Model:
    """The model in a .tflite file of any name, in a C array, or in bytes."""
    if isinstance(source, Model):
        return source
    if isinstance(source, bytes) or Path(source).suffix.lower() not in C_SUFFIXES:
        return load(source)
    return load(model_bytes(source))


def model_bytes(source: ModelSource) -> bytes:
    """The model as it is stored in flash."""
    if isinstance(source, Model | bytes):
        return source if isinstance(source, bytes) else dump(source)
    path = Path(source)
    data = path.read_bytes()
    return data if data[4:8] == _IDENTIFIER or path.suffix.lower() not in C_SUFFIXES else _c_array(path)


def is_model_file(path: Path) -> bool:
    """Whether a file is named as a model, or starts as one."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return path.suffix.lower() in (".tflite", *C_SUFFIXES) or file.read(8)[4:] == _IDENTIFIER


def _c_array(path: Path) -> bytes:
    with reading_file(path):
        text = read_text(path)
    source = re.sub(r"//[^\n]*|/\*.*?(?:\*/|\Z)", " ", text, flags=re.DOTALL)
    # An .inc file, as `xxd -i < model.tflite` writes it, has the bytes without braces.
    models = [body for body in re.findall(r"\{([^{}]*)\}", source) or [source] if _is_model(body)]
    if not models and (lookalike := describe_lookalike(text[:256].encode())):
        raise ModelError(f"{path} is not a C array but {lookalike}")
    if len(models) != 1:
        raise ModelError(
            f"{path} must hold one whole C array with a .tflite model in it, and has {len(models)}"
        )
    try:
        return _bytes(models[0].rstrip().removesuffix(",").split(","))
    except ValueError as error:
        raise ModelError(f"{path}: the model's array holds something that is not a byte ({error})") from None


def _is_model(body: str) -> bool:
    try:
        return _bytes(body.split(",", 8)[4:8]) == _IDENTIFIER
    except ValueError:
        return False


def _bytes(items: list[str]) -> bytes:
    known = {item: _byte(item.strip()) for item in set(items)}
    return bytes(map(known.__getitem__, items))


def _byte(item: str) -> int:
    value = int(item.rstrip("uU"), 8 if re.fullmatch(r"-?0\d+", item) else 0)
    return value + 256 if -128 <= value < 0 else value
