import numpy as np
import pytest

from oracles import run_litert, run_micro
from samples import Samples, assert_refused, iota, zeros

MODES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
# Growing by whole and odd factors, shrinking, doing both, and single pixels.
SIZES = [((2, 3, 4, 3), [6, 16]), ((1, 5, 4, 21), [17, 9]), ((1, 9, 11, 1), [4, 5]), ((1, 8, 1, 2), [1, 7])]


@pytest.mark.parametrize("operator", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize(
    ("dtype", "oracle"),
    [("float32", run_micro), ("int8", run_micro), ("uint8", run_litert), ("int16", run_litert)],
)
def test_agrees_with_the_references(backend, operator, dtype, oracle):
    samples = Samples()
    for shape, size in SIZES:
        x = samples.feed(samples.array(shape, dtype))
        for mode in MODES:
            samples.add(None, operator, x, size, **mode)
    samples.check(backend, oracle)


def test_known_answers(backend):
    samples, x = Samples(), iota(1, 2, 2, 1)
    samples.add(x.repeat(2, 1).repeat(3, 2), "RESIZE_NEAREST_NEIGHBOR", x, samples.feed([4, 6], np.int32))
    row, halves = np.int8([-1, 0, 1]).reshape(1, 1, 3, 1), np.int8([-1, -1, 0, 1, 1]).reshape(1, 1, 5, 1)
    samples.add(halves, "RESIZE_BILINEAR", row, [1, 5], align_corners=True)  # ties go away from zero
    samples.add(zeros(0, 3, 3, 1), "RESIZE_BILINEAR", zeros(0, 2, 2, 1), [3, 3])
    samples.check(backend)


def test_a_rounded_step_never_leaves_the_image(backend):
    """The 10-bit step of 2/1200 rounds up, so the last positions lie past the last pixel."""
    samples, x = Samples(), np.int8([7, 7, -9, -9]).reshape(1, 2, 2, 1)
    samples.add(x.repeat(600, 2), "RESIZE_BILINEAR", x, [2, 1200])
    samples.check(backend)


@pytest.mark.parametrize(
    ("x", "size", "options", "message"),
    [
        (zeros(1, 2, 2, 1), [0, 2], {}, "must be positive"),
        (zeros(1, 2, 2, 1), [2**20, 2**20], {}, "over the limit"),
        (zeros(1, 0, 2, 1), [2, 2], {}, "no pixels"),
        (zeros(2, 2), [2, 2], {}, "needs rank 4"),
        (zeros(1, 2, 2, 1), [2, 2], MODES[1] | MODES[2], "cannot both be set"),
    ],
)
def test_refuses(backend, x, size, options, message):
    assert_refused(message, backend, "RESIZE_BILINEAR", x, size, **options)
