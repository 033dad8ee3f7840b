import numpy as np
import pytest

from minirt import Builder, ModelError, schema
from oracles import (
    assert_matches,
    assert_streams_match,
    litert_runner,
    micro_runner,
    random_array,
    run_litert,
    run_micro,
    run_minirt,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("oracle", [run_litert, run_micro])
def test_other_runtimes_run_a_network_written_with_defaults(rng, backend, oracle):
    b = Builder()
    x = b.input((1, 9, 8, 2))
    y = b.conv_2d(x, random_array(rng, (4, 3, 3, 2), "f"), [1.0] * 4, stride=(2, 1), activation="relu")
    y = b.depthwise_conv_2d(y, random_array(rng, (1, 2, 2, 8), "f"), [0.0] * 8, dilation=2, padding="VALID")
    y = b.max_pool_2d(y, filter=(3, 2), stride=2)
    assert y.shape == (1, 2, 3, 8)
    halves = b.split(3, y, outputs=2)
    b.output(b.softmax(b.mul(b.pack(*halves), 0.1)), b.arg_max(y, 3), b.unpack(y, axis=1))
    assert_matches(b, [random_array(rng, x.shape, "f")], backend, oracle)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int16])
def test_litert_runs_a_convolution_whose_bias_is_left_out(dtype):
    b = Builder()
    is_float = dtype == np.float32
    x = b.input((1, 1, 1, 1), dtype, quantization=None if is_float else (1, 0))
    weights = b.constant([[[[2]]], [[[3]]]], dtype if is_float else np.int8, quantization=x.quantization)
    b.output(b.conv_2d(x, weights))
    assert run_litert(b, [np.full(x.shape, 5, dtype)])[0].ravel().tolist() == [10, 15]


def test_types_and_quantization_follow_the_data():
    b = Builder()
    x = b.input((2, 3), np.int8, quantization=(0.5, -3))
    assert b.transpose(x, [1, 0]).quantization == (0.5, -3)
    assert b.softmax(x).quantization == (1 / 256, -128)
    assert b.tanh(x).quantization == (1 / 128, 0)
    assert b.add(x, x, quantization=(1, 2)).quantization == (1, 2)
    assert b.gather(b.constant([1, 2], np.int8, quantization=(2, 1)), b.input((1,), "i")).quantization == (
        2,
        1,
    )
    for value, dtype in [(b.dequantize(x), "f"), (b.less(x, x), "?"), (b.arg_max(x, 0, dtype="q"), "q")]:
        assert (value.dtype, value.quantization) == (dtype, None)


def test_numbers_take_a_sensible_type():
    def second_input(value):
        spec = b.graph.tensors[b.graph.operators[-1].inputs[1]]
        return spec.type, b.model.constant(spec).tolist()

    b = Builder()
    codes = b.input((2,), np.int8, quantization=(0.5, -3))
    assert second_input(b.add(b.input((2,)), 1)) == ("FLOAT32", 1.0)
    assert second_input(b.add(codes, 1.0)) == ("INT8", -1)
    assert second_input(b.add(codes, 1)) == ("INT8", -1)
    assert second_input(b.add(codes, np.int8(1))) == ("INT8", 1)
    assert second_input(b.tile(codes, [2])) == ("INT32", [2])
    with pytest.raises(ModelError, match=r"0\.5 does not fit"):
        b.add(b.input((2,), np.int32), 0.5)


def test_open_dimensions_reach_the_outputs(rng, backend):
    b = Builder()
    x = b.input((None, 3))
    y = b.reshape(b.pad(x, [[1, 0], [0, 2]]), [-1, 5, 1])
    assert (y.shape, y.spec.shape_signature) == ((2, 5, 1), (-1, 5, 1))
    same = b.reshape(x, b.shape(x))
    assert same.spec.shape_signature == (-1, 3)
    b.output(y, same)
    assert_matches(b, [random_array(rng, (4, 3), "f")], backend)


