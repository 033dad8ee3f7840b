"""`minirt quantize`: from a float model to a full-integer one."""

from pathlib import Path

import click

from ...analysis.data.preparation import Preparation
from ...analysis.evaluate.classes import ORDERS
from ...analysis.quantize import Quantized, quantize_model
from ...analysis.quantize.pipeline import ACTIVATION_TYPES, IO_TYPES
from ...schema import escape_controls, write_atomically
from .. import CheckFailed, options
from ..files import MODEL_OUTPUT
from ..printing import note, print_json, print_table, progress, shorten


def _pairs(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if wrong := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"{wrong[0]!r} is not an input's name, then =, then an output's")
    return dict(text.split("=", 1) for text in texts)


@click.command()
@options.model_argument
@click.option("-o", "--output", type=MODEL_OUTPUT, required=True, help="The .tflite file to write.")
@click.option(
    "--activations",
    type=click.Choice(list(ACTIVATION_TYPES)),
    default="int8",
    show_default=True,
    help="The type of the activations. Weights are int8 with either.",
)
@click.option(
    "--io",
    type=click.Choice(list(IO_TYPES)),
    help="The type of the inputs and outputs. [default: as --activations]",
)
@click.option(
    "--min-snr",
    type=float,
    metavar="DB",
    help="Widen the worst layers to int16 until every output reaches this, or else exit with 1.",
)
@click.option("--allow-float", is_flag=True, help="Leave operators that have no int8 form in float32.")
@click.option(
    "--state",
    multiple=True,
    callback=_pairs,
    metavar="INPUT=OUTPUT",
    help="An input that is given this output of the invocation before. It needs no data.",
)
@options.data_options
@options.labels_option
@click.option("--order", type=click.Choice(ORDERS), help="How the model numbered the classes' names.")
@options.json_option
def command(
    model_path: Path,
    data: tuple[str, ...],
    output: Path,
    activations: str,
    io: str | None,
    min_snr: float | None,
    allow_float: bool,
    state: dict[str, str],
    preparation: Preparation,
    labels: Path | None,
    order: str | None,
    as_json: bool,
) -> None:
    """Quantize a float model to int8.

    DATA is a hundred or more typical inputs, as `minirt eval` takes them; labels are optional. A fifth of
    them are kept aside, to measure how close the result stays to the float model.

    \b
      minirt quantize float.tflite photos/ --range -1:1 -o int8.tflite
      minirt quantize float.tflite samples.npy -o mixed.tflite --min-snr 30
    """
    with progress("Quantizing") as report:
        result = quantize_model(
            model_path,
            data,
            preparation,
            activations=activations,
            io=io,
            min_snr=min_snr,
            allow_float=allow_float,
            state=state,
            labels=labels,
            order=order,
            progress=report,
        )
    write_atomically(output, result.data)
    note(*result.notes)
    if as_json:
        print_json(result, omit=["data"])
    else:
        _show(result, output)
    if not result.reaches_min_snr:
        advice = "; try --io int16" if (io or activations) in ("int8", "uint8") else ""
        raise CheckFailed(
            f"int16 is not enough for {min_snr:g} dB: the best found gives {result.snr_db:.1f} dB, "
            f"and is written to {output}{advice}"
        )


def _show(result: Quantized, output: Path) -> None:
    click.echo(
        f"Calibrated on {result.calibrated_on:,} inputs, and measured on {result.measured_on:,} others.\n"
    )
    if result.outputs:
        print_table(
            ["output", ">signal to noise"], [(shorten(x.name), f"{x.snr_db:.1f} dB") for x in result.outputs]
        )
        click.echo()
    if result.agreement is not None:
        click.echo(f"Same class as the float model: {result.agreement:.1%}")
    if result.accuracy is not None:
        click.echo(f"Accuracy: {result.accuracy:.1%}, and {result.float_accuracy:.1%} for the float model")
    if result.worst:
        click.echo(
            escape_controls(f"Worst layer: {result.worst} '{shorten(result.worst.name)}': {result.reason}")
        )
    if result.widened:
        click.echo(f"Widened to int16, the worst first ({len(result.widened)} tensors):")
        click.echo("\n".join(f"  {escape_controls(shorten(name))}" for name in result.widened))
    click.echo(escape_controls(f"Wrote {output} ({len(result.data):,} bytes)"))
