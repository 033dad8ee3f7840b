"""Time `minirt eval` beside the obvious LiteRT and Pillow loop, as whole processes, on generated pictures.

Usage: python benchmarks/evaluate.py [MODEL.tflite] [--count 10000] [--side 28] [--format png] [--jobs 1]
MODEL takes one int8 picture, channels last. Both sides get the best of three turns, so the cache is warm.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

import minirt

LITERT = """\
import pathlib, sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
x, y = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
shape, correct = tuple(x["shape"]), 0
for path in pathlib.Path(sys.argv[2]).glob("*/*"):
    image = Image.open(path).convert("RGB" if shape[-1] == 3 else "L").resize(shape[2:0:-1], Image.BILINEAR)
    interpreter.reset_all_variables()
    interpreter.set_tensor(x["index"], (np.asarray(image, np.int16) - 128).astype(np.int8).reshape(shape))
    interpreter.invoke()
    correct += interpreter.get_tensor(y["index"]).argmax() == int(path.parent.name)
print(correct)
"""


def write_pictures(folder, model, count, side, suffix):
    interpreter, rng = minirt.Interpreter(model), np.random.default_rng(0)
    shape = interpreter.get_input_details()[0]["shape"]
    size = (side, side) if side else tuple(shape[1:3])
    classes = interpreter.get_output_details()[0]["shape"][-1]
    for number in range(count):
        pixels = rng.integers(0, 256, size + (3,) * int(shape[-1] == 3), np.uint8)
        (folder / str(number % classes)).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / str(number % classes) / f"{number}.{suffix}")


def measure(arguments):
    """Wall seconds, CPU seconds and peak megabytes (on Linux) of Python with these arguments."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=quiet, stderr=subprocess.PIPE
    ) as process:
        errors = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=str(files("minirt") / "models/digits_int8.bin"))
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--side", type=int, help="of the pictures; the model's own by default")
    parser.add_argument("--format", default="png")
    parser.add_argument("--jobs", help="for minirt; its own choice by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder), options.model, options.count, options.side, options.format)
        ours = ["-m", "minirt", "eval", options.model, folder, *["--jobs", options.jobs] * bool(options.jobs)]
        theirs = ["-c", LITERT, options.model, folder]
        best = np.min([[measure(ours), measure(theirs)] for _ in range(3)], axis=0)
    for name, (wall, cpu, memory) in zip(("minirt", "LiteRT"), best, strict=True):
        print(f"{name}: {wall:.2f} s, {cpu:.2f} s of CPU, {memory:.0f} MB")
    print(f"minirt is {best[1, 0] / best[0, 0]:.2f} times as fast")


if __name__ == "__main__":
    main()
