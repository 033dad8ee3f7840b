"""`minirt profile`."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ...analysis.data.ports import Shapes
from ...analysis.data.preparation import Preparation
from ...analysis.profile import Location, OperatorRow, Profile, profile_model
from ...schema import escape_controls, write_atomically
from .. import options
from ..files import OUTPUT_FILE
from ..printing import bar, note, operator_number, print_json, print_table, progress, shorten

if TYPE_CHECKING:
    from ...analysis.emulation import DeviceProfile

BAR_WIDTH = 16
HOST_OPTIONS = "runs", "trace", "backend", "threads"
TARGET_OPTIONS = "clock", "shapes", "no_fpu", "ram"
SLOWEST_CLOCK_HZ = 1000  # a bare 120 is surely meant as MHz


class Frequency(click.ParamType):  # type: ignore[type-arg]
    """A rate such as 120MHz, 1.2G or 64000000, in hertz."""

    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?(?:e\d)?) ?([kmg]?)(?:hz)?", value.strip().lower())
        hertz = float(match[1]) * 1000 ** " kmg".index(match[2] or " ") if match else 0
        if hertz < SLOWEST_CLOCK_HZ:
            self.fail(f"{value!r} is not a clock's rate such as 120MHz", param, ctx)
        return float(hertz)


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@click.option("--runs", type=click.IntRange(1, 10**7), metavar="N", help="Runs to time. [default: for 0.5 s]")
@click.option("--trace", type=OUTPUT_FILE, help="Write a JSON trace that ui.perfetto.dev opens.")
@click.option("--target", metavar="CORE", help="Emulate this core, as for `minirt compile`.")
@click.option("--clock", type=Frequency(), help="The core's clock, as in 120MHz, to show milliseconds.")
@options.shape_option
@options.fpu_option
@click.option("--ram", type=options.ByteCount(), help="Profile the code that `minirt compile --ram` writes.")
@options.input_options
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    runs: int | None,
    trace: Path | None,
    target: str | None,
    clock: float | None,
    shapes: Shapes,
    no_fpu: bool,
    ram: int | None,
    inputs: tuple[str, ...],
    preparation: Preparation,
    backend: str,
    threads: int,
    as_json: bool,
) -> None:
    """Show where a model's time goes, here or on a microcontroller.

    Operators that were fused share a row, and the rows add up to the whole model's median. "(Python)" marks
    those that native code leaves to NumPy. INPUTs are as for `minirt run`, and random if there are none.
    --target needs an emulator: pip install 'minirt[device]'.

    \b
      minirt profile model.tflite
      minirt profile model.tflite --threads 2 --trace trace.json
      minirt profile model.tflite --target cortex-m4 --clock 120MHz
    """
    if target is not None:
        _refuse(HOST_OPTIONS, "with --target")
        from ...analysis.emulation import profile_on_target

        estimate = profile_on_target(
            model_path, target, inputs, preparation,
            clock_hz=clock, shapes=shapes, fpu=not no_fpu, ram_bytes=ram,
        )  # fmt: skip
        note(*estimate.notes)
        if as_json:
            print_json(estimate, omit=["outputs"])
        else:
            _show_estimate(estimate)
        return
    _refuse(TARGET_OPTIONS, "without --target")
    with progress("Timing") as report:
        result = profile_model(
            model_path, inputs, preparation, runs=runs, backend=backend, threads=threads, progress=report
        )
    note(*result.notes)
    if trace:
        write_atomically(trace, result.trace().encode())
    if as_json:
        print_json(result)
    else:
        _show(result)


def _refuse(names: Iterable[str], when: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"{option.opts[0]} would have no effect {when}")


def _show(result: Profile) -> None:
    unit, scale = ("ms", 1e3) if result.median_seconds >= 0.01 else ("us", 1e6)
    largest = max((row.share for row in result.rows), default=1)
    print_table(
        ["#", "operators", f">{unit}", ">GMAC/s", ">share", ""],
        [
            (
                _positions(row),
                shorten(row.name) + (" (Python)" if row.in_python else ""),
                f"{row.seconds * scale:,.2f}",
                f"{row.gmacs_per_second:.1f}" if row.gmacs_per_second else "",
                f"{row.share:.1%}",
                bar(row.share / largest, BAR_WIDTH),
            )
            for row in result.rows
        ],
    )
    _show_free(result.free)
    median, p99 = (f"{x * scale:,.2f} {unit}" for x in (result.median_seconds, result.p99_seconds))
    click.secho(f"Median {median}, 99th percentile {p99}", bold=True, nl=False)
    threads = "1 thread" if result.threads == 1 else f"{result.threads} threads"
    click.echo(f" ({result.runs:,} runs, {result.backend}, {threads})")


def _show_estimate(result: "DeviceProfile") -> None:
    unit, largest = "cycles" if result.cycles else "instructions", max(row.share for row in result.rows)
    rows = []
    for row in result.rows:
        count, products = getattr(row, unit), row.multiply_accumulates
        rows.append(
            [
                _positions(row),
                shorten(row.name) or "(calls and loops)",
                f"{count:,}",
                *([] if row.seconds is None else [f"{1e3 * row.seconds:,.3f}"]),
                f"{count / products:.2f}" if products else "",
                f"{row.share:.1%}",
                bar(row.share / largest, BAR_WIDTH),
            ]
        )
    milliseconds = [">ms"] if result.clock_hz else []
    print_table(["#", "operators", f">{unit}", *milliseconds, ">per MAC", ">share", ""], rows)
    _show_free(result.free)
    if result.helpers:
        click.echo(f"Charged a typical cost for each call: {', '.join(result.helpers)}")
    whole = f"{getattr(result, unit):,} {unit} on {result.target}"
    if result.seconds and result.clock_hz:
        whole += f", {1e3 * result.seconds:,.3f} ms at {result.clock_hz / 1e6:g} MHz"
    click.secho(whole, bold=True, nl=False)
    caveat = "" if result.cycles else "; this core has no published timings"
    click.echo(f" (an estimate: emulated, with no wait states{caveat})")


def _positions(row: OperatorRow) -> str:
    return shorten(",".join(operator_number(x.subgraph, x.index) for x in row.operators), 20)


def _show_free(operators: Iterable[Location]) -> None:
    click.echo()
    if free := Counter(place.name for place in operators):
        click.echo(
            escape_controls("No time of their own: " + ", ".join(f"{n} {name}" for name, n in free.items()))
        )
