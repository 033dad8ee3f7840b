import numpy as np
import pytest

from layers import ACTIVATIONS, PADDINGS, Layers
from minirt import Builder
from minirt.schema import ModelError
from oracles import run_minirt


@pytest.mark.parametrize("scheme", ["float", "int8", "uint8", "int16"])
def test_pooling(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    for operator in ["MAX_POOL_2D", "AVERAGE_POOL_2D"] + ["L2_POOL_2D"] * (scheme == "float"):
        for padding in PADDINGS:
            size = layers.sizes(2, 1, 6)
            cells = np.add(layers.sizes(2, 1, 8), size if padding == "VALID" else 0)
            x = layers.input([layers.pick(1, 2), *cells, layers.pick(1, 3, 20)])
            options = {"stride": layers.sizes(2, 1, 3), "activation": layers.pick(*ACTIVATIONS)}
            layers.add(operator, x, filter=size, padding=padding, quantization=x.quantization, **options)
    layers.check(backend)


@pytest.mark.parametrize(
    ("dtype", "cells"),
    [(np.int8, 6), (np.uint8, 49), (np.uint8, 255), (np.int8, 300), (np.int16, 2), (np.int16, 82)],
)
def test_an_average_rounds_ties_away_from_zero(dtype, cells, backend):
    limits = np.iinfo(dtype)
    levels = np.linspace(limits.min, limits.max - 1, 100).astype(dtype)
    # Every remainder, above each level.
    x = (levels[:, None, None, None] + np.tri(cells, dtype=dtype)).astype(dtype)
    b = Builder()
    b.output(
        b.average_pool_2d(b.input(x.shape, dtype, quantization=(1, 0)), filter=(1, cells), padding="VALID")
    )
    sums = x.sum(2, np.int64, keepdims=True)
    np.testing.assert_array_equal(
        *run_minirt(b, [x], backend), np.sign(sums) * ((abs(sums) + cells // 2) // cells)
    )


@pytest.mark.parametrize(("operator", "expected"), [("MAX_POOL_2D", -2), ("AVERAGE_POOL_2D", -3)])
def test_padding_is_ignored_however_wide(operator, expected, backend):
    b = Builder()
    b.output(b.op(operator, b.input([1, 1, 2, 1]), filter=2**30, padding="SAME"))
    (y,) = run_minirt(b, [np.float32([-2, -4]).reshape(1, 1, 2, 1)], backend)
    assert y.ravel().tolist() == [expected, expected]


def test_an_empty_window_is_refused():
    b = Builder()
    with pytest.raises(ModelError, match=r"MAX_POOL_2D.*size must be"):
        b.max_pool_2d(b.input([1, 2, 2, 1]), filter=0)
