"""`minirt fix`."""

from pathlib import Path

import click

from ...analysis.data.ports import Shapes
from ...analysis.fix import IO_TYPES, Fixed, fix_model
from ...schema import escape_controls, write_atomically
from .. import CheckFailed
from ..files import MODEL_OUTPUT
from ..options import json_option, model_argument, shape_option
from ..printing import note, print_changes, print_json, print_resolver


@click.command()
@model_argument
@click.option("-o", "--output", type=MODEL_OUTPUT, required=True, help="The .tflite file to write.")
@shape_option
@click.option("--io", type=click.Choice(IO_TYPES), help="Make the inputs and outputs this type, not float.")
@json_option
def command(model_path: Path, output: Path, shapes: Shapes, io: str | None, as_json: bool) -> None:
    """Rewrite a model so that stock TFLite Micro gives its answers.

    It stores the true shapes, folds constants, and rewrites what the reference kernels or CMSIS-NN lack or
    get wrong. The file is written only if both models give the same answers. If something is left that it
    cannot mend, it says what to do and exits with 1.

    \b
      minirt fix model.tflite -o fixed.tflite
      minirt fix model.tflite -o fixed.tflite --shape 1x96x96x3 --io int8
    """
    fixed = fix_model(model_path, shapes or None, io)
    write_atomically(output, fixed.data)
    if as_json:
        print_json(fixed, omit=["data"])
    else:
        _print(fixed)
    note(*fixed.notes)
    if fixed.unmended:
        raise CheckFailed(f"{output} is written, but TFLite Micro may still refuse it or answer differently")


def _print(fixed: Fixed) -> None:
    if fixed.changes:
        print_changes(fixed.changes)
    else:
        click.echo("Nothing was changed: the model is written as it was.")
    if fixed.unmended:
        click.secho("\nNot mended:", bold=True)
        for each in fixed.unmended:
            click.echo(f"  {escape_controls(str(each.finding))}\n    {each.advice}")
        return
    confirmed = ", as the tflite-micro package confirmed" if fixed.ran_on_micro else ""
    click.secho(f"\nTFLite Micro will run this model with minirt's answers{confirmed}.", bold=True)
    print_resolver(fixed.resolver, fixed.new_operators)
