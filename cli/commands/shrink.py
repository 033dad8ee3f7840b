"""`minirt shrink`."""

import re
from dataclasses import astuple
from pathlib import Path

import click

from ...analysis.shrink import Shrunk, shrink_model
from ...schema import write_atomically
from .. import CheckFailed
from ..files import MODEL_OUTPUT
from ..options import ByteCount, json_option, model_argument
from ..printing import note, print_changes, print_json, print_resolver, print_table, progress
from .memory import require_micro

_ROWS = ["Head", "Tail (estimate)", "RAM in all", "Recommended arena", "Flash", "Multiply-accumulates"]


def _percentage(ctx: click.Context, param: click.Parameter, text: str) -> float:
    # A bare 0.25 or 25 could mean either a share or a percentage.
    if not re.fullmatch(r"\d{1,9}(\.\d+)?%|0", text):
        raise click.BadParameter(f"{text!r} is not a percentage such as 25%")
    return float(text.removesuffix("%")) / 100


@click.command()
@model_argument
@click.option("-o", "--output", type=MODEL_OUTPUT, required=True, help="The .tflite file to write.")
@click.option("--budget", type=ByteCount(), help="Add the least work that fits this arena, as in 256k.")
@click.option(
    "--max-extra-work",
    default="25%",
    show_default=True,
    callback=_percentage,
    metavar="PERCENT",
    help="The most multiply-accumulates that stripes may add.",
)
@json_option
def command(model_path: Path, output: Path, budget: int | None, max_extra_work: float, as_json: bool) -> None:
    """Rewrite a model to run in less RAM on stock TFLite Micro.

    It starts as `minirt fix` does. It then drops constant channels, reorders operators, computes the largest
    layers in stripes, and stores a memory plan. The file is written only if both models give the same
    answers. If nothing fits --budget, it writes the smallest model that it found and exits with 1. A model
    that TFLite Micro cannot run fits no budget.

    \b
      minirt shrink model.tflite -o small.tflite
      minirt shrink model.tflite -o small.tflite --budget 256k --max-extra-work 50%
    """
    with progress("Shrinking") as report:
        shrunk = shrink_model(model_path, budget, max_extra_work, report)
    write_atomically(output, shrunk.data)
    if as_json:
        print_json(shrunk, omit=["data"])
    else:
        _print(shrunk)
    note(*shrunk.notes)
    if budget is not None:
        require_micro(shrunk.data)
    if budget is not None and not shrunk.fits:
        needed = shrunk.after.micro_recommended_bytes
        raise CheckFailed(
            f"nothing fits {budget:,} bytes with up to {max_extra_work:.0%} more work; "
            f"the best found needs {needed:,}, and is written to {output}"
        )


def _print(shrunk: Shrunk) -> None:
    figures = zip(_ROWS, astuple(shrunk.before), astuple(shrunk.after), strict=True)
    rows = [
        (name, f"{old:,}", f"{new:,}", f"{new / old - 1:+.1%}" if new != old else "")
        for name, old, new in figures
    ]
    print_table(["", ">Before", ">After", ">Change"], rows)
    if not shrunk.changes:
        click.echo("\nNothing was saved: the model is written as it was.")
        return
    click.echo()
    print_changes(shrunk.changes)
    print_resolver(shrunk.resolver, shrunk.new_operators)
