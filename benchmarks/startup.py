"""Time a whole process to its first answer, with an empty code cache and a full one: the best of nine.

Usage: python benchmarks/startup.py MODEL.tflite...
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = 9
SCRIPT = """\
import sys
import numpy as np
from {} import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
for port in interpreter.get_input_details():
    interpreter.set_tensor(port["index"], np.zeros(port["shape"], port["dtype"]))
interpreter.invoke()
interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
"""
RUNTIMES = "minirt", "minirt", "ai_edge_litert.interpreter"  # the first fills the cache for the second


def turn(model, bytecode):
    """The seconds that each of the three processes takes."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"MINIRT_CACHE_DIR": cache, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        for runtime in RUNTIMES:
            line, start = [sys.executable, "-c", SCRIPT.format(runtime), model], time.perf_counter()
            subprocess.run(line, capture_output=True, check=True, env=os.environ | settings)
            yield time.perf_counter() - start


def main(models):
    print("| Model | Empty cache, ms | Full cache, ms | LiteRT, ms | Empty, ratio | Full, ratio |")
    print("|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as bytecode:
        for model in models:
            # The first turn only compiles Python's bytecode, as pip does when it installs a package.
            _, *turns = (list(turn(model, bytecode)) for _ in range(1 + TURNS))
            empty, full, litert = (1e3 * min(times) for times in zip(*turns, strict=True))
            cells = f"{empty:.0f} | {full:.0f} | {litert:.0f} | {empty / litert:.2f} | {full / litert:.2f}"
            print(f"| {model.stem} | {cells} |", flush=True)


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
