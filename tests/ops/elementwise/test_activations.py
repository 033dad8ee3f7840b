"""RELU and its relatives, LOGISTIC and TANH."""

import numpy as np
import pytest

from codes import ORACLES, Codes
from oracles import run_litert, run_micro
from samples import Samples

RELUS = ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]


@pytest.mark.parametrize("reach", [1e-4, 4, 200])
def test_floats(reach, backend):
    samples = Samples()
    x = samples.feed(np.linspace(-reach, reach, 303).reshape(-1, 3), "float32")
    for operator in (*RELUS, "ELU", "GELU", "HARD_SWISH", "LOGISTIC", "TANH"):
        samples.add(None, operator, x)
    samples.add(None, "GELU", x, approximate=True)
    samples.add(None, "LEAKY_RELU", x, alpha=0.2)
    samples.add(None, "PRELU", x, samples.array(3))
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ORACLES)
def test_every_code(dtype, backend):
    codes = Codes(dtype)
    for width, alpha in ((1, 0.1), (10, -0.3), (100, 1.5)):
        x = codes.every_code(width / 2, width)
        codes.add(None, "LOGISTIC", x)
        codes.add(None, "TANH", x)
        codes.rescaled("RELU", x)
        codes.rescaled("LEAKY_RELU", x, alpha=alpha)
        if dtype != "int16":
            codes.rescaled("HARD_SWISH", x)
        if dtype == "int8":
            codes.rescaled("ELU", x)
    codes.add(None, "RELU", x)
    slopes = codes.feed(codes.array(9, dtype.replace("16", "8")), quantization=(0.004, 5))
    codes.rescaled("PRELU", codes.tensor(50, 9), slopes)
    codes.check(backend, ORACLES[dtype])


@pytest.mark.parametrize("dtype", ORACLES)
def test_every_code_where_micro_has_no_sound_kernel(dtype, backend):
    codes = Codes(dtype)
    x = codes.every_code()
    for operator in RELUS[: 2 if dtype == "int16" else None]:
        codes.rescaled(operator, x)
    for approximate in (False, True):
        codes.rescaled("GELU", x, approximate=approximate)
    codes.check(backend, run_litert)


def test_int16_sigmoids_at_scales_that_are_powers_of_two(backend):
    samples = Samples()
    for exponent in (-12, -11):
        x = samples.feed(np.arange(-32768, 32768), "int16", (2.0**exponent, 0))
        samples.add(None, "LOGISTIC", x)
        samples.add(None, "TANH", x)
    samples.check(backend, run_micro)


def test_an_unusual_output_scale_is_honoured(backend):
    samples = Samples()
    x = samples.feed([-128, 0, 127], "int8", (0.1, 0))
    samples.add(np.int8([0, 50, 100]), "LOGISTIC", x, quantization=(0.01, 0))
    samples.check(backend)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_negative_slope_rounds_as_micro_does(dtype, backend):
    codes = Codes(dtype)
    x = codes.every_code()
    for alpha in (-0.5, -0.3, -1.5):
        codes.add(None, "LEAKY_RELU", x, alpha=alpha, quantization=x.quantization)
        for ratio in (0.61, 0.83, 1.07, 1.9):
            codes.add(None, "LEAKY_RELU", x, alpha=alpha, quantization=(x.quantization[0] * ratio, 0))
    codes.check(backend, run_micro)
