"""What opening a model costs, each in a new process: seconds to allocate, and peak memory beside LiteRT's.

Usage: python benchmarks/allocation.py MODEL.tflite...   (Linux)
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS = 3
IMPORTS = {
    "minirt": "from minirt import Interpreter",
    "LiteRT": "from ai_edge_litert.interpreter import Interpreter",
}
MEASURE = """
import pathlib, re, sys, time, harness
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024
before, interpreter = peak(), Interpreter(sys.argv[1])
inputs, start = harness.sample_inputs(interpreter, pathlib.Path(sys.argv[1])), time.perf_counter()
run, seconds = harness.inference(interpreter, inputs), time.perf_counter() - start
run()
print(seconds, peak() - before)
"""


def measure(runtime, model, cache):
    line, environment = [sys.executable, "-c", IMPORTS[runtime] + MEASURE, model], {"MINIRT_CACHE_DIR": cache}
    done = subprocess.run(
        line, capture_output=True, check=True, cwd=Path(__file__).parent, env=os.environ | environment
    )
    return list(map(float, done.stdout.split()))


def main(models):
    print("| Model | First, s | Cached, s | First, MB | Cached, MB | LiteRT, MB |\n|---|--:|--:|--:|--:|--:|")
    for model in models:
        turns = []
        for _ in range(TURNS):
            with tempfile.TemporaryDirectory() as cache:
                turns.append(
                    [measure(name, model.resolve(), cache) for name in ("minirt", "minirt", "LiteRT")]
                )
        runs = map(min, zip(*turns, strict=True))
        (first, cached, _), megabytes = zip(*runs, strict=True)
        print(
            f"| {model.stem} | {first:.2f} | {cached:.2f} |",
            *(f"{size:.0f} |" for size in megabytes),
            flush=True,
        )


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
