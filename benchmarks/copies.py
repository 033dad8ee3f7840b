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
AXES = {"rows and columns": (1, 2), "channels": (3,), "all three": (1, 2, 3)}
CHANNELS = 1, 3, 6, 24, 64


def border(x, axes):
    """A mirror can be no wider than its axis."""
    return [[min(n, size - 1) if axis in axes else 0 for n in (2, 3)] for axis, size in enumerate(x.shape)]


def sliced(b, x, axes):
    begin = [1 if axis in axes and size > 1 else 0 for axis, size in enumerate(x.shape)]
    return b.slice(x, begin, [-1] * len(begin))


OPERATORS = {
    "SLICE": sliced,
    "PAD": lambda b, x, axes: b.pad(x, [[2, 3] if axis in axes else [0, 0] for axis in range(4)]),
    "MIRROR_PAD": lambda b, x, axes: b.mirror_pad(x, border(x, axes), mode="REFLECT"),
}


def ratio(operator, axes, nbytes, channels, dtype, threads):
    side = round(math.sqrt(nbytes / channels / dtype().itemsize))
    x, b = np.ones((1, side, side, channels), dtype), Builder()
    b.output(OPERATORS[operator](b, b.input(x.shape, dtype), AXES[axes]))
    interpreter = Interpreter(model_content=b.build(), num_threads=threads)
    output = interpreter(x)
    # A plain copy can be ten times slower at some distances between its arrays, so take the better of two.
    spare = np.empty(output.size + 1024, dtype)
    copies = [partial(np.copyto, spare[at : at + output.size], output.ravel()) for at in (0, 528)]
    ours, *plain = race(interpreter.invoke, *copies, seconds=0.1)
    return ours / min(plain)


def main(threads):
    ratios = []
    print(f"{'bytes':>49}", *(f"{size:>11,}" for size in SIZES))
    for operator, axes, dtype, channels in itertools.product(
        OPERATORS, AXES, (np.int8, np.float32), CHANNELS
    ):
        ratios += (row := [ratio(operator, axes, size, channels, dtype, threads) for size in SIZES])
        label = f"{operator:11}{axes:17}{dtype.__name__:9}{channels:3} channels"
        print(label, *(f"{each:11.2f}" for each in row))
    print(
        f"times a plain copy: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
