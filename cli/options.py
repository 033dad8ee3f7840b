"""Arguments and options that several commands share."""

import csv
import functools
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ..analysis.data.ports import Shapes
from ..analysis.data.preparation import Preparation
from ..analysis.data.sources import split_name
from .files import INPUT_FILE, OUTPUT_FILE, will_read

Command = Callable[..., Any]


class Numbers(click.ParamType):  # type: ignore[type-arg]
    """Numbers joined by a separator, as in 0:255 or 123.7,116.3,103.5."""

    name = "numbers"

    def __init__(self, separator: str) -> None:
        self.separator = separator

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return tuple(click.FLOAT.convert(part, param, ctx) for part in value.split(self.separator))


class Share(click.ParamType):  # type: ignore[type-arg]
    """A share of a whole, as 0.9 or 90%."""

    name = "share"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        share = click.FLOAT.convert(value.removesuffix("%"), param, ctx) / (100 if "%" in value else 1)
        if not 0 <= share <= 1:
            self.fail(f"{value} is not from 0 to 1, or from 0% to 100%", param, ctx)
        return round(share, 12)


class ByteCount(click.ParamType):  # type: ignore[type-arg]
    """A size such as 65536, 64k or 1.5M, where k is 1024 bytes."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmg])i?)?b?", str(value).lower())
        if not match:
            self.fail(f"{value!r} is not a size such as 65536, 64k or 1.5M", param, ctx)
        return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))


# Settings for a command whose INPUT may be a number like -1.5, which click would take for an option.
NEGATIVE_INPUTS = {"ignore_unknown_options": True}


def _check_inputs(ctx: click.Context, param: click.Parameter, inputs: tuple[str, ...]) -> tuple[str, ...]:
    for text in inputs:
        if re.match(r"(?i)-(?!inf|nan)[-a-z]", text) and not Path(text).exists():
            raise click.NoSuchOption(
                text, possibilities=[name for each in ctx.command.params for name in each.opts], ctx=ctx
            )
        if isinstance(source := split_name(text)[1], Path):
            will_read(source)
    return inputs


def _check_data(ctx: click.Context, param: click.Parameter, data: tuple[str, ...]) -> tuple[str, ...]:
    for text in _check_inputs(ctx, param, data):
        if not isinstance(split_name(text)[1], Path):
            raise click.BadParameter(f"'{text}' does not exist")
    return data


def _check_threads(ctx: click.Context, param: click.Parameter, threads: int) -> int:
    if threads > 1 and ctx.params.get("backend") == "numpy":
        raise click.UsageError("--threads would have no effect with --backend numpy")
    return threads


def _split_names(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[str, ...] | None:
    """Names as a line of CSV, so that one with a comma in it can be quoted."""
    if text is None:
        return None
    return tuple(map(str.strip, next(csv.reader([text], skipinitialspace=True)) or [""]))


def _parse_shapes(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Shapes:
    """Each is [NAME=]SIZES, with commas or x between the sizes. One with no name is for its own position."""
    shapes: dict[str | int, tuple[int, ...]] = {}
    for position, text in enumerate(texts):
        name, _, sizes = text.rpartition("=")
        if name in shapes:
            raise click.BadParameter(f"{name!r} is given twice")
        parts = re.split(r"[,xX]", sizes.strip("[]() ").removesuffix(","))
        shapes[name or position] = tuple(click.INT(part, param, ctx) for part in parts if parts != [""])
    return shapes if any(isinstance(key, str) for key in shapes) else list(shapes.values())


model_argument = click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
inputs_argument = click.argument("inputs", metavar="[INPUT]...", nargs=-1, callback=_check_inputs)
data_argument = click.argument("data", metavar="DATA...", nargs=-1, required=True, callback=_check_data)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, and nothing else, on stdout.")
plot_option = click.option("--plot", type=OUTPUT_FILE, help="Draw the result in a .png, .svg or .pdf file.")
labels_option = click.option(
    "--labels", type=INPUT_FILE, help="Class names, one a line. [default: those in the model]"
)
shape_option = click.option(
    "--shape",
    "shapes",
    multiple=True,
    callback=_parse_shapes,
    metavar="[NAME=]SIZES",
    help="An input's shape, as in 1,96,96,3 or 1x96x96x3; by name, or once for each input in order.",
)
fpu_option = click.option(
    "--no-fpu", is_flag=True, help="Use neither the FPU nor Helium, for soft-float firmware."
)
backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "numpy", "native"]),
    default="auto",
    is_eager=True,  # so that --threads can be checked against it
    show_default=True,
    help="What computes: NumPy, or machine code compiled for this CPU.",
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(min=1),
    default=1,
    metavar="N",
    show_default=True,
    callback=_check_threads,
    help="Threads for native code.",
)

_PREPARATION_OPTIONS = [
    click.option(
        "--range",
        "pixel_range",
        type=Numbers(":"),
        metavar="LO:HI",
        help="The real values of black and white, such as 0:1, -1:1 or 0:255.",
    ),
    click.option(
        "--mean",
        type=Numbers(","),
        metavar="M[,M,M]",
        help="With --std: a pixel of 0..255 becomes (pixel - mean) / std.",
    ),
    click.option("--std", type=Numbers(","), metavar="S[,S,S]", help="See --mean."),
    click.option("--raw", is_flag=True, help="Take pixels, samples or numbers as the tensor's own codes."),
    click.option(
        "--rate",
        type=click.FloatRange(0, 768_000, min_open=True),
        metavar="HZ",
        help="Samples or rows per second; other sound is resampled. [default: from the model's metadata]",
    ),
    click.option("--frontend", type=INPUT_FILE, help="A model that turns frames of sound into features."),
    click.option(
        "--hop",
        type=click.IntRange(min=1),
        metavar="N",
        help="Samples of sound, or rows of a table, from one window to the next. [default: a window]",
    ),
    click.option(
        "--frame-hop",
        type=click.IntRange(min=1),
        metavar="N",
        help="Samples from one of the front end's frames to the next. [default: 20 ms]",
    ),
    click.option(
        "--columns", callback=_split_names, metavar="A,B,C", help="A table's columns, in the model's order."
    ),
    click.option("--label-column", metavar="NAME", help="The column of a table that holds each row's class."),
    click.option("--signature", metavar="NAME", help="Which of the model's signatures to run."),
]
_FILL_OPTIONS = [
    click.option(
        "--fill",
        metavar="random|zeros|iota|NUMBER",
        help="Values for inputs that are not given. [default: random, if none is given]",
    ),
    click.option(
        "--seed",
        type=click.IntRange(min=0),
        default=12345,
        metavar="N",
        show_default=True,
        help="For inputs filled with random values.",
    ),
]


def preparation_options(command: Command) -> Command:
    """Add the options that say how files become tensors. The command receives them as one `preparation`."""

    @functools.wraps(command)
    def gather(**options: Any) -> Any:
        chosen = {field.name: options.pop(field.name, field.default) for field in fields(Preparation)}
        return command(preparation=Preparation(**chosen), **options)

    return _decorate(gather, _PREPARATION_OPTIONS)


def data_options(command: Command) -> Command:
    """Add `DATA...` and its options: the `data` and `preparation` that `Samples` takes."""
    return data_argument(preparation_options(_decorate(command, _FILL_OPTIONS)))


def input_options(command: Command) -> Command:
    """Add `[INPUT]...` and its options: as `data_options` does, but `inputs` may be empty."""
    return inputs_argument(preparation_options(_decorate(command, _FILL_OPTIONS)))


def _decorate(command: Command, options: list[Any]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
