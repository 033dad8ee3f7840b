"""`minirt run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from ..analysis.files.arrays import npy_bytes, npz_bytes
from ..analysis.files.c_arrays import open_model
from ..analysis.graph.ports import Port, find_ports
from ..analysis.inputs.preparation import Preparation
from ..analysis.run import Output, RunResult, run_model
from ..schema import plain
from . import options
from .files import OUTPUT_FILE, check_output, write_output
from .printing import note, print_json, progress

MOST_VALUES_SHOWN = 200


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@options.input_options
@options.labels_option
@click.option("--top", type=click.IntRange(min=1), default=5, show_default=True, help="Classes to show.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Save raw outputs as .npz or .npy, or a .png picture.")
@options.backend_option
@options.threads_option
@options.json_option
def command(
    model_path: Path,
    inputs: tuple[str, ...],
    preparation: Preparation,
    labels: Path | None,
    top: int,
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
    if output:
        check_output(output)
        if output.suffix.lower() not in (".npz", ".npy", ".png"):
            raise ValueError(f"-o writes .npz, .npy or .png, not {output.name}")
    model = open_model(model_path)
    with progress("Running") as report:
        result = run_model(
            model,
            inputs,
            preparation,
            labels=labels,
            top=top,
            backend=backend,
            threads=threads,
            progress=report,
        )
    note(*result.notes)
    ports = find_ports(model, preparation.signature)[1]
    if output:
        write_output(output, _file(output.suffix.lower(), result.outputs, ports))
    if as_json:
        print_json({"outputs": [_record(each) for each in result.outputs]})
    else:
        _show(result, ports)


def _record(output: Output) -> dict[str, object]:
    values = output.values
    record: dict[str, Any] = {
        "name": output.name,
        "dtype": _type(values),
        "shape": values.shape,
        "values": values,
    }
    return record if output.top is None else record | {"top": output.top}


def _type(values: np.ndarray) -> str:
    return "string" if values.dtype.kind in "OS" else values.dtype.name


def _show(result: RunResult, ports: list[Port]) -> None:
    """Plain text, because a table library would take as long to import as a small model takes to run."""
    for output, port in zip(result.outputs, ports, strict=True):
        real = output.real
        heading = click.style(plain(output.name) or "output", bold=True)
        click.echo(
            f"{heading}: {_type(output.values)} {list(real.shape)}"
            + ", dequantized" * bool(port.quantization)
        )
        if not output.top or not (output.top[0].label or result.windows > 1 or real.size > MOST_VALUES_SHOWN):
            _show_values(real)
        if output.top:
            click.echo("     score  class" + f"  (mean of {result.windows} windows)" * (result.windows > 1))
            for best in output.top:
                click.echo(f"{best.score:10.4f}  {best.index:5}  {plain(best.label or '')}".rstrip())


def _show_values(real: np.ndarray) -> None:
    is_tiny = real.dtype.kind == "f" and abs(real).max(initial=0) < 0.01
    edge = 3 if real.squeeze().ndim < 3 else 2
    with np.printoptions(4, MOST_VALUES_SHOWN, edge, linewidth=100, suppress=not is_tiny):
        click.echo(np.array2string(real, separator=", "))
    if real.size > MOST_VALUES_SHOWN and real.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            click.echo(f"min {real.min():.4g}, mean {real.mean(dtype=float):.4g}, max {real.max():.4g}")


def _file(suffix: str, outputs: list[Output], ports: list[Port]) -> bytes:
    if suffix == ".npz":
        arrays: dict[str, np.ndarray] = {}
        for position, output in enumerate(outputs):
            is_usable = output.name and output.name.isprintable() and output.name not in arrays
            arrays[output.name if is_usable else f"output_{position}"] = output.values
        return npz_bytes(arrays)
    if suffix == ".npy":
        if len(outputs) != 1:
            raise ValueError(f"an .npy holds one array, and the model has {len(outputs)} outputs: use .npz")
        return npy_bytes(outputs[0].values)
    from .output_images import png_bytes

    for output, port in zip(outputs, ports, strict=True):
        steps: list[str] = []
        if picture := png_bytes(output.values, port, steps):
            note(f"output '{output.name}' drawn with {', '.join(steps)}")
            return picture
    raise ValueError(f"no output is shaped like a picture: {[list(each.values.shape) for each in outputs]}")
