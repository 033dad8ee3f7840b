import numpy as np
import pytest

from dead_channels import layer, picture, random_network
from minirt import schema
from minirt.analysis import shrink_model
from minirt.models import drop_constant_channels
from oracles import micro_runner, minirt_runner, random_array


def channels(model):
    graph = model.subgraphs[0]
    return [graph.tensors[operator.outputs[0]].shape[-1] for operator in graph.operators]


def dropped(b, multiple=1, runner=lambda data: minirt_runner(data, "numpy")):
    """The edited model, once it has answered as the original does on random and extreme inputs."""
    model, rng = b.build(), np.random.default_rng(1)
    edited = drop_constant_channels(model, multiple)
    assert schema.dump(model) == b.to_bytes()
    x = model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]]
    ends = np.array([np.iinfo(x.dtype).min, np.iinfo(x.dtype).max], x.dtype)
    inputs = [random_array(rng, x.shape, x.dtype), *(np.full(x.shape, end) for end in ends)]
    before, after = runner(b.to_bytes()), runner(schema.dump(edited))
    for values in inputs + [rng.choice(ends, x.shape) for _ in range(4)]:
        np.testing.assert_equal(after([values]), before([values]))
    return edited


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(("multiple", "kept"), [(1, 5), (3, 6), (8, 8)])
def test_constants_go_into_the_next_bias(dtype, multiple, kept):
    rng, (b, x) = np.random.default_rng(0), picture(dtype)
    x = layer(b, rng, "CONV_2D", x, (8, 3, 3, 3), dead=(1, 2, 6))
    b.output(layer(b, rng, "CONV_2D", x, (4, 3, 3, 8), dead=(0,), padding="VALID"))
    b.signature()
    edited = dropped(b, multiple, micro_runner)
    assert channels(edited) == [kept, 4]
    assert edited.signature_defs[0].outputs[0].tensor_index == edited.subgraphs[0].outputs[0]


def test_only_zeros_are_dropped_before_a_padded_window():
    rng, (b, x) = np.random.default_rng(0), picture()
    weights = b.constant(np.ones((4, 1, 1, 3), np.int8), quantization=([1e-6, 1e-6, 0.1, 0.1], 0))
    x = b.conv_2d(x, weights, [-1.0, 1.0, 0.0, 0.0], activation="RELU", quantization=(0.05, -128))
    b.output(layer(b, rng, "CONV_2D", x, (4, 3, 3, 4), padding="SAME"))
    assert channels(dropped(b)) == [3, 4]


def test_channels_that_only_dropped_ones_read_go_too():
    rng, (b, x) = np.random.default_rng(0), picture()
    x = layer(b, rng, "CONV_2D", x, (8, 1, 1, 3))
    x = layer(b, rng, "DEPTHWISE_CONV_2D", x, (1, 3, 3, 8), dead=(0, 7))
    x = b.reshape(b.max_pool_2d(b.logistic(x), filter=2, stride=2), [1, 72])
    b.output(b.fully_connected(x, b.constant(random_array(rng, (2, 72), np.int8), quantization=(1e-3, 0))))
    assert channels(dropped(b, runner=micro_runner)) == [6, 6, 6, 6, 54, 2]


def test_what_cannot_be_improved_is_returned_as_it_is():
    rng, (b, x) = np.random.default_rng(0), picture()
    x = b.op("Unknown", layer(b, rng, "CONV_2D", x, (8, 1, 1, 3), dead=(0,)), shape=(1, 6, 6, 8))
    b.output(layer(b, rng, "CONV_2D", x, (4, 1, 1, 8), dead=(0,)))
    model = b.build()
    assert drop_constant_channels(model) is model


def test_random_networks_keep_their_answers():
    narrowed = 0
    for seed in range(30):
        b = random_network(seed)
        narrowed += channels(dropped(b, 1 + seed % 2)) != channels(b.model)
    assert narrowed > 20


def test_shrink_drops_them():
    rng, (b, x) = np.random.default_rng(0), picture()
    b.output(
        layer(b, rng, "CONV_2D", layer(b, rng, "CONV_2D", x, (64, 3, 3, 3), dead=range(60)), (32, 1, 1, 64))
    )
    shrunk = shrink_model(b.to_bytes())
    assert shrunk.after.flash_bytes < shrunk.before.flash_bytes / 2
