"""Arithmetic on two tensors, divisions and powers included."""

import numpy as np
import pytest

from codes import ORACLES, Codes
from oracles import run_litert, run_micro
from samples import Samples, assert_refused, iota, zeros

BROADCASTS = [((2, 3, 17), (2, 3, 17)), ((2, 1, 5), (3, 1)), ((), (7,)), ((2, 1, 2, 1, 3), (2, 2, 3))]
ACTIVATIONS = ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_plain_numbers(dtype, backend):
    samples = Samples()

    def operand(shape):
        return samples.feed(samples.rng.uniform(1, 9, shape) * samples.rng.choice([-1, 1], shape), dtype)

    for shapes, activation in zip(BROADCASTS, ACTIVATIONS, strict=True):
        a, b = map(operand, shapes)
        for operator in ("ADD", "SUB", "MUL", "DIV"):
            samples.add(None, operator, a, b, activation=activation)
        for operator in ("SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
            samples.add(None, operator, a, b)
    samples.add(None, "ADD_N", a, a, operand(a.shape))
    for exponent in (0, 2, 3, samples.builder.abs(b)):
        samples.add(None, "POW", a, exponent)
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ORACLES)
def test_codes(dtype, backend):
    codes = Codes(dtype)
    for shapes, activation in zip([((8, 99), (8, 99)), ((40, 1), (30,))] * 2, ACTIVATIONS, strict=True):
        a, b = (codes.tensor(*shape) for shape in shapes)
        for operator in ("ADD", "SUB", "MUL"):
            codes.rescaled(operator, a, b, activation=activation)
    if dtype != "uint8":
        codes.rescaled("SQUARED_DIFFERENCE", a, b)
    codes.check(backend, ORACLES[dtype])


@pytest.mark.parametrize("dtype", ORACLES)
def test_dividing_codes(dtype, backend):
    """Every quotient is over one output step; under that, both oracles garble it."""
    codes = Codes(dtype)
    top = np.iinfo(dtype).max
    dividends = codes.feed(codes.rng.integers(top // 2, top, 200), dtype, (0.3, 3 * (dtype != "int16")))
    divisors = codes.feed(codes.array((40, 1), dtype) | 1, quantization=(0.07, 0))
    codes.add(None, "DIV", dividends, divisors, quantization=(0.11, 0))
    codes.check(backend, run_micro if dtype == "int8" else run_litert)


def test_small_quotients_round_to_zero(backend):
    samples = Samples()
    a, b = (samples.feed(codes, "int8", (1 / 32, 0)) for codes in ([1, -1, 1], [4, 8, 127]))
    samples.add(np.int8([0, 0, 0]), "DIV", a, b, quantization=(1.0, 0))
    samples.check(backend)


def test_adding_many_int8_tensors(backend):
    codes = Codes("int8")
    codes.rescaled("ADD_N", *(codes.tensor(99, quantization=(0.02, 0)) for _ in range(3)))
    codes.check(backend, run_micro)


def test_sums_take_the_zero_point_once_for_each_term(backend):
    samples = Samples()
    a, b, row = (samples.feed(codes, "int8", (1.0, -128)) for codes in ([-127], [-126], [-127, -126, -125]))
    samples.add(np.int8([-125]), "ADD_N", a, b, quantization=(1.0, -128))
    samples.add(np.int8([-127, -125, -122]), "CUMSUM", row, np.int32(0), quantization=(1.0, -128))
    samples.check(backend)


def test_a_difference_that_calibration_saw_as_zero(backend):
    samples = Samples()
    a, b = (samples.feed(codes, "int16", (1e-4, 0)) for codes in ([5, 5, 5], [5, 4, 9]))
    samples.add(np.int16([0, 32767, -32768]), "SUB", a, b, quantization=(3.6e-43, 0))
    a, b = (samples.feed(codes, "int8", (0.04, 0)) for codes in ([5, 127, -128], [5, -128, 127]))
    samples.add(np.int8([0, 127, -128]), "SUB", a, b, quantization=(7.8e-9, 0))
    samples.check(backend)


def test_the_ways_to_divide_integers(backend):
    samples = Samples()
    a, b = samples.feed([7, -7, 7, -7, -(2**31)], "int32"), samples.feed([2, 2, -2, -2, -1], "int32")
    samples.add(np.int32([3, -3, -3, 3, -(2**31)]), "DIV", a, b)
    samples.add(np.int32([3, -4, -4, 3, -(2**31)]), "FLOOR_DIV", a, b)
    samples.add(np.int32([1, 1, -1, -1, 0]), "FLOOR_MOD", a, b)
    samples.check(backend)


def test_complex_and_empty_tensors(backend):
    samples = Samples()
    samples.add(np.complex64([-5 + 10j]), "MUL", np.complex64([1 + 2j]), np.complex64([3 + 4j]))
    samples.add(zeros(0, 3), "ADD", zeros(0, 1), zeros(3))
    samples.check(backend)


@pytest.mark.parametrize(
    ("message", "operator", "a", "b"),
    [
        ("division by zero", "DIV", iota(3), iota(3)),
        ("division by zero", "FLOOR_DIV", iota(3), iota(3)),
        ("division by zero", "FLOOR_MOD", iota(3), iota(3)),
        ("negative exponent", "POW", iota(3), iota(3) - 1),
        ("do not broadcast", "ADD", zeros(2, 3), zeros(2)),
        ("must be float32", "MUL", zeros(3), iota(3)),
    ],
)
def test_refusals(message, operator, a, b, backend):
    assert_refused(message, backend, operator, a, b)
