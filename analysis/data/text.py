"""What people type or save as text: literals and labels."""

import ast
import csv
import re
from pathlib import Path

import numpy as np

_NUMBERED_LABEL = re.compile(r"(\d{1,5})[\s:,]+(\S.*)")
PLAIN_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\ufeff": None})


def read_text(path: Path) -> str:
    """A text file, in any of the encodings that editors and spreadsheets save."""
    from charset_normalizer import from_bytes

    readings = from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1)
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # it fits any bytes
    if best is None:
        raise ValueError(f"{path} is not text: save it as UTF-8")
    return str(best)


def parse_literal(text: str) -> np.ndarray:
    """An array written as JSON or Python writes it, or as NumPy prints it."""
    source = re.sub(r"(?<=[\w.\])])\s+(?=[-+\w.\[(])", ",", text.translate(PLAIN_SIGNS).strip())
    source = re.sub(r"(?i)\b(true|false)\b", lambda word: word[0].title(), source)
    source = re.sub(r"(?i)[-+]?\b(nan|inf|infinity)\b", r"'\g<0>'", source)
    try:
        array = np.array(ast.literal_eval(source))
        return array.astype(float) if array.dtype.kind in "UO" else array
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError):
        raise ValueError(f"'{text[:80]}' is neither a file nor an array such as [[1,2],[3,4]]") from None


def parse_labels(text: str) -> list[str]:
    """Class names, one a line. Lines may all start with their class's number, counted from 0."""
    lines = [line.strip() for line in text.lstrip("\ufeff").rstrip().splitlines()]
    if len(lines) == 1:
        return [name.strip() for name in next(csv.reader(lines))]
    matches = [_NUMBERED_LABEL.fullmatch(line) for line in lines if line]
    numbered = {int(match[1]): match[2] for match in matches if match}
    if len(numbered) == len(matches) and 0 in numbered:
        return [numbered.get(index, "") for index in range(max(numbered) + 1)]
    return lines
