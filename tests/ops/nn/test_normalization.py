import numpy as np
import pytest

from codes import ORACLES, Codes
from oracles import assert_same, run_litert, run_minirt
from samples import Samples, assert_refused, zeros


def test_l2_of_floats(backend):
    samples = Samples()
    samples.add(np.float32([[0, 1], [0, 0]]), "L2_NORMALIZATION", np.float32([[0, 4], [0, 0]]))
    samples.add(None, "L2_NORMALIZATION", samples.array((2, 3, 37)))
    samples.check(backend, run_litert)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_l2_of_codes(dtype, backend):
    codes = Codes(dtype)
    for shape in ((600, 1), (300, 3), (4, 500)):
        codes.add(None, "L2_NORMALIZATION", codes.tensor(*shape))
    codes.check(backend, ORACLES[dtype])


@pytest.mark.parametrize("radius", [0, 2, 2**31 - 1])
def test_local_response(radius, backend):
    """Against TensorFlow's definition: LiteRT's reference kernel drops each window's last channel."""
    samples = Samples()
    x = samples.array((1, 2, 3, 7))
    samples.add(None, "LOCAL_RESPONSE_NORMALIZATION", x, radius=radius, bias=2, alpha=0.3, beta=0.75)
    near = np.abs(np.arange(7)[:, None] - np.arange(7)) <= radius
    (actual,) = run_minirt(samples.builder, [x], backend)
    assert_same(actual, x / (2 + 0.3 * (x**2 @ near)) ** 0.75)


def test_refusals(backend):
    assert_refused("radius is -1", backend, "LOCAL_RESPONSE_NORMALIZATION", zeros(1, 1, 1, 2), radius=-1)
    assert_refused("fused activation", backend, "L2_NORMALIZATION", zeros(2), activation="RELU")
