import struct

import numpy as np
import pytest

from minirt import Builder
from minirt.analysis import inspect_model, memory_report
from minirt.analysis.graph.prepared import prepare_nodes, total_multiply_accumulates, with_computed_shapes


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
            lambda b, x: b.transpose_conv([1, 8, 8, 5], ones(5, 3, 3, 2), x, stride=2),
            1440,
        ),
        ((4, 10), lambda b, x: b.relu(x), 0),
    ],
)
def test_multiply_accumulates(shape, layer, expected):
    builder = Builder()
    builder.output(layer(builder, builder.input(shape)))
    assert total_multiply_accumulates(builder.build()) == expected


def test_a_custom_convolution_counts_its_products():
    b = Builder()
    options = struct.pack("<3i", 2, 2, 2)
    b.output(
        b.op("Convolution2DTransposeBias", b.input((1, 4, 4, 2)), ones(5, 2, 2, 2), custom_options=options)
    )
    assert total_multiply_accumulates(b.build()) == 16 * 5 * 4 * 2


def test_every_time_step_counts():
    b = Builder()
    x, state = b.input((1, 7, 3)), b.variable((1, 2))
    b.output(b.unidirectional_sequence_rnn(x, ones(2, 3), ones(2, 2), ones(2), state))
    assert total_multiply_accumulates(b.build()) == 7 * (6 + 4)


def test_stale_shapes_are_computed_afresh():
    b = Builder()
    phases = b.space_to_batch_nd(b.input((1, 8, 3)), [2], [[0, 0]], shape=(1, 4, 3))
    b.output(b.fully_connected(phases, ones(5, 3), None, keep_num_dims=True))
    model = b.build()
    graph = with_computed_shapes(model).subgraphs[0]
    assert graph.tensors[graph.outputs[0]].shape == (2, 4, 5)
    assert inspect_model(model).multiply_accumulates == 8 * 15
    assert memory_report(model).lower_bound_bytes == 8 * 4 * (3 + 5)


def test_an_operator_is_dynamic_if_its_prepare_says_so():
    b = Builder()
    spread = b.dilate(b.input((2, 2)), b.input((2,), np.int32), 0.0, shape=(3, 3), name="spread")
    b.output(b.relu(spread, name="result"))
    ((dilate, relu),) = prepare_nodes(b.build())
    assert (dilate.is_dynamic, relu.is_dynamic, relu.prepared) == (True, False, None)
    assert memory_report(b.build()).dynamic_tensors == ["spread", "result"]


def test_an_error_stays_with_its_operator():
    b = Builder()
    b.output(b.neg(b.op("Mine", b.slice(b.input((4,)), [0], [9], shape=(9,)), shape=(2,))))
    ((cut, unknown, neg),) = prepare_nodes(b.build())
    assert "SLICE (operator 0)" in str(cut.error)
    assert "minirt lacks" in str(unknown.error)
    assert (neg.error, neg.prepared.output.shape) == (None, (2,))


def test_a_subgraph_is_prepared_for_its_callers_arguments():
    b = Builder()
    branch = b.subgraph()
    branch.output(branch.fully_connected(branch.input((None, 3)), ones(2, 3), None))
    b.output(
        b.if_(b.input((), bool), b.input((5, 3)), then_subgraph_index=branch, else_subgraph_index=branch)
    )
    assert [[node.multiply_accumulates for node in graph] for graph in prepare_nodes(b.build())] == [
        [0],
        [30],
    ]


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda b, x: b.div(x, b.input((4,))), True),
        (lambda b, x: b.gelu(x), True),
        (lambda b, x: b.transpose(x, [1, 0]), False),
        (lambda b, x: b.reverse_v2(x, [0]), False),
        (lambda b, x: b.softmax(x), False),
        (lambda b, x: b.cumsum(x, 0), False),
    ],
)
def test_elementwise_operators_are_known_by_their_steps(layer, expected):
    b = Builder()
    b.output(layer(b, b.input((4, 4))))
    assert prepare_nodes(b.build())[0][0].is_elementwise == expected
