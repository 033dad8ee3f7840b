"""Tables of numbers in CSV, TSV or plain text. docs/commands/data.md states the rules."""

import csv
import re
from typing import NamedTuple

import numpy as np

from .preparation import Preparation
from .text import PLAIN_SIGNS

_PLAIN_NUMBER = r"(?:\d+(?:\.\d*|,\d+)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity"
_WITH_THOUSANDS = r"[1-9]\d{0,2}(?P<mark>[,. '])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+"  # 1,200.5
_NUMBER = re.compile(rf"[-+]?(?:{_PLAIN_NUMBER}|{_WITH_THOUSANDS})", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WHOLE = re.compile(r"[-+]?\d{1,18}")
_WORD = re.compile(r"[\W_]*[^\W\d_]")
_TIME = re.compile(r"\d+[-/:]\w|\d+\.\d+\.\d|\d+ [A-Za-z]{3,} \d")  # a date or a time of day
_MISSING = re.compile(r"#?N/?A|null|none|missing|#[A-Z/0]+[!?]", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^| )#(?!N/A|[A-Z/0]+[!?]).*")
_PLAIN_FORM = "save it with commas between cells, decimal points, and no marks between thousands"

MOST_TITLE_LINES = 100

Lines = dict[int, list[str]]  # by line number, without the empty cells at a line's end


class Table(NamedTuple):
    """Cells as text, and the names of their columns if the file has a header."""

    names: list[str]
    rows: Lines
    delimiter: str


class Columns(NamedTuple):
    """A table's numbers, with the names of their columns if it has a header."""

    values: np.ndarray
    names: list[str]
    labels: list[str]  # one for each row, if there is a label column


def parse_table(text: str, size: int, is_open: bool, preparation: Preparation, notes: list[str]) -> Columns:
    """The numbers in a table, for an input of `size` values, or of any multiple of that if it `is_open`."""
    lines = re.split(r"\r*\n|\r", text.translate(PLAIN_SIGNS).rstrip())
    columns, label = list(preparation.columns or ()), preparation.label_column
    wanted = columns if label is None else [*columns, label]
    table = _split_header(_without_comments(lines, wanted), size, wanted)
    empty = [line for line, cells in table.rows.items() if not cells and "#" not in lines[line - 1]]
    table = table._replace(rows={line: cells for line, cells in table.rows.items() if cells})
    if wanted:
        _align_with_header(table, lines)
    else:
        table = _unwrap(_split_numbered_header(table, size, is_open), size)
    first, last = min(table.rows), max(table.rows)
    if table.names:
        notes.append(f"the numbers start on line {first}")
    labels = [] if label is None else _remove_labels(table, label)
    kept = [_position(x, table.names) for x in columns] or _numeric_columns(table, size, is_open, notes)
    values = _numbers(table, kept, notes)
    width = len(table.rows[first])
    if values.size > size or (is_open and (values.size < size or len(values) == 1)):
        for line in empty:  # the input takes any number of rows, so a missing one would go unnoticed
            if (line > first and width == 1) or (line < last and lines[line - 1].strip()):
                raise ValueError(f"line {line} has only empty cells: fill it in, or delete it")
    return Columns(values, [table.names[at] for at in kept] if len(table.names) == width else [], labels)


def _without_comments(lines: list[str], wanted: list[str]) -> list[str]:
    """NumPy writes a header as a comment. It is kept if no other line has the `wanted` names."""
    kept = [_COMMENT.sub("", line) for line in lines]
    naming = [
        at for at, line in enumerate(lines[:MOST_TITLE_LINES]) if wanted and all(x in line for x in wanted)
    ]
    if naming and not any(kept[at] for at in naming):
        kept[naming[-1]] = lines[naming[-1]].lstrip("# ")
    return kept


def _read_rows(lines: list[str], delimiter: str) -> Lines:
    reader, rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), {}
    for record in reader:
        rows[reader.line_num] = cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
    return rows


