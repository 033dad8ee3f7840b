"""Tables of numbers in CSV, TSV or plain text. docs/run.md states the rules that this follows."""

import csv
import re
from typing import NamedTuple

import numpy as np

from .text import PLAIN_SIGNS

_PLAIN_NUMBER = r"(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity"
_WITH_THOUSANDS = r"[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+"  # 1,200.5
_NUMBER = re.compile(rf"[-+]?(?:{_PLAIN_NUMBER}|{_WITH_THOUSANDS})", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_MISSING = re.compile(r"\W*|#?N/?A|null|none|missing|#[A-Z/0]+[!?]", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^| )#(?!N/A|[A-Z/0]+[!?]).*")


class Row(NamedTuple):
    """A line's number and its cells, without the empty ones at its end."""

    line: int
    cells: list[str]


class Table(NamedTuple):
    """Rows of text, and the names of their columns if the file has a header."""

    names: list[str]
    rows: list[Row]
    delimiter: str


def parse_table(text: str, size: int, is_open: bool, notes: list[str]) -> np.ndarray:
    """The numbers in a table, for an input of `size` values, or of any multiple of that if it `is_open`."""
    lines = re.split(r"\r*\n|\r", text.translate(PLAIN_SIGNS).rstrip())
    table = _split_header([_COMMENT.sub("", line) for line in lines], size)
    blanks = [row.line for row in table.rows if not row.cells]
    table = table._replace(rows=[row for row in table.rows if row.cells])
    table = _split_numbered_header(table, size, is_open)
    if table.names:
        notes.append(f"the numbers start on line {table.rows[0].line}")
    values = _numbers(_numeric_columns(table, size, is_open, notes), table.delimiter, notes)
    if is_open and (values.size != size or len(values) == 1):  # no count would show that a row is missing
        for line in blanks:
            content = lines[line - 1].strip()
            is_empty_cell = not content and values.shape[1] == 1 and line > table.rows[0].line
            if is_empty_cell or (content and not content.startswith("#")):
                raise ValueError(f"line {line} has only empty cells: fill it in, or delete it")
    return values


def _read_rows(lines: list[str], delimiter: str) -> list[Row]:
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), []
    for record in reader:
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        rows.append(Row(reader.line_num, cells))
    return rows


