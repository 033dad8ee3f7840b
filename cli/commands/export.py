"""`minirt export`."""

from pathlib import Path

import click

from ...analysis.data.preparation import Preparation
from ...analysis.export import export_model
from ...backends.device.c_text import identifier_from
from ...schema import escape_controls, write_atomically
from .. import options
from ..files import OutputPath, will_write_beside
from ..printing import note, print_json


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@click.option(
    "-o",
    "--output",
    type=OutputPath(".cc", ".cpp", ".cxx", ".c"),
    required=True,
    help="A .cc, .cpp or .c file; its .h goes beside it.",
)
@click.option("--name", help="What the arrays' names start with. [default: the output's name]")
@click.option(
    "--invocations",
    type=click.IntRange(1, 100_000),
    help="How many test runs to write, repeating the inputs if need be. [default: those given, up to 16]",
)
@options.input_options
@options.backend_option
@options.json_option
def command(
    model_path: Path,
    output: Path,
    name: str | None,
    invocations: int | None,
    inputs: tuple[str, ...],
    preparation: Preparation,
    backend: str,
    as_json: bool,
) -> None:
    """Write a model as a C array, ready to run on TFLite Micro.

    The header has the arena's size, a function that fills the resolver, and each tensor's scale and zero
    point. With INPUTs (as for `minirt run`) or --fill, it adds those inputs, the outputs that they must give
    in a row, and a self-test. It warns if TFLite Micro will not run the model, or may answer differently.

    \b
      minirt export model.tflite -o model.cc
      minirt export model.tflite sample.png -o model.cc
    """
    will_write_beside(header := output.with_suffix(".h"))
    name = name or identifier_from(output.stem)
    exported = export_model(
        model_path, inputs, preparation,
        name=name, header_name=header.name, backend=backend, invocations=invocations,
    )  # fmt: skip
    note(*exported.notes)
    write_atomically(header, exported.header.encode())
    write_atomically(output, exported.source.encode())
    if as_json:
        print_json({"source": output, "header": header, "arrays": exported.arrays, "notes": exported.notes})
        return
    click.echo(escape_controls(f"Wrote {output} and {header}:"))
    for array, length in exported.arrays.items():
        click.echo(f"  {array}[{length}]")