def _find_delimiter(lines: list[str]) -> str:
    """The delimiter that gives the most numbers in the last lines, and then the fewest other cells."""
    sample = [line[:1000] for line in lines if line.strip(' \t,;"')][-20:]

    def merit(delimiter: str) -> tuple[int, int]:
        cells = [cell for row in _read_rows(sample, delimiter).values() for cell in row if cell]
        return sum(map(_is_number, cells)), -len(cells)

    return max((mark for mark in ";\t|, " if mark in "".join(sample)), key=merit, default=",")


def _split_header(lines: list[str], size: int, wanted: list[str]) -> Table:
    """The header is the last line of words above the first full row of numbers; above it are titles.

    If some names are `wanted`, it is the line that has them, and there may be a line of units below it.
    """
    rows = _read_rows(lines, delimiter := _find_delimiter(lines))
    widths = {line: len(cells) for line, cells in rows.items() if any(map(_is_number, cells))}
    if not widths:
        raise ValueError("there are no numbers in it")
    full_width = widths[max(widths)]
    first = next(line for line, width in widths.items() if width >= full_width)
    above = (line for line in rows if line < first and line not in widths)
    header = max((line for line in above if any(map(_is_word, rows[line]))), default=0)
    names = rows.get(header, [])
    if wanted:
        header = _line_naming(wanted, rows) or header
        names = rows.get(header, [])
        if header + 1 not in widths and any(map(_is_word, rows.get(header + 1, []))):
            header += 1
    rows = {line: cells for line, cells in rows.items() if line > header}
    # A spreadsheet saves a single column of decimal commas without quotes.
    if delimiter == "," and (len(names) == 1 or (not names and 1 in widths.values())):
        joined = {line: [",".join(cells)] for line, cells in rows.items() if cells}
        if (wanted or len(joined) == size) and all(_is_number(cell) for (cell,) in joined.values()):
            rows = joined
    return Table(names, rows, delimiter)


def _line_naming(wanted: list[str], rows: Lines) -> int | None:
    names = set(map(str.casefold, wanted))
    found = (line for line, cells in rows.items() if names <= set(map(str.casefold, cells)))
    return next((line for line in found if any(map(_is_word, rows[line]))), None)


def _align_with_header(table: Table, lines: list[str]) -> None:
    """Give each row a cell for each name. With any other count, a name might stand over the wrong column."""
    if not table.names or not table.rows:
        raise ValueError("columns are picked by name, so it needs a line of names above its numbers")
    for line, cells in table.rows.items():
        missing = len(table.names) - len(cells)
        has_empty_end = table.delimiter != " " and lines[line - 1].rstrip(' "').endswith(table.delimiter)
        is_last_line_of_tabs = table.delimiter == "\t" and line == len(lines)  # its end has been stripped
        if missing < 0 or (missing and not has_empty_end and not is_last_line_of_tabs):
            raise ValueError(f"line {line} has {len(cells)} cells, under {len(table.names)} names")
        cells += [""] * missing
    first, last = (table.rows[line][0] for line in (min(table.rows), max(table.rows)))
    if _is_word(last) and (_is_number(first) or _TIME.match(first)):
        raise ValueError(
            f"line {max(table.rows)} starts with '{last[:40]}': delete it if it sums up the rest"
        )


def _position(name: str, names: list[str]) -> int:
    """The column of this name. Case counts only where it tells two columns apart."""
    found = [at for at, other in enumerate(names) if other == name]
    found = found or [at for at, other in enumerate(names) if other.casefold() == name.casefold()]
    if len(found) != 1:
        raise ValueError(f"it has {len(found) or 'no'} columns named '{name}' among {names[:40]}")
    return found[0]


def _remove_labels(table: Table, name: str) -> list[str]:
    at = _position(name, table.names)
    del table.names[at]
    for line, cells in table.rows.items():
        if not cells[at]:
            raise ValueError(f"line {line} has no label under '{name}'")
    return [cells.pop(at) for cells in table.rows.values()]


