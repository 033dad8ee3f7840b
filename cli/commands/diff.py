"""`minirt diff`."""

import math
import shutil
from pathlib import Path

import click
import numpy as np

from ...analysis.data.preparation import Preparation
from ...analysis.data.windows import is_warning
from ...analysis.diff import ModelDiff, RuntimeDiff, diff_models, diff_runtime
from ...analysis.diff.layers import Layer
from ...analysis.diff.runtimes import RUNTIMES
from ...schema import escape_controls
from .. import CheckFailed, options
from ..files import INPUT_FILE
from ..plots import BLUE, ORANGE, RED, figure
from ..printing import note, print_json, print_table, progress, shorten

MOST_LISTED, MOST_TICKS, TICK_WIDTH = 8, 70, 28
OTHER_COLUMNS_WIDTH = 65


@click.command(context_settings=options.NEGATIVE_INPUTS)
@click.argument("model_path", metavar="A [B]", type=INPUT_FILE)
@click.option("--against", type=click.Choice(list(RUNTIMES)), help="Compare with this runtime, not with B.")
@click.option("--min-snr", type=float, metavar="DB", help="Exit with 1 if an output of B is noisier.")
@options.plot_option
@options.input_options
@options.backend_option
@options.json_option
def command(
    model_path: Path,
    against: str | None,
    min_snr: float | None,
    plot: Path | None,
    inputs: tuple[str, ...],
    preparation: Preparation,
    backend: str,
    as_json: bool,
) -> None:
    """Compare two models, or two runtimes, layer by layer.

    B is a quantized version of A. Their layers are paired, both run on the same real inputs, and the layer
    that loses the most accuracy is named. INPUTs are as for `minirt run`, and may be many samples. With
    --against there is no B, and it exits with 1 if that runtime disagrees with minirt.

    \b
      minirt diff float.tflite int8.tflite photos/*.jpg --plot diff.png
      minirt diff int8.tflite photo.jpg --against micro
    """
    if against:
        if plot or min_snr is not None:
            raise click.UsageError("--plot and --min-snr are for two models, not for --against")
        with progress("Comparing") as report:
            agreement = diff_runtime(
                model_path, against, inputs, preparation, backend=backend, progress=report
            )
        _note_some(agreement.notes)
        (print_json if as_json else _show_runtimes)(agreement)
        if agreement.first:
            raise CheckFailed(f"{agreement.runtime} disagrees with minirt")
        _require_scores(agreement.unscored_outputs)
        return
    if not inputs:
        raise click.UsageError("give a second model, or --against litert or micro")
    with progress("Comparing") as report:
        result = diff_models(model_path, inputs[0], inputs[1:], preparation, backend=backend, progress=report)
    _note_some(result.notes)
    if plot:
        _draw(result, plot)
    (print_json if as_json else _show_models)(result)
    if min_snr is not None:
        _require_scores(result.unscored_outputs)
        if not (ratios := [layer.snr_db for layer in result.layers if layer.is_output]):
            raise CheckFailed("no output holds numbers, so there is no ratio to check")
        if not min(ratios) >= min_snr:
            raise CheckFailed(f"an output's signal-to-noise ratio is {min(ratios):.1f} dB, below {min_snr:g}")


def _require_scores(unscored_outputs: list[str]) -> None:
    if unscored_outputs:
        raise CheckFailed(f"the outputs {unscored_outputs} hold NaN or infinity, or have no partner")


def _note_some(notes: list[str]) -> None:
    """Print the first few notes and the first few warnings, since many samples give many similar ones."""
    rest = notes[MOST_LISTED:]
    warnings = [line for line in rest if is_warning(line)][:MOST_LISTED]
    note(*notes[:MOST_LISTED], *warnings)
    if len(rest) > len(warnings):
        note(f"and {len(rest) - len(warnings)} more notes, which --json lists")


