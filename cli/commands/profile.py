"""`minirt profile`."""

from collections import Counter
from pathlib import Path

import click

from ...analysis.data.preparation import Preparation
from ...analysis.profile import Profile, profile_model
from ...schema import plain, write_atomically
from .. import options
from ..files import OUTPUT_FILE
from ..printing import bar, note, print_json, print_table, progress, shorten

BAR_WIDTH = 16


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@click.option(
    "--runs",
    type=click.IntRange(1, 10**7),
    metavar="N",
    help="Runs to time. [default: half a second's worth]",
)
@click.option("--trace", type=OUTPUT_FILE, help="Write a JSON trace that ui.perfetto.dev opens.")
@options.input_options
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    runs: int | None,
    trace: Path | None,
    inputs: tuple[str, ...],
    preparation: Preparation,
    backend: str,
    threads: int,
    as_json: bool,
) -> None:
    """Show where a model's time goes on this computer.

    Operators that were fused share a row, and the rows add up to the whole model's median. "(Python)" marks
    those that native code leaves to NumPy. INPUTs are as for `minirt run`; without any,
    the model runs on random values.

    \b
      minirt profile model.tflite
      minirt profile model.tflite --threads 2 --trace trace.json
    """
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


def _show(result: Profile) -> None:
    unit, scale = ("ms", 1e3) if result.median_seconds >= 0.01 else ("us", 1e6)
    largest = max((row.share for row in result.rows), default=1)
    print_table(
        ["#", "operators", f">{unit}", ">GMAC/s", ">share", ""],
        [
            (
                shorten(
                    ",".join(f"{x.subgraph}:" * bool(x.subgraph) + str(x.index) for x in row.operators), 20
                ),
                shorten(row.name) + " (Python)" * row.in_python,
                f"{row.seconds * scale:,.2f}",
                f"{row.gmacs_per_second:.1f}" if row.gmacs_per_second else "",
                f"{row.share:.1%}",
                bar(row.share / largest, BAR_WIDTH),
            )
            for row in result.rows
        ],
    )
    click.echo()
    if free := Counter(place.name for place in result.free):
        click.echo(plain("No time of their own: " + ", ".join(f"{n} {name}" for name, n in free.items())))
    median, p99 = (
        f"{seconds * scale:,.2f} {unit}" for seconds in (result.median_seconds, result.p99_seconds)
    )
    click.secho(f"Median {median}, 99th percentile {p99}", bold=True, nl=False)
    click.echo(
        f" ({result.runs:,} runs, {result.backend}, {result.threads} thread{'s' * (result.threads > 1)})"
    )
