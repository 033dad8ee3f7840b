import numpy as np
import pytest

from arenas import Network, bottleneck, chain, measure
from minirt import Builder
from minirt.analysis.micro.arena import micro_arena, with_plan
from minirt.schema import Options, dump


def with_scratch():
    net = Network(np.int8, (1, 6, 6, 4))
    x = net.mirror_pad(net.image, [[0, 0], [1, 1], [1, 1], [0, 0]])
    shape, weights = (1, 16, 16, 2), net.weights(2, 3, 3, 4)
    x = net.transpose_conv(list(shape), weights, x, stride=2, padding="SAME", quantization=net.scale)
    return net.finish(net.mean(x, [1], quantization=net.scale))


def with_loop():
    builder = Builder()
    condition, body = builder.subgraph(), builder.subgraph()
    count, _ = condition.input((1,)), condition.input((100,))
    condition.output(condition.less(count, 3.0))
    count, values = body.input((1,)), body.input((100,))
    body.output(body.add(count, 1.0), body.tanh(body.relu(values)))
    inputs = builder.input((1,)), builder.input((100,))
    options = Options("WhileOptions", cond_subgraph_index=condition.index, body_subgraph_index=body.index)
    builder.output(builder.op("WHILE", *inputs, options=options, outputs=2, shape=[(1,), (100,)]))
    return builder.build()


def with_unused_tensor():
    net = Network(np.float32, (1, 4))
    net.input((1000,))
    net.graph.inputs = net.graph.inputs[:1]
    return net.finish(net.relu(net.image))


@pytest.mark.parametrize(
    "make",
    [
        bottleneck,
        lambda: bottleneck(np.float32),
        lambda: bottleneck(np.int16),
        lambda: with_plan(chain([432, 288, 288, 576, 144])),
        with_scratch,
        with_loop,
        with_unused_tensor,
    ],
)
def test_the_head_is_exact_and_micro_starts_in_the_recommended_size(make, capfd):
    model = make()
    arena = micro_arena(model)
    measured = measure(dump(model), capfd, arena.recommended)
    assert arena.head == measured["head"]
    assert arena.tail == pytest.approx(measured["tail"], abs=128)


def test_starting_takes_more_than_micro_reports_as_used(capfd):
    """The layers of MLPerf Tiny's anomaly detector, which uses 3,984 bytes and needs 4,640 to start."""
    model = chain([640, 128, 128, 128, 128, 8, 128, 128, 128, 128, 640])
    helium_sums = 4 * (8 * 128 + 8 + 640)
    assert 4640 <= micro_arena(model).recommended - helium_sums < 6000
    assert measure(dump(model), capfd, micro_arena(model).recommended)["total"] < 4640


def test_micro_obeys_our_plan(capfd):
    model = chain([432, 288, 288, 576, 144])
    assert measure(dump(model), capfd)["head"] == 1152
    assert measure(dump(with_plan(model)), capfd)["head"] == 288 + 576
