"""Files on the command line. Each is remembered as it is parsed, so that no output replaces an input."""

from pathlib import Path
from typing import Any

import click

from ..analysis.data.c_arrays import C_SUFFIXES


def _remembered(role: str) -> list[Path]:
    paths: list[Path] = click.get_current_context().meta.setdefault(f"minirt.{role}", [])
    return paths


def _check(output: Path, source: Path) -> None:
    places = [output, *output.resolve().parent.parents]  # a data set's samples lie in folders in its folder
    if output.exists() and any(place.samefile(source) for place in places):
        raise ValueError(f"{output} is an input of this command: choose another name for the output")


def will_read(path: Path) -> None:
    """Refuse a path that the running command also writes, under any name."""
    _remembered("inputs").append(path)
    for output in _remembered("outputs"):
        _check(output, path)


def will_write(path: Path) -> None:
    """Refuse a path that the running command also reads, under any name."""
    _remembered("outputs").append(path)
    for source in _remembered("inputs"):
        _check(path, source)


def will_write_beside(path: Path) -> None:
    """As `will_write`, for C source that the user did not name. It may replace only what minirt wrote."""
    will_write(path)
    if path.exists() and not is_generated(path):
        raise ValueError(
            f"{path} would be replaced, but minirt did not write it: choose another name for the output"
        )


def is_generated(path: Path) -> bool:
    return path.is_file() and b"Written by minirt" in path.read_bytes()[:100]


class InputPath(click.Path):
    """A path that must exist, and that no output may replace."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        will_read(path)
        return path


class OutputPath(click.Path):
    """A file to write, with one of these endings if any. It is checked before any work is done."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)
        self.suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        if self.suffixes and path.suffix.lower() not in self.suffixes:
            raise ValueError(f"-o writes {', '.join(self.suffixes)}, not {path.name}")
        will_write(path)
        return path


class ModelOutputPath(OutputPath):
    """A .tflite file to write. It may have any name but that of a C array."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        if path.suffix.lower() in C_SUFFIXES:
            raise ValueError(
                f"-o writes a .tflite file, not {path.name}: `minirt export` then makes a C array"
            )
        return path


INPUT_FILE = InputPath(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = OutputPath()
MODEL_OUTPUT = ModelOutputPath()