def test_run_time_sizes(backend):
    b = Builder()
    padded = b.pad(b.input((2, 2)), b.input((2, 2), np.int32))
    places = b.where(b.greater(b.slice(padded, [3, 0], [-1, 2]), 0))
    assert (padded.spec.shape_signature, places.dtype) == ((-1, -1), np.int64)
    b.output(places)
    assert_matches(b, [np.ones((2, 2), "f"), np.array([[2, 1], [1, 0]], "i")], backend)


def test_types_are_known_where_sizes_are_not(backend):
    b = Builder()
    count = b.input((), np.int32)
    values, places = b.topk_v2(b.input((4,)), count)
    steps = b.range(0, count, 1)
    assert (values.dtype, places.dtype, steps.spec.shape_signature) == ("f", "i", (-1,))
    b.output(values, places, steps, b.fill(b.reshape(count, [1]), 0.5))
    assert_matches(b, [np.int32(2), np.array([1, 4, 2, 3], "f")], backend)


def test_an_error_gives_no_advice_that_the_builder_cannot_take():
    b = Builder()
    with pytest.raises(ModelError, match="over the limit") as error:
        b.tile(b.input((2**20,)), [2**20])
    assert "limits=" not in str(error.value)


@pytest.mark.parametrize("oracle", [litert_runner, micro_runner])
@pytest.mark.parametrize(("dtype", "quantization"), [(np.float32, None), (np.int8, (0.5, 3))])
def test_other_runtimes_keep_a_variable(backend, oracle, dtype, quantization):
    b = Builder()
    start = b.subgraph()
    first = start.constant([5, 7], dtype, quantization=quantization)
    start.assign_variable(start.var_handle(shared_name="total"), first)
    b.call_once(init_subgraph_index=start)
    handle = b.var_handle(shared_name="total")
    total = b.add(b.read_variable(handle), b.input((2,), dtype, quantization=quantization))
    b.assign_variable(handle, total)
    b.output(total)
    assert handle.spec.type == "RESOURCE"
    assert_streams_match(b, [[np.array([4, 9], dtype)]] * 3, backend, oracle)


def test_litert_searches_a_table(backend):
    b = Builder()
    table = b.hashtable(table_id=1, key_dtype="STRING", value_dtype="INT64")
    b.hashtable_import(table, ["a", "b"], np.array([1, 2], np.int64))
    b.output(b.hashtable_find(table, ["b", "c"], np.array([-1], np.int64)))
    assert assert_matches(b, [], backend)[0].tolist() == [2, -1]


@pytest.mark.parametrize(
    "layer",
    [
        lambda b, x: b.broadcast_to(x, [2, 3]),
        lambda b, x: b.atan2(x, 0.5),
        lambda b, x: b.add_n(x, 2),
        lambda b, x: b.stablehlo_add(x, 2),
    ],
)
def test_litert_takes_the_versions_and_constants_that_are_written(backend, layer):
    b = Builder()
    b.output(layer(b, b.input((3,))))
    assert_matches(b, [np.array([1, -2, 3], "f")], backend)


def test_control_flow(backend):
    b = Builder()
    condition, body, negate = b.subgraph(), b.subgraph(), b.subgraph()
    condition.output(condition.less(condition.input(()), 100))
    body.output(body.mul(body.input(()), 3))
    negate.output(negate.neg(negate.input(())))
    grown = b.while_(b.input(()), cond_subgraph_index=condition, body_subgraph_index=body)
    b.output(b.if_(b.greater(grown, 200), grown, then_subgraph_index=negate, else_subgraph_index=body))
    assert assert_matches(b, [np.float32(1)], backend) == [-243]
    with pytest.raises(ModelError, match="another graph"):
        body.neg(grown)


def test_signatures():
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    b = Builder()
    for graph, key in ((b, "neg"), (b.subgraph(), "square")):
        graph.output(getattr(graph, key)(graph.input((1,), name="x")), name="y")
        graph.signature(key)
    interpreter = litert.Interpreter(model_content=b.to_bytes())
    assert interpreter.get_signature_runner("square")(x=np.array([3], "f")) == {"y": [9]}


