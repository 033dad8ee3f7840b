"""`minirt eval`."""

from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import numpy as np

from ...analysis.data.c_arrays import is_model_file
from ...analysis.data.preparation import Preparation
from ...analysis.evaluate import Evaluation, Evaluations, evaluate_model, evaluate_models
from ...analysis.evaluate.classes import ORDERS
from ...schema import escape_controls
from .. import CheckFailed, options
from ..files import INPUT_FILE
from ..plots import figure
from ..printing import note, print_json, print_table, progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CLASSES_SHOWN = 20
MOST_SAMPLES_SHOWN = 20


@click.command(context_settings=options.NEGATIVE_INPUTS)
@click.argument("model_path", metavar="MODEL...", type=INPUT_FILE)
@options.data_options
@options.labels_option
@click.option("--order", type=click.Choice(ORDERS), help="How the model numbered the classes' names.")
@click.option(
    "--top", type=click.IntRange(min=1), default=5, metavar="K", help="Top-K accuracy. [default: 5]"
)
@click.option(
    "--min-accuracy",
    type=options.Share(),
    help="Exit with 1 below this (0.9 or 90%), or if a sample has no score.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(min=1),
    metavar="N",
    help="Processes to use. [default: the cores, for a large set]",
)
@options.plot_option
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    data: tuple[str, ...],
    preparation: Preparation,
    min_accuracy: float | None,
    jobs: int | None,
    plot: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure classifiers' accuracy.

    DATA is a folder with a folder of files for each class, an .npz of samples (x) and labels (y), or a table
    with --label-column. Class names are matched by label, else by number, else in alphabetical order. Samples
    are prepared as by `minirt run`, and the model's state is reset for each. Several models are set side by
    side, with the samples on which they disagree.

    \b
      minirt eval model.tflite photos/ --range 0:1 --plot confusion.png
      minirt eval model.tflite log.csv --columns accX,accY,accZ --label-column gesture
      minirt eval float.tflite int8.tflite test.npz --min-accuracy 95%
    """
    models = [model_path, *takewhile(is_model_file, map(Path, data))]
    if not (data := data[len(models) - 1 :]):
        raise click.UsageError("give DATA after the models")
    names, is_one = list(map(str, models)), len(models) == 1
    with progress("Evaluating") as report:
        settings |= {"jobs": jobs or -1, "progress": report}
        if is_one:
            found = Evaluations([evaluate_model(model_path, data, preparation, **settings)], [])
        else:
            found = evaluate_models(models, data, preparation, **settings)
    prefixes = [""] if is_one else [f"{name}: " for name in names]
    for prefix, result in zip(prefixes, found.models, strict=True):
        unscored = (f"not scored: {entry.sample}: {entry.reason}" for entry in result.unreadable)
        note(*(prefix + line for line in (*result.notes, *unscored)))
    if is_one:
        (print_json if as_json else _show)(found.models[0])
    elif as_json:
        records = [{"model": name, **vars(each)} for name, each in zip(names, found.models, strict=True)]
        print_json({"models": records, "disagreements": found.disagreements})
    else:
        _show_side_by_side(names, found)
    if plot:
        with figure(plot, 7.5 * len(models), 6.5) as drawing:
            for place, (prefix, result) in enumerate(zip(prefixes, found.models, strict=True), 1):
                _draw(result, prefix, drawing.add_subplot(1, len(models), place))
    for prefix, result in zip(prefixes, found.models, strict=True):
        if min_accuracy is not None and (failure := _shortfall(result, min_accuracy)):
            raise CheckFailed(escape_controls(prefix + failure))


def _shortfall(result: Evaluation, least: float) -> str | None:
    """Why the result fails --min-accuracy, if it does."""
    if missing := len(result.unreadable):
        return f"{missing} of {missing + result.samples} samples could not be scored"
    return f"the accuracy of {result.accuracy:.2%} is below {least:.2%}" if result.accuracy < least else None


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _show(result: Evaluation) -> None:
    is_few = len(result.classes) <= MOST_CLASSES_SHOWN
    worst = sorted((each for each in result.classes if each.samples), key=lambda each: each.recall or 0)
    print_table(
        [">index", "class", ">samples", ">recall", ">precision", ">F1"],
        [
            (each.index, each.label, each.samples, *map(_percent, (each.recall, each.precision, each.f1)))
            for each in (result.classes if is_few else worst[:MOST_CLASSES_SHOWN])
        ],
        "" if is_few else "The classes with the lowest recall (--json has them all)",
    )
    if is_few:
        click.echo()
        print_table(
            ["true \\ predicted", *(f">{each.index}" for each in result.classes)],
            [
                (each.label, *(count or "." for count in row))
                for each, row in zip(result.classes, result.confusion, strict=True)
            ],
        )
    click.secho(
        f"\nAccuracy {result.accuracy:.2%} ({result.correct} of {result.samples})", bold=True, nl=False
    )
    unreadable = f"; {len(result.unreadable)} more could not be scored" if result.unreadable else ""
    click.echo(f", top-{result.top_k} {result.top_k_accuracy:.2%}{unreadable}")


def _show_side_by_side(names: list[str], found: Evaluations) -> None:
    figures = []
    for name, x in zip(names, found.models, strict=True):
        correct = f"{x.correct} of {x.samples}"
        figures.append((name, f"{x.accuracy:.2%}", correct, f"{x.top_k_accuracy:.2%}", len(x.unreadable)))
    print_table(["model", ">accuracy", ">correct", ">top-k", ">not scored"], figures)
    count = len(found.disagreements)
    more = ""
    if count > MOST_SAMPLES_SHOWN:
        more = f"; these are the first {MOST_SAMPLES_SHOWN} (--json has them all)"
    click.secho(f"\nThe models disagree on {count} sample{'s' * (count != 1)}{more}", bold=True)
    if count:
        rows = [(x.sample, x.label, *x.answers) for x in found.disagreements[:MOST_SAMPLES_SHOWN]]
        print_table(["sample", "true class", *(Path(name).name for name in names)], rows)


def _draw(result: Evaluation, prefix: str, axes: "Axes") -> None:
    counts = np.array(result.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [escape_controls(each.label)[:24] for each in result.classes]
    ticks = range(0, len(labels), len(labels) // 40 + 1)
    picture = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100)
    axes.figure.colorbar(picture, label="% of the true class", shrink=0.8)
    slant = {"rotation": 45, "ha": "right"} if max(map(len, labels)) > 3 else {}
    axes.set_xticks(ticks, [labels[tick] for tick in ticks], **slant)  # type: ignore[arg-type]
    axes.set_yticks(ticks, [labels[tick] for tick in ticks])
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_title(f"{escape_controls(prefix)}Accuracy {result.accuracy:.2%} on {result.samples} samples")
    for row, column in np.argwhere(counts) if len(labels) <= MOST_CLASSES_SHOWN else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=9)
