import numpy as np
import pytest

from codes import Codes
from minirt.ops.elementwise.comparison import COMPARISONS
from oracles import run_litert
from samples import Samples, assert_refused, iota, zeros


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_plain_numbers(dtype, backend):
    samples = Samples()
    a, b = (samples.feed(samples.rng.integers(-2, 3, shape), dtype) for shape in ((3, 1, 9), (4, 9)))
    for operator in (*COMPARISONS, "MAXIMUM", "MINIMUM"):
        samples.add(None, operator, a, b)
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_codes(dtype, backend):
    codes = Codes(dtype)
    shared = codes.quantization() if dtype == "int16" else None
    a, b = codes.tensor(99, 1, quantization=shared), codes.tensor(99, quantization=shared)
    for operator in COMPARISONS:
        codes.add(None, operator, a, b)
    codes.check(backend, run_litert)


def test_int16_codes_are_ordered_by_their_real_values(backend):
    samples = Samples()
    a, b = samples.feed([3, 3], "int16", (1.0, 0)), samples.feed([5, 7], "int16", (0.5, 0))
    samples.add(np.array([False, True]), "LESS", a, b)
    samples.check(backend)


def test_strings_and_nan(backend):
    samples = Samples()
    samples.add(np.array([True, False]), "EQUAL", np.array([b"a", b"b"], object), np.array([b"a"], object))
    samples.add(np.float32([1, np.nan]), "MAXIMUM", np.float32([np.nan, 1]), np.float32([1, np.nan]))
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_select(dtype, backend):
    samples = Samples()
    a, b = (samples.feed(samples.array((3, 3), dtype)) for _ in range(2))
    for operator in ("SELECT", "SELECT_V2"):
        for shape in ((), (3,), (3, 3)):
            samples.add(None, operator, samples.array(shape, "bool"), a, b)
    samples.check(backend, run_litert)


def test_refusals(backend):
    assert_refused("is int32", backend, "SELECT_V2", iota(2), zeros(2), zeros(2))
    assert_refused("is bool", backend, "LESS", iota(2) > 0, iota(2) > 0)
