"""What commands print: results on stdout, notes and progress on stderr. Model names stay plain text."""

import json
import math
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import click
import numpy as np

from ..schema import escape_controls


def note(*lines: str) -> None:
    """Tell the user something that is not the result."""
    for line in lines:
        click.echo(escape_controls(line), err=True)


def shorten(text: str, width: int = 60) -> str:
    """Cut a long name, such as a converter gives to a fused layer."""
    return text if len(text) <= width else text[: width - 3] + "..."


def operator_number(subgraph: int, position: int) -> str:
    """As in 5, or 2:5 for operator 5 of subgraph 2."""
    return f"{subgraph}:{position}" if subgraph else str(position)


def bar(share: float, width: int = 20) -> str:
    """A bar that is `width` long for a share of 1."""
    return ("\N{FULL BLOCK}" if "utf" in sys.stdout.encoding.lower() else "#") * round(width * share)


def print_changes(changes: Sequence[str]) -> None:
    """What a verified rewrite did to a model."""
    click.echo("The answers on test inputs are the same. Changes:")
    click.echo("\n".join(f"  {escape_controls(change)}" for change in changes))


def print_resolver(lines: Sequence[str], new_operators: Sequence[str]) -> None:
    """The C++ that registers a rewritten model's operators, and which of them the original did not use."""
    added = escape_controls(", ".join(new_operators))
    click.echo(
        f"\nThe firmware must now also register {added}:" if added else "\nNo new operators to register:"
    )
    click.echo("\n".join(f"  {line}" for line in lines))


def print_json(data: object, omit: Collection[str] = ()) -> None:
    """Print dataclasses, arrays and containers as strict JSON, in which NaN and infinity are strings.

    `omit` names the fields of a dataclass to leave out.
    """
    if omit:
        data = {name: value for name, value in vars(data).items() if name not in omit}
    click.echo(json.dumps(_jsonable(data), allow_nan=False, default=str))


def _jsonable(data: Any) -> Any:
    if isinstance(data, np.ndarray | np.generic):
        is_ready = data.dtype.kind in "biu" or (data.dtype.kind == "f" and np.isfinite(data).all())
        return data.tolist() if is_ready else _jsonable(data.tolist())
    if is_dataclass(data):
        return {field.name: _jsonable(getattr(data, field.name)) for field in fields(data)}
    if isinstance(data, Mapping):
        return {key: _jsonable(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_jsonable(item) for item in data]
    if isinstance(data, complex):
        return _jsonable([data.real, data.imag])
    if isinstance(data, bytes):
        return data.decode(errors="backslashreplace")
    if isinstance(data, float) and not math.isfinite(data):
        return json.dumps(data)  # "NaN", "Infinity" or "-Infinity", which float() reads back
    return data


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table. A column whose heading starts with ">" is aligned to the right and never wrapped."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        right = column.startswith(">")
        heading = Text(escape_controls(column.removeprefix(">")))
        table.add_column(heading, justify="right" if right else "left", no_wrap=right, overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_controls(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)  # a pipe gets one line a row
    with console.capture() as captured:
        console.print(table)
    if title:
        click.secho(escape_controls(title), bold=True)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Give a `report(done, total)` function, which draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(description, total=None)
        yield lambda done, total: display.update(task, completed=done, total=total)
