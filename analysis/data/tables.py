"""Numbers in CSV, TSV or plain text, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .text import PLAIN_SIGNS, read_text

_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_GROUPED_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}([,. '])\d{3}(\1\d{3})*(?!\1)[.,]\d+")  # 1,200.5 or 1.200,5
_MISSING = r"#?N/?A|null|none|#[A-Z/0]+[!?]"  # how spreadsheets mark a cell that has no value
_COMMENT = re.compile(rf"(?!{_MISSING})#.*")

Row = tuple[int, list[str]]  # a line's number and its cells


def read_numbers(path: Path, count: int, notes: list[str], has_bools: bool = False) -> np.ndarray:
    """The grid of numbers in a CSV, TSV or plain text file. `count` is how many are expected."""
    text = re.sub(r"[\[\]{}]", " ", read_text(path).translate(PLAIN_SIGNS))
    if has_bools:
        text = re.sub(r"(?i)\b(?:(true)|false)\b", lambda word: "1" if word[1] else "0", text)
    lines = [(number, _COMMENT.sub("", line)) for number, line in enumerate(text.splitlines(), 1)]
    try:
        delimiter, header, rows = _split([(number, line) for number, line in lines if line.strip(' \t,;"')])
        rows = _drop_text_columns(_drop_frame(header, rows, count, notes), notes)
        if delimiter == "," and len(rows) == count and all(map(_is_one_decimal, rows)):
            delimiter, rows = ";", [(number, [",".join(cells)]) for number, cells in rows]
        values = _convert(rows, delimiter, notes)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None
    if len({len(cells) for _, cells in rows}) == 1:
        return values.reshape(len(rows), -1)
    if values.size != count:
        raise ValueError(f"{path} has {values.size} values in rows of unequal length, and {count} are needed")
    return values


def _split(lines: list[tuple[int, str]]) -> tuple[str, list[Row], list[Row]]:
    """The delimiter, the lines above the numbers, and the rest."""
    numeric = [line for _, line in lines if not re.search(r"[^\W\d_eE]", line)] or [line for _, line in lines]
    unquoted = re.sub(r'"[^"]*"', "", "\n".join(line.strip() for line in numeric))
    delimiter = next((mark for mark in ";\t|" if mark in unquoted), ",")
    if re.search(r"\d,\d+ +[-+]?\d+,\d", unquoted) and delimiter == ",":
        delimiter = " "
    rows = [(number, _cells(line, delimiter)) for number, line in lines]
    start = next((at for at, (_, cells) in enumerate(rows) if not _is_heading(cells)), None)
    if start is None:
        raise ValueError("there are no numbers in it")
    return delimiter, rows[:start], rows[start:]


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line.rstrip()], delimiter=delimiter, skipinitialspace=True))
    if len(cells) == 1 and '"' not in line:
        return line.split()
    while cells and not cells[-1].strip():
        cells.pop()
    return [_ungrouped(cell.strip()) for cell in cells]


def _ungrouped(cell: str) -> str:
    """Drop the marks between thousands, where a decimal mark after them leaves no doubt."""
    return cell.replace(match[1], "") if (match := _GROUPED_DECIMAL.fullmatch(cell)) else cell


def _is_heading(cells: list[str]) -> bool:
    """Whether a line is mostly words. A line of numbers with a typo or a gap in it is not."""
    words = [_is_word(cell) for cell in cells if cell]
    return bool(words) and words[0] and 2 * sum(words) >= len(words)


def _is_word(cell: str) -> bool:
    return not re.fullmatch(rf"[-+]?[.,]?\d.*|{_NUMBER.pattern}|{_MISSING}", cell, re.IGNORECASE)


def _is_one_decimal(row: Row) -> bool:
    """Whether a line reads as one number with a decimal comma, as in a column that Excel saves in Europe."""
    return bool(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", ",".join(row[1])))


def _drop_frame(header: list[Row], rows: list[Row], count: int, notes: list[str]) -> list[Row]:
    """Leave out what spreadsheets and pandas put around numbers: margins, and numbered rows or columns."""
    names = [cell for cell in rows[0][1] if cell]
    if len(rows) > 1 and names == [str(column) for column in range(len(names))]:
        has_corner = not rows[0][1][0] and rows[1][1][0]
        if has_corner or (len(names) > 1 and sum(len(cells) for _, cells in rows[1:]) == count):
            header, rows = [*header, rows[0]], rows[1:]
    if header:
        notes.append(f"the numbers start on line {rows[0][0]}, below a header")
    margin = min(next((at for at, cell in enumerate(cells) if cell), 0) for _, cells in rows)
    heading = header[-1][1] if header else []
    if len(heading) == len(rows[0][1]) > margin + 1 and not heading[margin]:
        notes.append("the first column has no name, so it is skipped as an index")
        margin += 1
    return [(number, cells[margin:]) for number, cells in rows]


def _drop_text_columns(rows: list[Row], notes: list[str]) -> list[Row]:
    """Leave out columns with no number at all, such as labels or dates."""
    if len(rows) < 2 or len({len(cells) for _, cells in rows}) > 1:
        return rows
    columns = range(len(rows[0][1]))
    kept = [column for column in columns if any(_NUMBER.fullmatch(cells[column]) for _, cells in rows)]
    if len(kept) in (0, len(columns)):
        return rows
    notes += [f"the column of '{rows[0][1][column]}' is skipped" for column in columns if column not in kept]
    return [(number, [cells[column] for column in kept]) for number, cells in rows]


def _convert(rows: list[Row], delimiter: str, notes: list[str]) -> np.ndarray:
    def located() -> Iterator[tuple[int, str]]:
        return ((number, cell) for number, cells in rows for cell in cells)

    for number, cell in located():
        if not _NUMBER.fullmatch(cell):
            raise ValueError(
                f"line {number} has {repr(cell[:40]) if cell else 'an empty cell'}, not a number"
            )
    cells = [cell for _, cell in located()]
    if commas := [(number, cell) for number, cell in located() if "," in cell]:
        may_be_grouped = delimiter != ";" and all(_GROUPED.fullmatch(cell) for _, cell in commas)
        if may_be_grouped or any("." in cell for cell in cells):
            number, cell = commas[0]
            raise ValueError(f"line {number} has '{cell}', whose comma is ambiguous: write 1234 or 1.234")
        notes.append("commas are read as decimal points")
    dtype = np.int64 if all(map(_WHOLE.fullmatch, cells)) else np.float64
    return np.array([cell.replace(",", ".") for cell in cells], dtype)
