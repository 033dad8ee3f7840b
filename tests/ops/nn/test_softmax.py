import numpy as np
import pytest

import minirt
from codes import ORACLES, Codes
from oracles import run_litert
from samples import Samples, assert_refused, zeros

SHAPES = [(1,), (90, 2), (2, 5, 12), (3, 301)]


def test_floats(backend):
    samples = Samples()
    for shape, beta in zip(SHAPES, (1, 0.3, 2, 1), strict=True):
        x = samples.feed(samples.array(shape) * 5 + 100)
        samples.add(None, "SOFTMAX", x, beta=beta)
        samples.add(None, "LOG_SOFTMAX", x)
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ORACLES)
def test_codes(dtype, backend):
    codes = Codes(dtype)
    for shape, width, beta in zip(SHAPES, (2, 9, 200, 30), (1, 0.3, 1, 2), strict=True):
        x = codes.tensor(*shape, quantization=codes.quantization(width / 2, width))
        codes.add(None, "SOFTMAX", x, beta=beta)
        if dtype != "int16":
            codes.add(None, "LOG_SOFTMAX", x)
    if dtype == "int8":
        codes.add(None, "SOFTMAX", x, dtype="int16", quantization=(2**-16, -32768))
    codes.check(backend, ORACLES[dtype])


def test_rows_whose_sums_overflow_in_the_other_runtimes(backend):
    samples = Samples()
    for count in (512, 5000):
        x = samples.feed(np.zeros(count), "int8", (0.1, 0))
        samples.add(np.full(count, -128, np.int8), "SOFTMAX", x)
        samples.add(np.full(count, 127 - round(16 * np.log(count)), np.int8), "LOG_SOFTMAX", x)
    samples.add(np.zeros(70000, np.int16), "SOFTMAX", samples.feed(np.zeros(70000), "int16", (0.1, 0)))
    samples.check(backend)


def test_refusals(backend):
    assert_refused("needs an axis", backend, "SOFTMAX", zeros())
    with pytest.raises(minirt.ModelError, match=r"needs 0\.00390625 and -128"):
        Samples().add(None, "SOFTMAX", np.int8([1, 2]), quantization=(0.1, 0))