def _naming(layer: Layer) -> tuple[object, ...]:
    room = max(shutil.get_terminal_size((100, 0)).columns - OTHER_COLUMNS_WIDTH, 12)
    return "" if layer.index is None else layer.index, layer.operator, shorten(layer.name, room)


def _described(layer: Layer) -> str:
    return escape_controls(f"{layer} '{shorten(layer.name)}'" if layer.name else str(layer))


def _show_models(result: ModelDiff) -> None:
    print_table(
        [">#", "operator", "tensor", ">SNR dB", ">own dB", ">max error", ">saturated", ""],
        [
            (
                *_naming(layer),
                *("exact" if x == math.inf else f"{x:.1f}" for x in (layer.snr_db, layer.own_snr_db)),
                f"{layer.max_error:.3g}",
                "" if layer.saturated is None else f"{layer.saturated:.1%}",
                "<" if layer is result.worst else "",
            )
            for layer in result.layers
        ],
    )
    click.echo()
    for side, layers in (("reference", result.unpaired_reference), ("twin", result.unpaired)):
        if layers:
            listed = ", ".join(f"{layer.index} {layer.operator}" for layer in layers[:MOST_LISTED])
            more = f" and {len(layers) - MOST_LISTED} more" if len(layers) > MOST_LISTED else ""
            click.echo(escape_controls(f"The {side}'s layers that have no partner: {listed}{more}"))
    if result.worst:
        click.secho(f"Most accuracy is lost at {_described(result.worst)}", bold=True, nl=False)
        click.echo(escape_controls(f": {result.reason}"))
    else:
        click.secho("The paired layers are identical", bold=True)


def _show_runtimes(result: RuntimeDiff) -> None:
    rows = []
    for x in result.layers:
        mark = "<" if x is result.first else ""
        rows.append((*_naming(x), f"{x.values:,}", f"{x.differing:,}", f"{x.max_error:.3g}", mark))
    print_table([">#", "operator", "tensor", ">values", ">differing", ">max error", ""], rows)
    verdict = "gives NaN where minirt does" if result.unscored_outputs else "agrees on every layer"
    if result.first:
        verdict = f"first disagrees at {_described(result.first)}"
    click.secho(f"\n{result.runtime} {verdict}", bold=True)


def _draw(result: ModelDiff, path: Path) -> None:
    """The ratios above, where an exact layer leaves a gap, and saturation below."""
    layers = result.layers
    places, ticks = range(len(layers)), range(0, len(layers), len(layers) // MOST_TICKS + 1)
    ratios = np.array([(layer.snr_db, layer.own_snr_db) for layer in layers]).reshape(-1, 2)
    with figure(path, width=min(max(7, len(layers) / 5), 16), height=5) as drawing:
        upper, lower = drawing.subplots(2, sharex=True, height_ratios=[3, 1])
        upper.plot(ratios[:, 0], "o-", color=BLUE, markersize=4, label="all the noise so far")
        upper.plot(ratios[:, 1], "D", color=ORANGE, markersize=4, label="the layer's own noise")
        if result.worst:
            at = layers.index(result.worst)
            upper.axvspan(at - 0.5, at + 0.5, color=RED, alpha=0.12, linewidth=0)
            upper.set_title(f"Most accuracy is lost at {escape_controls(str(result.worst))}", size=11)
        upper.set_ylabel("Signal to noise (dB)")
        upper.grid(axis="y", alpha=0.3)
        upper.set_ylim(bottom=min(upper.get_ylim()[0], 0))
        drawing.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
        shares = [100 * (layer.saturated or 0) for layer in layers]
        lower.bar(places, shares, color=RED)
        lower.set(ylabel="Saturated (%)", ylim=(0, 1.1 * max([1, *shares])))
        labels = [escape_controls(shorten("{} {}".format(*_naming(layers[at])), TICK_WIDTH)) for at in ticks]
        lower.set_xticks(ticks, labels, rotation=90, size=7)
