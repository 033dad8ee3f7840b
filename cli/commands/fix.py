"""`minirt fix`."""

from pathlib import Path

import click

from ...analysis.fix import IO_TYPES, Fixed, fix_model
from ...analysis.micro.repairs.resolution import Shapes
from ...schema import escape_controls, write_atomically
from .. import CheckFailed
from ..files import MODEL_OUTPUT
from ..options import ShapeType, json_option, model_argument
from ..printing import note, print_changes, print_json, print_resolver


def _shapes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Shapes | None:
    """A shape without a name is for the input at its own position."""
    shapes: dict[str | int, tuple[int, ...]] = {}
    for position, text in enumerate(texts):
        name, _, sizes = text.rpartition("=")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        shapes[name or position] = ShapeType().convert(sizes.lower(), param, ctx)
    return shapes or None


@click.command()
@model_argument
@click.option("-o", "--output", type=MODEL_OUTPUT, required=True, help="The .tflite file to write.")
@click.option(
    "--shape",
    multiple=True,
    callback=_shapes,
    metavar="[NAME=]SIZES",
    help="Set an input's size first, as in 1x96x96x3; by name, or once for each input in order.",
)
@click.option("--io", type=click.Choice(IO_TYPES), help="Make the inputs and outputs this type, not float.")
@json_option
def command(model_path: Path, output: Path, shape: Shapes | None, io: str | None, as_json: bool) -> None:
    """Rewrite a model so that stock TFLite Micro gives its answers.

    It stores the true shapes, folds constants, and rewrites what the reference kernels or CMSIS-NN lack or
    get wrong. The file is written only if both models give the same answers. If something is left that it
    cannot mend, it says what to do and exits with 1.

    \b
      minirt fix model.tflite -o fixed.tflite
      minirt fix model.tflite -o fixed.tflite --shape 1x96x96x3 --io int8
    """
    fixed = fix_model(model_path, shape, io)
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
