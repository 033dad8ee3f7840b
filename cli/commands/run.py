"""`minirt run`."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import click

from ...analysis.data.preparation import Preparation
from ...analysis.data.windows import is_warning
from ...analysis.readings.choose import READINGS
from ...analysis.run import RunResult, run_samples, run_to_sound
from ...schema import write_atomically
from .. import options
from ..files import OutputPath
from ..output_files import array_file, draw_timeline, picture_file
from ..outputs import result_record, show_result
from ..printing import note, print_json, progress


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@options.input_options
@options.labels_option
@click.option("--top", type=click.IntRange(min=1), metavar="K", help="Classes to show. [default: 5]")
@click.option(
    "--as", "read_as", type=click.Choice(READINGS), help="What the outputs hold, if the model does not say."
)
@click.option(
    "--threshold",
    type=float,
    metavar="SCORE",
    help="What a box or an event must score above. [default: 0.5; 0.25 for YOLO, 0.3 for keypoints]",
)
@click.option(
    "-o",
    "--output",
    type=OutputPath(".npz", ".npy", ".png", ".wav"),
    help="Save raw outputs as .npz or .npy, a .png picture, or a .wav sound.",
)
@options.plot_option
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    preparation: Preparation,
    output: Path | None,
    plot: Path | None,
    backend: str,
    threads: int,
    as_json: bool,
    **reading: Any,
) -> None:
    """Run a model and show what it finds.

    MODEL is a .tflite file of any name, or a C array. An INPUT is a picture, a sound, numbers (.npy, .npz,
    .csv, .txt, raw .bin), a folder of those, or a literal such as '[[1,2],[3,4]]', by position or as
    NAME=INPUT. Data of the tensor's own integer type is taken as raw codes; real values are quantized.

    \b
      minirt run mobilenet.tflite burger.jpg
      minirt run detector.tflite street.jpg -o boxes.png
      minirt run micro_speech.tflite talk.wav --frontend preprocessor.tflite --plot timeline.png
      minirt run gestures.tflite log.csv --columns accX,accY,accZ --hop 32
      minirt run sine.cc 1.57 --json
    """
    suffix = output.suffix.lower() if output else ""
    with progress("Running") as report:
        settings: dict[str, Any] = {"backend": backend, "threads": threads, "progress": report}
        if output and suffix == ".wav":
            note(*run_to_sound(model_path, output, inputs, preparation, **settings))
            if not (as_json or plot or any(value is not None for value in reading.values())):
                return
        results = run_samples(model_path, inputs, preparation, **reading, **settings)
        first = next(results)
    if first.is_one_of_many and (plot or suffix == ".png"):
        raise ValueError("a picture shows one sample, and the inputs hold several")
    if suffix == ".npy" and len(first.outputs) != 1:
        raise ValueError(f"an .npy holds one array, and the model has {len(first.outputs)} outputs: use .npz")
    if output and suffix == ".png":
        write_atomically(output, picture_file(first))
    if plot:
        draw_timeline(first, plot)
    arrays_path = output if suffix in (".npz", ".npy") else None
    _report(chain([first], results), arrays_path, as_json, with_top=reading["top"] is not None)


def _report(results: Iterable[RunResult], arrays_path: Path | None, as_json: bool, with_top: bool) -> None:
    """Show each sample as it comes. Only JSON and a file of arrays wait for them all."""
    records, arrays = [], []
    for number, result in enumerate(results):
        note(*(filter(is_warning, result.notes) if number else result.notes))
        if arrays_path:
            arrays.append([each.values for each in result.outputs])
        if as_json:
            records.append(result_record(result))
        else:
            show_result(result, with_top)
    if arrays_path:
        names = [each.name for each in result.outputs]
        write_atomically(arrays_path, array_file(arrays_path.suffix.lower(), names, arrays))
    if as_json:
        print_json({"samples": records} if result.is_one_of_many else records[0])
