"""Print the table of what `minirt shrink` saves, as the tflite-micro package measures it.

Usage: python benchmarks/shrink.py MODEL.tflite ...
"""

import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tflite_micro.python.tflite_micro import runtime

import minirt
from minirt.analysis import check_micro, shrink_model


def run_micro(data, arena_size):
    """The arena that TFLite Micro reports, and its outputs' bytes for one random input."""
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 2)  # it reports only on stderr
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
        interpreter.print_allocations()
        log.seek(0)
        total = int(re.search(r"allocation total (\d+)", log.read())[1])
    graph, rng = minirt.load(data).subgraphs[0], np.random.default_rng(1)
    for position, index in enumerate(graph.inputs):
        tensor = graph.tensors[index]
        values = rng.random(tensor.shape) * (1 if tensor.type == "FLOAT32" else 100)
        interpreter.set_input(np.asarray(values, tensor.dtype), position)
    interpreter.invoke()
    return total, [interpreter.get_output(position).tobytes() for position in range(len(graph.outputs))]


def row(path, child):
    start = time.process_time()
    shrunk = shrink_model(path)
    seconds, old, new = time.process_time() - start, shrunk.before, shrunk.after
    before, expected = child.submit(run_micro, path.read_bytes(), old.micro_recommended_bytes).result()
    after, actual = child.submit(run_micro, shrunk.data, new.micro_recommended_bytes).result()
    work = new.multiply_accumulates / old.multiply_accumulates - 1 if old.multiply_accumulates else 0
    flash = new.flash_bytes / old.flash_bytes - 1
    outputs = "identical" if actual == expected else "DIFFERENT"
    sizes = f"{before:,} | {after:,} | {before / after:.2f}x"
    return f"| {path.stem} | {sizes} | {work:+.1%} | {flash:+.1%} | {outputs} | {seconds:.1f} |"


def main():
    print("| Model | Arena before | After | Ratio | Work | Flash | Outputs | Seconds |")
    print("|---|--:|--:|--:|--:|--:|---|--:|")
    with ProcessPoolExecutor(1) as child:
        for path in map(Path, sys.argv[1:]):
            if check_micro(minirt.load(path)).runs:
                print(row(path, child), flush=True)
            else:
                print(f"{path}: TFLite Micro does not run it", file=sys.stderr)


if __name__ == "__main__":
    main()
