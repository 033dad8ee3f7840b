import numpy as np
import pytest

from arenas import Network, random_inputs
from minirt import schema
from minirt.analysis.graph.prepared import prepare_nodes
from minirt.analysis.shrink.rewrite import striped
from minirt.analysis.shrink.stripes import Run, as_layer
from oracles import assert_same, run_litert, run_micro, run_minirt


def residual(net, x):
    x = net.conv(x, 4)
    return net.add(x, net.depthwise(net.conv(x, 4, size=1)), quantization=net.scale)


def two_outputs(net, x):
    x = net.conv(x, 4)
    return x, net.depthwise(x, stride=2)


LAYERS = {
    "strided": lambda net, x: net.conv(net.conv(x, 4, stride=2), 2, size=4),
    "dilated": lambda net, x: net.depthwise(net.conv(x, 4, dilation=2), dilation=3),
    "skipping": lambda net, x: net.conv(net.conv(x, 4, padding="VALID"), 4, size=1, stride=2),
    "padded": lambda net, x: net.conv(net.pad(x, [[0, 0], [1, 0], [2, 1], [0, 1]]), 2, padding="VALID"),
    "max pool": lambda net, x: net.max_pool_2d(x, filter_height=3, filter_width=3, stride=2, padding="SAME"),
    "average": lambda net, x: net.average_pool_2d(
        x, filter_height=3, filter_width=2, stride=2, padding="VALID"
    ),
    "joined": lambda net, x: net.concatenation(x, net.conv(x, 2), axis=-1),
    "broadcast": lambda net, x: net.mul(net.relu(x), np.array([1, 2, 3], net.dtype), quantization=net.scale),
    "residual": residual,
    "two outputs": two_outputs,
}


def whole_run(model):
    graph = model.subgraphs[0]
    return Run(0, [as_layer(model, node) for node in prepare_nodes(model)[0]], list(graph.outputs))


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int16])
@pytest.mark.parametrize("name", LAYERS)
def test_stripes_give_micro_identical_answers(name, dtype):
    net = Network(dtype, (1, 49, 7, 3))
    model = net.finish(LAYERS[name](net, net.image))
    inputs = random_inputs(model)
    expected = run_micro(schema.dump(model), inputs)
    run = whole_run(model)
    for count in (2, 5, -(-run.height // 2)):  # the last is more than one CONCATENATION takes
        actual = run_micro(schema.dump(striped(model, [(run, count)])), inputs)
        assert [each.tobytes() for each in actual] == [each.tobytes() for each in expected]


def test_an_open_batch_stays_open(backend):
    net = Network(np.int8, (None, 12, 5, 3))
    model = net.finish(residual(net, net.image))
    data = schema.dump(striped(model, [(whole_run(model), 3)]))
    inputs = [np.random.default_rng(0).integers(-128, 128, (3, 12, 5, 3), np.int8)]
    (expected,) = run_litert(schema.dump(model), inputs)
    assert_same(run_litert(data, inputs)[0], expected)
    assert_same(run_minirt(data, inputs, backend)[0], expected)


@pytest.mark.parametrize(
    "layer",
    [
        lambda net, x: net.average_pool_2d(x, filter_height=3, filter_width=3, stride=1, padding="SAME"),
        lambda net, x: net.concatenation(x, x, axis=1),
        lambda net, x: net.conv_2d(
            x, net.constant(np.ones((2, 1, 1, 3), np.int8), quantization=(1, 0)), None
        ),
    ],
    ids=["padded average", "joined rows", "hybrid"],
)
def test_layers_that_stripes_would_change_are_left(layer):
    net = Network(np.float32)
    model = net.finish(layer(net, net.image))
    assert whole_run(model).layers == [None]
