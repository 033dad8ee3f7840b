import itertools

import numpy as np
import pytest

from layers import Layers
from minirt import Builder
from minirt.schema import ModelError
from oracles import run_minirt

BATCHES = [([], []), ([2, 1], [3]), ([2], []), ([], [2])]


@pytest.mark.parametrize("scheme", ["float", "int8", "int16", "hybrid_per_tensor"])
def test_batch_matmul(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    for (left, right), (adj_x, adj_y) in zip(
        BATCHES, itertools.product([False, True], repeat=2), strict=True
    ):
        rows, depth, columns = layers.sizes(3, 1, 20)
        x = layers.input(left + ([depth, rows] if adj_x else [rows, depth]))
        shape = right + ([columns, depth] if adj_y else [depth, columns])
        y = layers.parameters(x, shape, 0)[0] if "hybrid" in scheme else layers.input(shape)
        quantization = x.quantization and (x.quantization[0] * 8, x.quantization[1])
        options = {"adj_x": adj_x, "adj_y": adj_y, "asymmetric_quantize_inputs": layers.pick(True, False)}
        layers.add("BATCH_MATMUL", x, y, quantization=quantization, **options)
    layers.check(backend)


def test_an_int32_output_is_the_raw_product(backend):
    layers = Layers("int8")
    layers.add(
        "BATCH_MATMUL", layers.input([2, 3, 4]), layers.input([4, 5]), dtype=np.int32, quantization=None
    )
    x, y = layers.inputs
    np.testing.assert_array_equal(*run_minirt(layers.builder, [x, y], backend), x.astype(np.int32) @ y)


@pytest.mark.parametrize("shapes", [([2, 3], [4, 2]), ([2, 2, 3], [3, 3, 2]), ([3], [3, 2])])
def test_shapes_that_do_not_multiply_are_refused(shapes):
    b = Builder()
    with pytest.raises(ModelError, match=r"BATCH_MATMUL.*shape"):
        b.batch_matmul(*map(b.input, shapes))
