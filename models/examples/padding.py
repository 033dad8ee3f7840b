"""Write slice_pad_mirror.bin and runtime_pad.bin: `python -m minirt.models.examples.padding FOLDER`."""

import sys
from pathlib import Path

import numpy as np

from ..builder import Builder


def slice_pad_mirror() -> Builder:
    """Take the middle of a 4x4 matrix, add a column of zeros to each side, and reflect the top and bottom."""
    b = Builder()
    x = b.input((4, 4), np.float32, name="x")
    middle = b.slice(x, [1, 1], [2, 2], name="middle")
    padded = b.pad(middle, [[0, 0], [1, 1]], name="padded")
    b.output(b.mirror_pad(padded, [[1, 1], [0, 0]], mode="REFLECT"), name="y")
    b.signature()
    return b


def runtime_pad() -> Builder:
    """Pad a matrix by amounts that arrive with it, so the output is sized at each invocation."""
    b = Builder()
    x = b.input((2, 2), np.float32, name="x")
    paddings = b.input((2, 2), np.int32, name="paddings")
    b.output(b.pad(x, paddings), name="y")
    b.signature()
    return b


if __name__ == "__main__":
    for example in (slice_pad_mirror, runtime_pad):
        example().save(Path(sys.argv[1], f"{example.__name__}.bin"))
