"""`minirt compile`."""

from pathlib import Path

import click

from ...analysis.compile import TARGETS, CompiledFiles, compile_model
from ...analysis.data.ports import Shapes
from ...analysis.data.preparation import Preparation
from ...backends.device.c_text import identifier_from
from ...schema import escape_controls, write_atomically
from .. import CheckFailed, options
from ..files import OutputPath, is_generated, will_write_beside
from ..printing import note, print_json


@click.command(context_settings=options.NEGATIVE_INPUTS)
@options.model_argument
@click.option(
    "--target",
    type=click.Choice(TARGETS, case_sensitive=False),
    required=True,
    help="The core, or c for portable source.",
)
@click.option(
    "-o", "--output", type=OutputPath(), required=True, help="A .o file, or .c; its .h goes beside it."
)
@click.option("--name", help="What the functions' names start with. [default: the output's name]")
@options.shape_option
@options.fpu_option
@click.option(
    "--ram", type=options.ByteCount(), help="Spend time to fit in this, as in 256k; else exit with 1."
)
@click.option("--flash", type=options.ByteCount(), help="Exit with 1 unless it fits in this, as in 1M.")
@options.input_options
@options.json_option
def command(
    model_path: Path,
    target: str,
    output: Path,
    name: str | None,
    shapes: Shapes,
    no_fpu: bool,
    ram: int | None,
    flash: int | None,
    inputs: tuple[str, ...],
    preparation: Preparation,
    as_json: bool,
) -> None:
    """Compile a model into a microcontroller's firmware.

    It writes one object or C file, which needs no runtime, and its header. With INPUTs (as for `minirt run`)
    or --fill, it also writes a self-test.

    \b
      minirt compile model.tflite --target cortex-m4 -o net.o --ram 256k
      minirt compile model.tflite sample.png --target c -o net.c
    """
    suffixes = (".c", ".cc", ".cpp") if target == "c" else (".o", ".obj")
    if output.suffix.lower() not in suffixes:
        raise ValueError(f"the target {target} gives a {suffixes[0]} file, not {output.name}")
    will_write_beside(header := output.with_suffix(".h"))
    result = compile_model(
        model_path, target, inputs, preparation, name=identifier_from(output.stem) if name is None else name,
        header_name=header.name, shapes=shapes, fpu=not no_fpu, ram_bytes=ram,
    )  # fmt: skip
    note(*result.notes)
    files = {output: result.code, header: result.header.encode()}
    test = output.with_name(f"{output.stem}_test.c")
    if result.self_test:
        will_write_beside(test)
        files[test] = result.self_test.encode()
    elif is_generated(test):
        note(f"warning: {test} is from an earlier compilation; give an INPUT to renew it, or delete it")
    for path, data in files.items():
        write_atomically(path, data)

    if as_json:
        sizes = {
            key: value for key, value in vars(result).items() if key not in ("code", "header", "self_test")
        }
        print_json({"files": list(files), "target": target, "ram_bytes": result.ram_bytes, **sizes})
    else:
        click.echo(escape_controls(f"Wrote {', '.join(map(str, files))}"))
        _show_sizes(result, are_estimates=target == "c")
    needs = ("RAM", result.ram_bytes, ram), ("flash", result.flash_bytes, flash)
    over = [
        f"{n:,} bytes of {what}, over the {most:,} given"
        for what, n, most in needs
        if most is not None and n > most
    ]
    if over:
        raise CheckFailed(f"it needs {' and '.join(over)}")


def _show_sizes(result: CompiledFiles, are_estimates: bool) -> None:
    about = "about " if are_estimates else ""
    state = f", of which {result.state_bytes:,} are state" if result.state_bytes else ""
    parts = f"an arena of {result.arena_bytes:,}{state}; a stack of {result.stack_bytes:,}"
    click.echo(f"RAM    {about}{result.ram_bytes:,} bytes: {parts}")
    helpers = "" if are_estimates else ", ".join(result.helpers)
    click.echo(
        f"Flash  {about}{result.flash_bytes:,} bytes"
        + (helpers and f", and the compiler's helpers {helpers}")
    )
