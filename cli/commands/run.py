"""`minirt run`."""

from pathlib import Path

import click
import numpy as np

from ...analysis.data.preparation import Preparation
from ...analysis.run import Output, run_model
from ...schema import plain, write_atomically
from .. import options
from ..files import OutputPath
from ..output_files import encode_outputs
from ..printing import bar, note, print_json, progress

MOST_VALUES_SHOWN = 200


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@options.input_options
@options.labels_option
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Classes to show. [default: 5]")
@click.option(
    "-o",
    "--output",
    type=OutputPath(".npz", ".npy", ".png"),
    help="Save raw outputs as .npz or .npy, or a .png picture.",
)
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    preparation: Preparation,
    labels: Path | None,
    top: int | None,
    output: Path | None,
    backend: str,
    threads: int,
    as_json: bool,
) -> None:
    """Run a model and print its outputs.

    MODEL is a .tflite file of any name, or a C array. An INPUT is a picture, a sound, numbers (.npy, .npz,
    .csv, .txt, raw .bin) or a literal such as '[[1,2],[3,4]]', by position or as NAME=INPUT. Data of the
    tensor's own integer type is taken as raw codes; real values are quantized.

    \b
      minirt run mobilenet.tflite burger.jpg
      minirt run micro_speech.tflite yes.wav --frontend preprocessor.tflite
      minirt run sine.cc 1.57 --json
    """
    with progress("Running") as report:
        result = run_model(
            model_path,
            inputs,
            preparation,
            labels=labels,
            top=top,
            backend=backend,
            threads=threads,
            progress=report,
        )
    note(*result.notes)
    if output:
        write_atomically(output, encode_outputs(output.suffix.lower(), result))
    if as_json:
        print_json({"outputs": [_record(each) for each in result.outputs]})
    else:
        for each in result.outputs:
            _show(each, result.windows)


def _record(output: Output) -> dict[str, object]:
    values, top = output.values, {} if output.top is None else {"top": output.top}
    return {"name": output.name, "dtype": _type(values), "shape": values.shape, "values": values, **top}


def _type(values: np.ndarray) -> str:
    return "string" if values.dtype.kind in "OS" else values.dtype.name


def _show(output: Output, windows: int) -> None:
    """Plain text, because a table library would take as long to import as a small model takes to run."""
    real, top = output.real, output.top or []
    heading = click.style(plain(output.name) or "output", bold=True)
    remarks = ", dequantized" * (real.dtype != output.values.dtype)
    click.echo(f"{heading}: {_type(output.values)} {list(real.shape)}{remarks}")
    are_shares = bool(top) and real.min() >= 0 and real.max() <= 1
    are_probabilities = are_shares and abs(real.sum(dtype=float) / windows - 1) < 0.1
    if not (are_probabilities or (top and top[0].label)):  # the ranking already shows such scores
        _show_values(real)
    if top:
        ranked = [best for best in top if best.score or not are_shares] or top  # zeros have no rank
        names = [f"{best.index:7}  {plain(best.label or '')}".rstrip() for best in ranked]
        width = max(map(len, names))
        click.echo(
            f"{'class':>7}".ljust(width) + f"{'score':>10}" + f"  (mean of {windows} windows)" * (windows > 1)
        )
        for name, best in zip(names, ranked, strict=True):
            click.echo(f"{name:{width}}{best.score:10.4f}  {bar(best.score) if are_shares else ''}".rstrip())


def _show_values(real: np.ndarray) -> None:
    if real.dtype.hasobject:
        real = np.char.decode(real.astype(bytes), errors="replace")
    is_tiny = real.dtype.kind == "f" and abs(real).max(initial=0) < 0.01
    edge = 3 if real.squeeze().ndim < 3 else 2
    with np.printoptions(4, MOST_VALUES_SHOWN, edge, 100, suppress=not is_tiny, floatmode="maxprec_equal"):
        click.echo(np.array2string(real, separator=", "))
    if real.size > MOST_VALUES_SHOWN and real.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            click.echo(f"min {real.min():.4g}, mean {real.mean(dtype=float):.4g}, max {real.max():.4g}")
