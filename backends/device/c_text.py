"""Values and names as C source."""

import re

import numpy as np

from ..view import Array, DType

STAND_INS = {"bool": "uint8", "float16": "uint16", "complex64": "float32", "complex128": "float64"}


def check_identifier(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(
            f"'{name}' cannot start the name of a C array: use a letter, then letters, digits and _"
        )


def identifier_from(stem: str) -> str:
    """A file's name, made fit to start names in C."""
    return re.sub(r"^(?![A-Za-z])", "model_", re.sub(r"\W", "_", stem, flags=re.ASCII))


def check_includable(header_name: str) -> None:
    if not header_name.isprintable() or re.search(r'["\\]|\?\?', header_name):
        raise ValueError(f"C cannot #include a file named {header_name}")


def comment_text(text: str) -> str:
    """With nothing that could end a comment or a line."""
    return re.sub(r"[^\w:;.,/ ()\[\]'-]", "_", text[:200], flags=re.ASCII)


def string_literal(text: str) -> str:
    """All but the plainest characters are escaped, so it is inert even in a macro or a comment."""
    characters = (chr(byte) for byte in text.encode(errors="replace")[:500])
    inert = (c if re.fullmatch(r"[\w:;.,/ -]", c, re.ASCII) else f"\\{ord(c):03o}" for c in characters)
    return '"' + "".join(inert).replace("//", "/\\057") + '"'


def element_type(dtype: DType) -> str:
    """The C type that holds a tensor's bytes. A complex number takes two elements."""
    name = STAND_INS.get(dtype.name, dtype.name)
    return {"float32": "float", "float64": "double"}.get(name, f"{name}_t")


def c_literal(value: np.generic) -> str:
    """The shortest C constant with exactly this value. NAN and INFINITY need math.h."""
    text = str(value)
    special = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY", str(-(2**63)): "INT64_MIN"}
    return special.get(text, text + {"float32": "f", "uint32": "u", "uint64": "u"}.get(value.dtype.name, ""))


def initializer(values: Array) -> tuple[str, int]:
    """The inside of an array's initializer, eight to a line, and its length."""
    flat = values.ravel().view(STAND_INS.get(values.dtype.name, values.dtype))
    items = [f"{c_literal(value)}," for value in flat] or ["0"]
    return "\n  ".join(" ".join(items[start : start + 8]) for start in range(0, len(items), 8)), flat.size
