"""Files on the command line. Inputs are remembered as they are parsed, so that no output replaces one."""

from pathlib import Path
from typing import Any

import click

from ..schema import write_atomically


def protect(path: Path) -> None:
    """Remember that the running command reads `path`."""
    click.get_current_context().meta.setdefault("minirt.inputs", []).append(path)


def check_output(path: Path) -> None:
    """Refuse a path that is an input of the running command, under any name."""
    inputs = click.get_current_context().meta.get("minirt.inputs", [])
    places = [path, *path.resolve().parent.parents]  # a data set's samples lie in folders inside its folder
    if path.exists() and any(place.samefile(source) for place in places for source in inputs):
        raise ValueError(f"{path} is an input of this command: choose another name for the output")


def write_output(path: Path, data: bytes) -> None:
    """Write a whole file or none of it, and never over an input."""
    check_output(path)
    write_atomically(path, data)


class InputPath(click.Path):
    """A path that must exist, and that `write_output` will not replace."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        protect(path)
        return path


class OutputPath(click.Path):
    """A path whose folder must exist, so that a typo shows before the work and not after it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no folder {path.parent}", param, ctx)
        return path


INPUT_FILE = InputPath(exists=True, dir_okay=False, path_type=Path)
OUTPUT_FILE = OutputPath(dir_okay=False, writable=True, path_type=Path)
