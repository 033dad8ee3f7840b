"""What people type or save as text: literals, JSON and labels."""

import ast
import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

_NUMBERED_LABEL = re.compile(r"(\d{1,5})[\s:,;]+(\S.*)")
_BRACKETED = re.compile(
    r"""\s*[\[{]\s*(?:[-+.\d"'\[\]{}]|(?:nan|inf|infinity|true|false|null)\b)""", re.IGNORECASE
)
PLAIN_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\ufeff": None})


def read_text(path: Path) -> str:
    """A text file, in any of the encodings that editors and spreadsheets save."""
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    # Windows-1252 fits almost any bytes, so it comes last.
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if best is None:
        raise ValueError("it is not text: save it as UTF-8")
    return str(best)


def is_json(text: str, file_name: str) -> bool:
    """Whether a file is named as JSON, or starts as JSON or a printed array does."""
    return file_name.lower().endswith(".json") or bool(_BRACKETED.match(text))


def parse_literal(text: str) -> np.ndarray:
    """An array written as JSON or Python writes it, or as NumPy prints it."""
    source = re.sub(r"(?<=[\w.\])])\s+(?=[-+\w.\[(])", ",", text.translate(PLAIN_SIGNS).strip())
    source = re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].title(), source)
    source = re.sub(r"(?i)[-+]?\b(nan|inf|infinity)\b", r"'\g<0>'", source)
    try:
        array = np.array(ast.literal_eval(source))
        return array.astype(str).astype(float) if array.dtype.kind in "UO" else array
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError):
        raise ValueError(f"'{text[:80]}' is neither a file nor an array such as [[1,2],[3,4]]") from None


def parse_json_numbers(text: str, notes: list[str]) -> np.ndarray:
    """A JSON array of numbers, alone or as an object's only array. One printed by NumPy or C is read too."""
    try:
        data = _parse_json(text)
    except ValueError as error:
        try:
            return parse_literal(text.replace("{", "[").replace("}", "]").rstrip("; \r\n"))
        except ValueError:
            raise error from None
    if isinstance(data, dict):
        keys = [key for key, value in data.items() if isinstance(value, list)]
        if len(keys) != 1:
            raise ValueError(f"its JSON object must hold one array, and has {keys or 'none'}")
        notes.append(f"its JSON array '{keys[0]}'")
        data = data[keys[0]]
    cells = np.array(data, object)
    for cell in cells.ravel():
        if not isinstance(cell, int | float):
            raise ValueError(
                f"its JSON must be numbers in rows of equal length, and has {json.dumps(cell)[:40]}"
            )
    return np.array(data)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def parse_labels(text: str, file_name: str) -> list[str]:
    """Class names as JSON, or in one row, or one a line. Lines may all start with their class's number."""
    text = text.lstrip("\ufeff")
    if is_json(text, file_name):
        return json_labels(_parse_json(text))
    lines = [line.strip() for line in text.rstrip().splitlines()]
    if len(lines) == 1:
        return [name.strip() for name in next(csv.reader(lines, skipinitialspace=True))]
    matches = [_NUMBERED_LABEL.fullmatch(line) for line in lines if line]
    numbered = {int(match[1]): match[2] for match in matches if match}
    if len(numbered) == len(matches) and 0 in numbered:
        lines = _in_order(numbered)
    return [next(csv.reader([line]))[0] if re.fullmatch(r'".*",?', line) else line for line in lines]


def json_labels(data: Any) -> list[str]:
    """Names from ["cat", "dog"], from {"0": "cat", "1": "dog"}, or from Keras's {"cat": 0, "dog": 1}."""
    values = list(data.values()) if isinstance(data, dict) else []
    if len(values) == 1 and isinstance(values[0], list | dict):  # as in {"names": [...]}
        data = values[0]
    pairs = list(data.items() if isinstance(data, dict) else enumerate(data))
    if isinstance(data, dict) and all(isinstance(value, int) for _, value in pairs):
        pairs = [(number, name) for name, number in pairs]
    numbered = {
        int(number): str(name)
        for number, name in pairs
        if re.fullmatch(r"\d{1,5}", str(number)) and isinstance(name, str | int)
    }
    if len(numbered) != len(pairs) or 0 not in numbered:
        raise ValueError(
            """JSON labels must be a list such as ["cat", "dog"], or numbered from 0 in an object"""
        )
    return _in_order(numbered)


def _in_order(numbered: dict[int, str]) -> list[str]:
    return [numbered.get(index, "") for index in range(max(numbered) + 1)]
