"""A run's result as JSON and as text."""

from collections.abc import Sequence

import click
import numpy as np

from ..analysis.readings.scene import Output
from ..analysis.run import RunResult
from ..schema import escape_controls
from .printing import bar, print_table

MOST_VALUES_SHOWN = 200


def result_record(result: RunResult) -> dict[str, object]:
    """The raw outputs, and each reading that applies."""
    readings = {name: getattr(result, name) for name in ("detections", "keypoints", "segments", "events")}
    outputs = [_output_record(each) for each in result.outputs]
    title = {"sample": result.title} if result.is_one_of_many else {}
    found = {name: reading for name, reading in readings.items() if reading is not None}
    return {**title, "outputs": outputs, **found}


def _output_record(output: Output) -> dict[str, object]:
    values, top = output.values, {} if output.top is None else {"top": output.top}
    return {"name": output.name, "dtype": _type(values), "shape": values.shape, "values": values, **top}


def show_result(result: RunResult, with_top: bool) -> None:
    """A table for each reading, or else the outputs themselves. One window's events are just its ranking."""
    if result.is_one_of_many:
        click.secho(escape_controls(result.title), underline=True)
    events = result.events if result.windows > 1 else None
    if result.detections is not None:
        rows = [(x.index, x.label or "", f"{x.score:.4f}", *map(round, x.box)) for x in result.detections]
        _table("detections", [">class", "label", ">score", ">left", ">top", ">right", ">bottom"], rows)
    if result.keypoints is not None:
        points = [
            (x.body, x.index, x.label or "", f"{x.score:.4f}", *map(round, x.point)) for x in result.keypoints
        ]
        _table("keypoints", [">body", ">point", "label", ">score", ">x", ">y"], points)
    if result.segments is not None:
        shares = [(x.index, x.label or "", f"{x.share:.1%}", bar(x.share)) for x in result.segments]
        _table("segments", [">class", "label", ">share", ""], shares)
    if events is not None and (timing := result.scene.sample.timing):
        unit, digits = ("s", 2) if timing.rate else ("row", 0)
        spans = [
            (f"{x.start:.{digits}f}", f"{x.end:.{digits}f}", x.index, x.label or "", f"{x.score:.4f}")
            for x in events
        ]
        _table("events", [f">start ({unit})", f">end ({unit})", ">class", "label", ">score"], spans)
    is_in_photo = any(x is not None for x in (result.detections, result.keypoints, result.segments))
    for output in result.outputs:
        is_covered = (is_in_photo and not output.top) or (events and output is result.event_output)
        if not is_covered or (with_top and output.top):
            _show_output(output, result.windows)


def _table(name: str, columns: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_table(columns, rows)
    else:
        click.echo(f"No {name} are above the threshold: see --threshold")


def _type(values: np.ndarray) -> str:
    return "string" if values.dtype.kind in "OS" else values.dtype.name


def _show_output(output: Output, windows: int) -> None:
    """Plain text, because a table library would take as long to import as a small model takes to run."""
    real, top = output.real, output.top or []
    heading = click.style(escape_controls(output.name) or "output", bold=True)
    remarks = "" if real.dtype == output.values.dtype else ", dequantized"
    click.echo(f"{heading}: {_type(output.values)} {list(real.shape)}{remarks}")
    are_shares = bool(top) and real.min() >= 0 and real.max() <= 1
    are_probabilities = are_shares and abs(real.sum(dtype=float) / windows - 1) < 0.1
    if not (are_probabilities or (top and top[0].label)):  # the ranking already shows such scores
        _show_values(real)
    if top:
        ranked = [best for best in top if best.score or not are_shares] or top  # zeros have no rank
        names = [f"{best.index:7}  {escape_controls(best.label or '')}".rstrip() for best in ranked]
        width = max(map(len, names))
        averaged = f"  (mean of {windows} windows)" if windows > 1 else ""
        click.echo(f"{'class':>7}".ljust(width) + f"{'score':>10}{averaged}")
        for name, best in zip(names, ranked, strict=True):
            click.echo(f"{name:{width}}{best.score:10.4f}  {bar(best.score) if are_shares else ''}".rstrip())


def _show_values(real: np.ndarray) -> None:
    if real.dtype.hasobject:
        real = np.char.decode(real.astype(bytes), errors="replace")
    is_tiny = real.dtype.kind == "f" and abs(real).max(initial=0) < 0.01
    edge = 3 if real.squeeze().ndim < 3 else 2
    with np.printoptions(4, MOST_VALUES_SHOWN, edge, 100, suppress=not is_tiny, floatmode="maxprec_equal"):
        click.echo(np.array2string(real, separator=", "))
    if real.size > MOST_VALUES_SHOWN and real.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            click.echo(f"min {real.min():.4g}, mean {real.mean(dtype=float):.4g}, max {real.max():.4g}")
