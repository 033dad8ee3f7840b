from functools import partial

import numpy as np
import pytest

from layers import ACTIVATIONS, SCHEMES, Layers
from minirt import Builder
from minirt.schema import ModelError, Options, Quantization
from oracles import assert_same, run_litert, run_minirt


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fully_connected(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    for position in range(3):
        depth, units = (2 * size for size in layers.sizes(2, 1, 35))
        x = layers.input([*layers.sizes(position, 1, 4), depth])
        weights, bias = layers.parameters(x, [units, depth], 0, constant=position != 1)
        layers.add(
            "FULLY_CONNECTED",
            *(x, weights, None if position == 2 else bias),
            activation=layers.pick(*ACTIVATIONS),
            keep_num_dims=layers.pick(True, False),
            asymmetric_quantize_inputs=position > 0,
            quantized_bias_type=layers.scheme.bias,
        )
    layers.check(backend)


@pytest.mark.parametrize("scheme", ["int8", "uint8", "int4_per_channel", "int16", "int16_bias32"])
def test_rounding_on_many_outputs(scheme, backend):
    """The runtimes' ways to round differ on only a few outputs in a thousand."""
    layers = Layers(scheme)
    x = layers.input([500, 8])
    layers.add("FULLY_CONNECTED", x, *layers.parameters(x, [32, 8], 0))
    layers.check(backend)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_a_hybrid_row_of_zeros_gives_the_bias(asymmetric, backend):
    b = Builder()
    weights = b.constant(np.int8([[1, 2]]), quantization=(0.5, 0))
    b.output(b.fully_connected(b.input([2, 2]), weights, [3.0], asymmetric_quantize_inputs=asymmetric))
    (y,) = run_minirt(b, [np.float32([[0, 0], [0, 4]])], backend)
    assert_same(y, np.float32([[3], [7]]))


def test_hybrid_weights_with_a_zero_point_are_refused():
    b = Builder()
    with pytest.raises(ModelError, match="quantize it symmetrically"):
        b.fully_connected(b.input([1, 2]), b.constant(np.int8([[1, 2]]), quantization=(0.5, 3)))


def test_float16_weights(backend):
    b = Builder()
    b.output(b.fully_connected(b.input([1, 2]), np.float16([[0.5, 2], [1, -1]]), None))
    assert run_minirt(b, [np.float32([[2, 3]])], backend)[0].tolist() == [[7, -1]]


def test_inputs_on_a_grid_break_ties_as_in_litert(backend):
    """As those from a quantized embedding do. Half of the rows have a symmetric range."""
    layers = Layers("hybrid")
    codes = layers.rng.integers(-100, 101, (200, 19))
    codes[::2, :2] = -100, 100
    x = layers.feed(np.float32(codes) * np.float32(0.00039))
    weights = layers.builder.constant(np.eye(19, dtype=np.int8), quantization=(1.0, 0))
    layers.add("FULLY_CONNECTED", x, weights, None, asymmetric_quantize_inputs=True)
    layers.check(backend)


def test_blockwise_weights(backend):
    layers = Layers("hybrid_int4")
    b, rng = layers.builder, layers.rng
    scales = b.constant(rng.uniform(0.01, 0.1, (5, 3)).astype(np.float16))
    details = Options("BlockwiseQuantization", scales=scales.index, zero_points=-1, block_size=32)
    weights = b.constant(rng.integers(-8, 8, (5, 96)), "INT4", quantization=Quantization(details=details))
    layers.add("FULLY_CONNECTED", layers.input([4, 96]), weights, rng.random(5, np.float32))
    layers.check(backend, partial(run_litert, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"))


def test_blocks_that_span_rows_are_refused():
    b = Builder()
    scales = b.constant(np.ones((2, 2), np.float16))
    details = Options("BlockwiseQuantization", scales=scales.index, block_size=32, block_shape=(2, 16))
    weights = b.constant(np.ones((2, 64), int), "INT4", quantization=Quantization(details=details))
    with pytest.raises(ModelError, match=r"blocks of \[2, 16\]"):
        b.fully_connected(b.input([1, 64]), weights, None)


def test_shuffled_weights(backend):
    layers = Layers("uint8")
    b, rng = layers.builder, layers.rng
    x = layers.feed(rng.integers(0, 256, (4, 32), np.uint8), (2**-7, 128))
    weights = b.constant(rng.integers(0, 256, (8, 32), np.uint8), quantization=(2**-7, 128))
    bias = b.constant(rng.integers(-999, 999, 8, np.int32), quantization=(2**-14, 0))
    y, _ = b.fully_connected(
        *(x, weights, bias),
        weights_format="SHUFFLED4x16INT8",
        outputs=2,
        dtype=[np.int16, np.uint8],
        quantization=[(2**-11, 0), (1, 0)],
    )
    b.output(y)
    layers.check(backend)


@pytest.mark.parametrize(("shape", "keep"), [([2, 5], False), ([3, 2], True)])
def test_rows_of_the_wrong_length_are_refused(shape, keep):
    b = Builder()
    with pytest.raises(ModelError, match="takes rows of 3"):
        b.fully_connected(b.input(shape), np.ones((4, 3), np.float32), keep_num_dims=keep)
