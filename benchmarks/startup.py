"""Time `minirt run` as a whole process with an empty cache, beside a five-line LiteRT script.

Usage: python benchmarks/startup.py [MODEL.tflite]
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.resources import files

TURNS = 15
LITERT = """\
import sys; from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.invoke()
print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
"""


def seconds(arguments):
    """Wall time of Python with these arguments."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"MINIRT_CACHE_DIR": folder}
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], capture_output=True, check=True, env=environment)
        return time.perf_counter() - start


def main(model):
    lines = [["-m", "minirt", "run", model], ["-c", LITERT, model]]
    ours, theirs = map(min, zip(*([seconds(line) for line in lines] for _ in range(TURNS)), strict=True))
    print(f"minirt {ours * 1e3:.0f} ms, LiteRT {theirs * 1e3:.0f} ms: {ours / theirs:.2f} times as long")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else files("minirt") / "models/digits_int8.bin")
