"""`minirt eval`."""

from pathlib import Path

import click
import numpy as np

from ...analysis.data.preparation import Preparation
from ...analysis.evaluate import Evaluation, evaluate_model
from ...analysis.evaluate.classes import ORDERS
from ...schema import plain
from .. import CheckFailed, options
from ..files import InputPath
from ..plots import figure
from ..printing import note, print_json, print_table, progress

MOST_CLASSES_SHOWN = 20


@click.command()
@options.model_argument
@click.argument("data", type=InputPath(exists=True, path_type=Path))
@options.preparation_options
@options.labels_option
@click.option("--order", type=click.Choice(ORDERS), help="How the model numbered the classes' names.")
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=5,
    metavar="K",
    show_default=True,
    help="The k of top-k accuracy.",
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
    data: Path,
    preparation: Preparation,
    labels: Path | None,
    order: str | None,
    top: int,
    min_accuracy: float | None,
    jobs: int | None,
    plot: Path | None,
    backend: str,
    threads: int,
    as_json: bool,
) -> None:
    """Measure a classifier's accuracy.

    DATA is a folder with a folder of files for each class, or an .npz of samples (x) and labels (y). Folders
    are matched to classes by label, else by number, else in alphabetical order. Samples are prepared as by
    `minirt run`, and the model's state is reset for each.

    \b
      minirt eval model.tflite photos/ --range 0:1 --plot confusion.png
      minirt eval model.tflite test.npz --min-accuracy 95%
    """
    with progress("Evaluating") as report:
        result = evaluate_model(
            model_path,
            data,
            preparation,
            labels=labels,
            order=order,
            top=top,
            backend=backend,
            threads=threads,
            jobs=jobs or -1,
            progress=report,
        )
    note(*result.notes, *(f"not scored: {entry.sample}: {entry.reason}" for entry in result.unreadable))
    if as_json:
        print_json(result)
    else:
        _show(result)
    if plot:
        _draw(result, plot)
    if min_accuracy is not None and (missing := len(result.unreadable)):
        raise CheckFailed(f"{missing} of {missing + result.samples} samples could not be scored")
    if min_accuracy is not None and result.accuracy < min_accuracy:
        raise CheckFailed(f"the accuracy of {result.accuracy:.2%} is below {min_accuracy:.2%}")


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
    unreadable = f"; {len(result.unreadable)} more could not be scored" * bool(result.unreadable)
    click.echo(f", top-{result.top_k} {result.top_k_accuracy:.2%}{unreadable}")


def _draw(result: Evaluation, path: Path) -> None:
    counts = np.array(result.confusion)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [plain(each.label)[:24] for each in result.classes]
    ticks = range(0, len(labels), len(labels) // 40 + 1)
    with figure(path, 7.5, 6.5) as drawing:
        axes = drawing.subplots()
        picture = axes.imshow(100 * shares, cmap="Blues", vmin=0, vmax=100)
        drawing.colorbar(picture, label="% of the true class", shrink=0.8)
        slant = {"rotation": 45, "ha": "right"} if max(map(len, labels)) > 3 else {}
        axes.set_xticks(ticks, [labels[tick] for tick in ticks], **slant)  # type: ignore[arg-type]
        axes.set_yticks(ticks, [labels[tick] for tick in ticks])
        axes.set(xlabel="predicted", ylabel="true")
        axes.set_title(f"Accuracy {result.accuracy:.2%} on {result.samples} samples")
        for row, column in np.argwhere(counts) if len(labels) <= MOST_CLASSES_SHOWN else ():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=9)
