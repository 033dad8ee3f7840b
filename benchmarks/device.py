"""Print the table of what compiled models cost on a microcontroller. It is emulated, with no wait states.

Usage: python benchmarks/device.py TARGET MODEL.tflite ... [--ram BYTES] [--no-fpu]

Inputs are random. Flash leaves out the compiler's helpers, which the last column counts.
"""

import argparse
import sys
import time
from pathlib import Path

from minirt.analysis import compile_model, profile_on_target
from minirt.analysis.emulation import TARGETS
from minirt.schema import ModelError


def row(path, target, **options):
    start = time.process_time()
    compiled = compile_model(path, target, **options)
    seconds = time.process_time() - start
    profile = profile_on_target(path, target, **options)
    figures = profile.cycles, profile.instructions, compiled.ram_bytes, compiled.flash_bytes
    cells = " | ".join("-" if figure is None else f"{figure:,}" for figure in figures)
    return f"| {path.stem} | {cells} | {seconds:.1f} | {len(profile.helpers)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--ram", type=int, help="the budget in bytes, as for `minirt compile`")
    parser.add_argument("--no-fpu", action="store_true")
    args = parser.parse_args()
    print("| Model | Cycles | Instructions | RAM | Flash | Seconds to compile | Helpers |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for path in args.models:
        try:
            print(row(path, args.target, fpu=not args.no_fpu, ram_bytes=args.ram), flush=True)
        except ModelError as error:
            print(f"{path}: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
