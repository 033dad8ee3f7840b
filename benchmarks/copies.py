"""Time invoke() of a lone SLICE, PAD or MIRROR_PAD against a plain copy of its output.

Usage: python benchmarks/copies.py [THREADS]
"""

import itertools
import math
import statistics
import sys
from functools import partial

import numpy as np

from harness import race
from minirt import Builder, Interpreter

SIZES = (100_000, 1_000_000, 20_000_000)
BORDER = [[0, 0], [2, 3], [3, 2], [0, 0]]
OPERATORS = {
    "SLICE": lambda b, x: b.slice(x, [0, 2, 3, 0], [1, x.shape[1] - 5, x.shape[2] - 5, -1]),
    "PAD": lambda b, x: b.pad(x, BORDER),
    "MIRROR_PAD": lambda b, x: b.mirror_pad(x, BORDER, mode="REFLECT"),
}


def ratio(operator, nbytes, channels, dtype, threads):
    side = round(math.sqrt(nbytes / channels / dtype().itemsize))
    x, b = np.ones((1, side, side, channels), dtype), Builder()
    b.output(OPERATORS[operator](b, b.input(x.shape, dtype)))
    interpreter = Interpreter(model_content=b.build(), num_threads=threads)
    output = interpreter(x)
    # A plain copy can be ten times slower at some distances between its arrays, so take the better of two.
    spare = np.empty(output.size + 1024, dtype)
    copies = [partial(np.copyto, spare[at : at + output.size], output.ravel()) for at in (0, 528)]
    ours, *plain = race(interpreter.invoke, *copies, seconds=0.3)
    return ours / min(plain)


def main(threads):
    ratios = []
    print(f"{'bytes':>32}", *(f"{size:>11,}" for size in SIZES))
    for operator, dtype, channels in itertools.product(OPERATORS, (np.int8, np.float32), (1, 3, 64)):
        ratios += (row := [ratio(operator, size, channels, dtype, threads) for size in SIZES])
        print(f"{operator:11}{dtype.__name__:9}{channels:3} channels", *(f"{each:11.2f}" for each in row))
    print(
        f"times a plain copy: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