def _split_numbered_header(table: Table, size: int, is_open: bool) -> Table:
    """pandas names columns 0, 1, 2 and so on. Such a line is a header if it cannot be a row of the input."""
    (line, first), *rest = table.rows.items()
    numbers = [cell for cell in first if _is_number(cell)]
    if table.names or not rest or not numbers or numbers != [str(at) for at in range(len(numbers))]:
        return table
    counts = (len(rest) * len(numbers), len(table.rows) * len(numbers))
    fits_without, fits_with = (count % max(size, 1) == 0 if is_open else count == size for count in counts)
    has_index = not first[0] and rest[0][1][0]
    if fits_with and fits_without and not has_index:
        raise ValueError(f"line {line} may be pandas' header: delete it, or write 0.0 if it is data")
    return Table(first, dict(rest), table.delimiter) if fits_without or has_index else table


def _unwrap(table: Table, size: int) -> Table:
    """A list that is wrapped into lines becomes one row. Any other rows must be of equal length."""
    names, rows, delimiter = table
    width = len(rows[min(rows)])
    if not (odd := next((line for line, cells in rows.items() if len(cells) != width), None)):
        return table
    if odd == max(rows) and max(len(rows[odd]), len(names)) < width:
        cells = [cell for row in rows.values() for cell in row]
        if len(cells) == size and all(map(_is_number, cells)):
            return Table([], {odd: cells}, delimiter)
    raise ValueError(f"lines {min(rows)} and {odd} are of unequal length: {width} and {len(rows[odd])} cells")


def _numeric_columns(table: Table, size: int, is_open: bool, notes: list[str]) -> list[int]:
    """All columns but the margin, an unnamed index, and those of text such as labels or dates."""
    names, rows, delimiter = table
    first = rows[min(rows)]
    width = len(first)
    if is_open and size > 1 and width == 1 < len(names) and delimiter != " ":  # it would be cut into rows
        raise ValueError(f"line {min(rows)} has an empty cell under '{names[1]}'")
    margin = min(next((at for at, cell in enumerate(cells) if cell), 0) for cells in rows.values())
    kept = []
    for at in range(margin, width):
        if at == margin and len(names) == width and names[at] in ("", "Unnamed: 0"):
            notes.append("the first column has no name, so it is skipped as an index")
        elif (names or len(rows) > 1) and _is_text_column([cells[at] for cells in rows.values()]):
            notes.append(f"the column of '{first[at]}' is skipped")
        else:
            kept.append(at)
    return kept


def _numbers(table: Table, columns: list[int], notes: list[str]) -> np.ndarray:
    """The cells as integers if all are whole, and otherwise as floats with one kind of decimal mark."""
    (_, rows, delimiter), texts = table, []
    marked: dict[str, list[tuple[int, str]]] = {}  # by decimal mark, the lines and cells that have it
    for line, cell in ((line, cells[at]) for line, cells in rows.items() for at in columns):
        if not (match := _NUMBER.fullmatch(cell)):
            raise ValueError(f"line {line} has {repr(cell[:40]) if cell else 'an empty cell'}, not a number")
        text = cell.replace(match["mark"], "") if match["mark"] else cell
        if "," in text or "." in text:
            marked.setdefault("," if "," in text else ".", []).append((line, cell))
        texts.append(text.replace(",", "."))
    doubtful = {",": "comma", ".": "point"} if delimiter == ";" else {",": "comma"}
    for mark, name in doubtful.items():
        if mark in marked and (len(marked) > 1 or all(_AMBIGUOUS.fullmatch(x) for _, x in marked[mark])):
            line, cell = marked[mark][0]
            raise ValueError(f"line {line} has '{cell}', whose {name} is ambiguous: {_PLAIN_FORM}")
    if "," in marked:
        notes.append("commas are read as decimal points")
    dtype = np.int64 if all(map(_WHOLE.fullmatch, texts)) else np.float64
    return np.array(texts, dtype).reshape(len(rows), -1)


def _is_text_column(cells: list[str]) -> bool:
    """Whether a column is all dates, or is labels. Dates above a "Total" are neither."""
    if any(map(_TIME.match, cells)):
        return all(map(_TIME.match, cells))
    return any(map(_is_word, cells)) and not any(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    """Whether a cell starts with a word, and so is no mistyped number or missing value."""
    return bool(_WORD.match(cell)) and not _is_number(cell) and not _MISSING.fullmatch(cell)
