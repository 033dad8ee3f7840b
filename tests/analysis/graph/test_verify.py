import numpy as np
import pytest

from arenas import Network
from minirt import Builder, ModelError, schema
from minirt.analysis import shrink_model
from minirt.analysis.graph.verify import verify
from oracles import run_micro


def test_rounding_does_not_reject_a_model_whose_outputs_are_small_differences():
    net = Network(np.float32, (1, 40, 9, 3))
    wide = net.conv(net.image, 61)
    weights = net.rng.normal(size=(5, 3, 3, 61)).astype(np.float32)
    x, y = (
        net.conv_2d(wide, each, np.zeros(5, np.float32), padding="SAME")
        for each in (weights, weights * 1.0001)
    )
    model = net.finish(net.max_pool_2d(net.sub(x, y), filter=2, stride=2))
    shrunk = shrink_model(model, max_extra_work=1)
    assert "stripes" in str(shrunk.changes)
    inputs = [net.rng.random((1, 40, 9, 3), np.float32)]
    np.testing.assert_array_equal(run_micro(shrunk.data, inputs), run_micro(schema.dump(model), inputs))


def model_of(function):
    b = Builder()
    b.output(function(b, b.input([20, 2])))
    return b.build()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda b, x: b.mul(x, np.float32([1e6, 1])), lambda b, x: b.mul(x, np.float32([1e6, 2]))),
        (lambda b, x: b.mul(x, 0.5), lambda b, x: b.relu(b.mul(x, 0.5))),
    ],
    ids=["beside a large value", "on negative inputs"],
)
def test_a_wrong_rewrite_is_refused(right, wrong):
    with pytest.raises(ModelError, match="answers differently"):
        verify(model_of(right), model_of(wrong))


def test_outputs_that_are_all_nan_prove_nothing():
    model = model_of(lambda b, x: b.mul(x, np.nan))
    with pytest.raises(ModelError, match="cannot be checked"):
        verify(model, model)