def test_custom_and_unknown_operators():
    b = Builder()
    folded = b.mirror_pad_grad(b.input((4,)), [[1, 1]], mode="REFLECT")
    b.output(b.op("Mine", folded, gain=2, shape=[(1,), (None, 2)], dtype=[np.int8, np.float32]))
    model = b.build()
    graph = model.subgraphs[0]
    assert [model.operator_name(operator) for operator in graph.operators] == ["MirrorPadGrad", "Mine"]
    assert schema.read_flexbuffer(graph.operators[1].custom_options) == {"gain": 2}
    assert [(t.type, t.shape) for t in graph.tensors[-2:]] == [("INT8", (1,)), ("FLOAT32", (1, 2))]


def test_int4_constants_variables_and_intermediates():
    b = Builder()
    weights, state = b.constant([-8, 7, 1], "INT4"), b.variable((2,))
    b.op("Mine", weights, state, None, intermediates=[b.intermediate(quantization=(0.5, 0))], shape=())
    model = b.build()
    tensors, (operator,) = model.subgraphs[0].tensors, model.subgraphs[0].operators
    assert (operator.inputs, operator.intermediates, tensors[1].is_variable) == ((0, 1, -1), (2,), True)
    assert model.constant(tensors[0]).tolist() == [-8, 7, 1]
    with pytest.raises(ModelError, match="do not fit in INT4"):
        b.constant([8], "INT4")


def test_adding_to_a_loaded_model():
    b = Builder()
    b.output(b.neg(b.input((1,))), name="y")
    model = b.build()
    more = Builder(model)
    more.output(more.add(more.tensor("y"), 5))
    assert run_litert(more, [np.ones(1, "f")]) == [-1, 4]
    assert len(model.subgraphs[0].operators) == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x: b.slice(x, [0], [9]), r"SLICE \(operator 0\)"),
        (lambda b, x: b.add(x, x, stride=2), "AddOptions has no field stride"),
        (lambda b, x: b.add(x, x, activation="GELU"), "must be one of NONE, RELU"),
        (lambda b, x: b.relu(x, alpha=1), "RELU takes no option alpha"),
        (lambda b, x: b.reverse_v2(x, 0), "needs rank 1"),
        (lambda b, x: b.op("Mine", x), "give its output's shape"),
    ],
)
def test_mistakes_are_refused_at_once(mistake, message):
    b = Builder()
    with pytest.raises(ModelError, match=message):
        mistake(b, b.input((4,)))
    assert not b.graph.operators


def test_explicit_padding_of_a_convolution_is_zeros(rng, backend):
    weights, x = random_array(rng, (3, 2, 3, 2), "f"), random_array(rng, (1, 4, 5, 2), "f")
    b = Builder()
    b.output(b.conv_2d(b.input(x.shape), weights, [0.0] * 3, padding=((2, 0), (1, 3))))
    padded = np.pad(x, [(0, 0), (2, 0), (1, 3), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 3), (1, 2))
    (y,) = assert_matches(b, [x], backend)
    np.testing.assert_allclose(y, np.einsum("nyxchw,ohwc->nyxo", windows, weights), atol=1e-5)


@pytest.mark.parametrize(("dtype", "quantization"), [(np.float32, None), (np.int8, (0.5, 3))])
def test_explicit_padding_never_wins_a_maximum(backend, dtype, quantization):
    b = Builder()
    x = b.input((1, 1, 3, 1), dtype, quantization=quantization)
    b.output(b.max_pool_2d(x, filter=(1, 2), padding=((0, 0), (1, 1))))
    (y,) = assert_matches(b, [np.array([-9, -5, -7], dtype).reshape(x.shape)], backend, run_micro)
    assert y.ravel().tolist() == [-9, -5, -5, -7]


def test_explicit_padding_of_an_average_must_be_same_or_valid(backend):
    b = Builder()
    x = b.input((1, 1, 3, 1))
    b.output([b.average_pool_2d(x, filter=(1, 2), padding=((0, 0), (0, after))) for after in (0, 1)])
    valid, same = run_minirt(b, [np.array([2, 4, 8], "f").reshape(x.shape)], backend)
    assert (valid.ravel().tolist(), same.ravel().tolist()) == ([3, 6], [3, 6, 8])
    with pytest.raises(ModelError, match="neither SAME nor VALID"):
        b.average_pool_2d(x, filter=(1, 2), padding=((0, 0), (1, 0)))
