import itertools

import numpy as np
import pytest

from codes import ORACLES, Codes
from oracles import run_litert, run_micro
from samples import Samples, assert_refused, zeros

AXES = [([1, 2], True), ([-1], False), ([0, 2, 0], False), ([0, 1, 2, 3], False)]
DIRECTIONS = [{"exclusive": a, "reverse": b} for a, b in itertools.product([False, True], repeat=2)]


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64", "bool"])
def test_plain_values(dtype, backend):
    samples = Samples()
    x = samples.feed(
        samples.rng.uniform(-3, 3, (2, 2, 2, 3)) if dtype != "bool" else samples.array((2,) * 4, dtype), dtype
    )
    operators = "REDUCE_ANY REDUCE_ALL" if dtype == "bool" else "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD"
    for operator, (axes, keep_dims) in itertools.product(operators.split(), [*AXES, ([], False)]):
        samples.add(None, operator, x, axes, keep_dims=keep_dims)
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ORACLES)
def test_codes(dtype, backend):
    codes = Codes(dtype)
    x = codes.tensor(3, 5, 7, 18)
    for axes, keep_dims in AXES:
        codes.rescaled("MEAN", x, axes, keep_dims=keep_dims)
        codes.add(None, "SUM", x, axes, keep_dims=keep_dims, quantization=codes.quantization(100, 500))
    codes.check(backend, ORACLES[dtype])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_products_and_extremes_of_codes(dtype, backend):
    codes = Codes(dtype)
    x = codes.tensor(2, 30, 1, 3, quantization=codes.quantization(2, 4))
    for axes in ([2], [0], [3, 0]):
        codes.rescaled("REDUCE_PROD", x, axes)
    codes.add(None, "REDUCE_MAX", x, [1])
    codes.check(backend, run_litert)


def test_empty_tensors_and_axes_given_at_run_time(backend):
    samples = Samples()
    for operator in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        samples.add(None, operator, zeros(2, 0), [1])
    samples.add(zeros(0), "MEAN", zeros(2, 0), [0])
    samples.add(
        np.float32([3, 7]), "SUM", np.float32([[1, 2], [3, 4]]), samples.feed([1], "int32"), shape=(2,)
    )
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "bool"])
def test_the_first_extreme_wins(dtype, backend):
    samples = Samples()
    x = samples.feed(samples.rng.integers(0, 4, (3, 5, 21)), dtype)
    for operator in ("ARG_MAX", "ARG_MIN"):
        samples.add(None, operator, x, [1], output_type="INT32")
        samples.add(None, operator, x, -1, output_type="INT64")
    samples.check(backend, run_litert)


def test_nan_is_never_the_extreme(backend):
    samples = Samples()
    x = np.float32([[np.nan, 1, 2], [np.nan] * 3, [np.nan, -np.inf, np.nan]])
    samples.add(np.int32([2, 0, 1]), "ARG_MAX", x, 1)
    samples.check(backend, run_litert)


def test_cumsum(backend):
    samples = Samples()
    for direction, (dtype, axis) in itertools.product(DIRECTIONS, [("float32", 0), ("int32", -1)]):
        samples.add(None, "CUMSUM", samples.array((4, 5), dtype), axis, **direction)
    samples.add(None, "CUMSUM", samples.array((2, 100)), 1, reverse=True)
    samples.check(backend, run_litert)


def test_cumsum_of_codes(backend):
    codes = Codes("int8")
    for direction in DIRECTIONS:
        codes.rescaled("CUMSUM", codes.tensor(20, 4, quantization=(0.03, 0)), 1, **direction)
    codes.check(backend, run_micro)


def test_refusals(backend):
    assert_refused("axis 2 is out of range", backend, "MEAN", zeros(2, 3), [2])
    assert_refused("is empty", backend, "ARG_MAX", zeros(2, 0), [1])
    assert_refused("needs 1", backend, "CUMSUM", zeros(2, 3), [0, 1])


def test_cumsum_of_a_long_axis(backend):
    samples = Samples()
    for shape in ((2, 5000), (1, 128)):
        x = samples.array(shape, "int32")
        samples.add(x.cumsum(1, np.int32), "CUMSUM", x, 1)
        samples.add(None, "CUMSUM", x, 1, reverse=True, exclusive=True)
    samples.check(backend, run_litert)
