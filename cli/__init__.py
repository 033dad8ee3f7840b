"""The `minirt` command. Each subcommand is the `command` of its module in commands/."""

import atexit
import gc
import io
import os
import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

import click

from .. import __version__

COMMANDS = [
    "run", "inspect", "profile", "diff", "eval", "quantize", "compile", "fix", "export", "memory", "shrink",
]  # fmt: skip


class Refusal(click.ClickException):
    """A bad model, input or usage."""

    exit_code = 2


class CheckFailed(click.ClickException):
    """The command worked, and a check that the user asked for did not hold."""

    exit_code = 1


@cache
def _load(name: str) -> Any:
    """Import a command with the garbage collector off, as its scans would take a seventh of a short run."""
    atexit.register(gc.freeze)  # for those imported later
    gc.disable()
    try:
        return import_module(f".commands.{name}", __name__).command
    finally:
        gc.freeze()
        gc.enable()


class Commands(click.Group):
    """Imports only the command that runs, and turns its errors into a line and an exit code."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort):  # RuntimeErrors, but click's own
            raise
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit
            ctx.exit(141)
        except (ValueError, RuntimeError, OSError, ImportError, MemoryError) as error:
            from ..schema import escape_controls

            # Only a Python caller can raise a limit, so that advice is left out.
            message = re.sub(r";[^;\n]* limits=.*", "", str(error)) or type(error).__name__
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}"
            lines = "\n".join([message, *getattr(error, "__notes__", ())]).split("\n")
            raise Refusal("\n".join(map(escape_controls, lines))) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="minirt")
def main() -> None:
    """Run and study .tflite models, with a microcontroller's exact answers.

    Exit codes: 0 fine, 1 a requested check failed, 2 a bad model, input or usage.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may hold letters that its encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")
