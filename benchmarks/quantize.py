"""Print the CPU time and the peak memory of `minirt quantize`, for 100 samples and for 1,000.

Usage: python benchmarks/quantize.py MODEL.tflite ...

The samples are random, and the code cache starts empty. It needs a Unix.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import minirt

COUNTS = (100, 1000)


def write_samples(path, shape, count):
    """A sample at a time, since a child's peak memory starts from that of this process."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, *shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(count):
            file.write(rng.random(shape, np.float32).tobytes())


def measure(model, count):
    graph = minirt.load(model).subgraphs[0]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_samples(folder / "x.npy", graph.tensors[graph.inputs[0]].shape, count)
        command = [
            sys.executable,
            "-m",
            "minirt",
            "quantize",
            model,
            folder / "x.npy",
            "-o",
            folder / "q.tflite",
        ]
        settings = os.environ | {"MINIRT_CACHE_DIR": scratch, "OPENBLAS_NUM_THREADS": "1"}
        child = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{model}: minirt quantize failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {megabytes:.0f} MB"


def main():
    print("| Model |", " | ".join(f"{count:,} samples" for count in COUNTS), "|")
    print("|---|" + "--:|" * len(COUNTS))
    for model in map(Path, sys.argv[1:]):
        print(f"| {model.stem} |", " | ".join(measure(model, count) for count in COUNTS), "|", flush=True)


if __name__ == "__main__":
    main()