def _find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives the most numbers in the last lines, and then the fewest other cells."""
    sample = [line[:1000] for line in lines if line.strip(' \t,;"')][-20:]

    def merit(delimiter: str) -> tuple[int, int]:
        cells = [cell for row in _read_rows(sample, delimiter) for cell in row.cells if cell]
        return sum(map(_is_number, cells)), -len(cells)

    return max((mark for mark in ";\t|, " if mark in "".join(sample)), key=merit, default=",")


def _split_header(lines: list[str], size: int) -> Table:
    """The header is the last line of words above the first full row of numbers; above it are titles."""
    delimiter = _find_delimiter(lines)
    rows = _read_rows(lines, delimiter)
    numeric = [at for at, row in enumerate(rows) if any(map(_is_number, row.cells))]
    if not numeric:
        raise ValueError("there are no numbers in it")
    first = next(at for at in numeric if len(rows[at].cells) >= len(rows[numeric[-1]].cells))
    headers = [at for at in range(first) if at not in numeric and any(map(_is_word, rows[at].cells))]
    names, rows = (rows[headers[-1]].cells, rows[headers[-1] + 1 :]) if headers else ([], rows)
    filled = [Row(row.line, [",".join(row.cells)]) for row in rows if row.cells]
    is_one_column = len(names) == 1 or (not names and any("," not in row.cells[0] for row in filled))
    if (
        delimiter == ","
        and is_one_column
        and len(filled) == size
        and all(_is_number(x) for _, (x,) in filled)
    ):
        rows = filled  # a spreadsheet saves one column of decimal commas without quotes
    return Table(names, rows, delimiter)


def _split_numbered_header(table: Table, size: int, is_open: bool) -> Table:
    """pandas names columns 0, 1, 2 and so on. Such a line is a header if it cannot be a row of the input."""
    first, *rest = table.rows
    numbers = [cell for cell in first.cells if _is_number(cell)]
    if table.names or not rest or not numbers or numbers != [str(at) for at in range(len(numbers))]:
        return table
    count = len(rest) * len(numbers)
    fits_without, fits_with = (
        total % max(size, 1) == 0 if is_open else total == size for total in (count, count + len(numbers))
    )
    has_index = not first.cells[0] and any(rest[0].cells[:1])
    if fits_with and fits_without and not has_index:
        raise ValueError(f"line {first.line} may be pandas' header: delete it, or write 0.0 if it is data")
    return Table(first.cells, rest, table.delimiter) if fits_without or has_index else table


def _numeric_columns(table: Table, size: int, is_open: bool, notes: list[str]) -> list[Row]:
    """The rows without their margin, an unnamed index, and columns of text such as labels or dates."""
    names, rows, _ = table
    width = len(rows[0].cells)
    if uneven := [row for row in rows if len(row.cells) != width]:
        is_wrapped = uneven == rows[-1:] and len(uneven[0].cells) < width and len(names) < width
        if is_wrapped and sum(len(row.cells) for row in rows) == size:
            return [Row(row.line, [cell]) for row in rows for cell in row.cells]
        line, cells = uneven[0]
        raise ValueError(
            f"the rows are of unequal length: line {rows[0].line} has {width} cells, "
            f"and line {line} has {len(cells)}"
        )
    if is_open and width == 1 < len(names) and size > 1:  # one column would be cut into rows
        raise ValueError(f"line {rows[0].line} has an empty cell under '{names[width]}'")
    margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in rows)
    kept = []
    for column in range(margin, width):
        if column == margin and len(names) == width and names[column] in ("", "Unnamed: 0"):
            notes.append("the first column has no name, so it is skipped as an index")
        elif (names or rows[1:]) and all(_is_text(row.cells[column]) for row in rows):
            notes.append(f"the column of '{rows[0].cells[column]}' is skipped")
        else:
            kept.append(column)
    return [Row(row.line, [row.cells[column] for column in kept]) for row in rows]


def _numbers(rows: list[Row], delimiter: str, notes: list[str]) -> np.ndarray:
    """The cells as integers if all are whole, and otherwise as floats with one kind of decimal mark."""
    texts, marked = [], dict[str, list[tuple[int, str]]]()
    for line, cells in rows:
        for cell in cells:
            if not (match := _NUMBER.fullmatch(cell)):
                raise ValueError(
                    f"line {line} has {repr(cell[:40]) if cell else 'an empty cell'}, not a number"
                )
            text = cell.replace(match["mark"], "") if match["mark"] else cell
            if "," in text or "." in text:
                marked.setdefault("," if "," in text else ".", []).append((line, cell))
            texts.append(text.replace(",", "."))
    for mark, name in [(",", "comma")] + [(".", "point")] * (delimiter == ";"):
        if mark in marked and (len(marked) > 1 or all(_AMBIGUOUS.fullmatch(x) for _, x in marked[mark])):
            line, cell = marked[mark][0]
            raise ValueError(
                f"line {line} has '{cell}', whose {name} is ambiguous: "
                "save it with commas between cells, decimal points, and no marks between thousands"
            )
    if "," in marked:
        notes.append("commas are read as decimal points")
    return np.array(texts, np.int64 if all(map(_WHOLE.fullmatch, texts)) else np.float64).reshape(
        len(rows), -1
    )


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_text(cell: str) -> bool:
    return not _is_number(cell) and not _MISSING.fullmatch(cell)


def _is_word(cell: str) -> bool:
    """Whether a cell is text that could not be a mistyped number or a date."""
    return _is_text(cell) and not re.match(r"[-+]?\.?\d", cell)
