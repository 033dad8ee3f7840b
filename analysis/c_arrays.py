"""Reading a model from any file, including the C array that firmware holds it in."""

import re
from pathlib import Path

from ..schema import Model, ModelError, load

ModelSource = Model | bytes | str | Path

_IDENTIFIER = b"TFL3"
_C_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".ino"}


def open_model(source: ModelSource) -> Model:
    """The model in a .tflite file of any name, in a C array, or in bytes."""
    if isinstance(source, Model):
        return source
    is_c = not isinstance(source, bytes) and Path(source).suffix.lower() in _C_SUFFIXES
    return load(model_bytes(source) if is_c and not isinstance(source, bytes) else source)


def model_bytes(path: str | Path) -> bytes:
    """The flatbuffer that a file holds, as it is or as a C array."""
    data = Path(path).read_bytes()
    if data[4:8] == _IDENTIFIER or Path(path).suffix.lower() not in _C_SUFFIXES:
        return data
    source = re.sub(r"//[^\n]*|/\*.*?(?:\*/|\Z)", " ", data.decode("latin-1"), flags=re.DOTALL)
    for body in re.findall(r"\{([^{}]*)\}", source):
        array = bytes(int(token, 0) & 0xFF for token in re.findall(r"-?\b(?:0[xX][0-9a-fA-F]+|\d+)", body))
        if array[4:8] == _IDENTIFIER:
            return array
    raise ModelError(f"{path} holds no array with a .tflite model in it")
