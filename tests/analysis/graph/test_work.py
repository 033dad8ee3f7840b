import numpy as np
import pytest

from minirt import Builder
from minirt.analysis.graph.work import total_multiply_accumulates


def ones(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("shape", "layer", "expected"),
    [
        ((1, 8, 8, 3), lambda b, x: b.conv_2d(x, ones(5, 3, 3, 3), ones(5), padding="VALID"), 36 * 5 * 27),
        (
            (1, 8, 8, 3),
            lambda b, x: b.depthwise_conv_2d(x, ones(1, 3, 3, 6), ones(6), padding="SAME"),
            64 * 54,
        ),
        ((4, 10), lambda b, x: b.fully_connected(x, ones(7, 10), None), 4 * 70),
        ((2, 5, 3), lambda b, x: b.op("BATCH_MATMUL", x, ones(3, 4), shape=(2, 5, 4)), 2 * 5 * 3 * 4),
        (
            (1, 4, 4, 2),
            lambda b, x: b.op("TRANSPOSE_CONV", [1, 8, 8, 5], ones(5, 3, 3, 2), x, shape=(1, 8, 8, 5)),
            1440,
        ),
        ((4, 10), lambda b, x: b.relu(x), 0),
    ],
)
def test_multiply_accumulates(shape, layer, expected):
    builder = Builder()
    builder.output(layer(builder, builder.input(shape)))
    assert total_multiply_accumulates(builder.build()) == expected
