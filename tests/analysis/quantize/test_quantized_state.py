"""Recurrent layers, variables, loops and branches."""

import numpy as np
import pytest

from float_models import activation_types, built, checked, normal, samples_for
from minirt import Builder, schema
from minirt.analysis import Preparation, quantize_model
from minirt.ops import UnsupportedError


def lstm(b, x, cells=8, peepholes=(None,) * 3):
    weights = [normal(cells, size, seed=gate) / 3 for size in (x.shape[-1], cells) for gate in range(4)]
    biases = [normal(cells, seed=gate) / 3 for gate in range(4)]
    states = [b.variable((1, cells)) for _ in range(2)]
    operands = (*weights, *peepholes, *biases, None, None, *states, *[None] * 4)
    return b.unidirectional_sequence_lstm(x, *operands, activation="TANH")


def integrator(b, x):
    """Its state settles at ten times the input's mean, which no single invocation shows."""
    start = b.subgraph()
    start.assign_variable(start.var_handle(shared_name="total"), np.zeros((1, 4), np.float32))
    b.call_once(init_subgraph_index=start)
    handle = b.var_handle(shared_name="total")
    total = b.add(b.mul(b.read_variable(handle, dtype=np.float32, shape=(1, 4)), 0.9), b.abs(x))
    b.assign_variable(handle, total)
    return b.fully_connected(total, np.abs(normal(3, 4)))


@pytest.mark.parametrize("steps", [1, 6])
def test_an_lstm(steps):
    model = built(lambda b, x: b.fully_connected(lstm(b, x), normal(3, 8)), (1, steps, 5))
    assert activation_types(checked(model, 27)) == {"INT8"}


def test_an_lstm_stays_int8_among_int16_layers():
    model = built(lambda b, x: b.fully_connected(lstm(b, x), normal(3, 8)), (1, 6, 5))
    checked(model, 27, activations="int16")
    notes = quantize_model(model, samples_for(model), activations="int16").notes
    assert any(note.startswith("left in int8: UNIDIRECTIONAL_SEQUENCE_LSTM") for note in notes)


def test_an_lstm_with_peepholes_is_refused_or_stays_float():
    model = built(lambda b, x: lstm(b, b.relu(x), peepholes=[normal(8)] * 3), (1, 6, 5))
    with pytest.raises(UnsupportedError, match=r"UNIDIRECTIONAL_SEQUENCE_LSTM .* peepholes"):
        quantize_model(model, samples_for(model))
    checked(model, 30, on_micro=False, allow_float=True)


@pytest.mark.parametrize(
    "shape", [(300, 1, 4), (10, 40, 1, 4), (2, 200, 1, 4)], ids=["rows", "recordings", "two"]
)
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_calibration_carries_a_variable_along_a_recording(shape, activations):
    model = built(integrator, (1, 4))
    quantized = checked(model, 30, [normal(*shape)], [normal(80, 1, 4)], activations=activations)
    assert activation_types(quantized) == {activations.upper(), "RESOURCE"}


def test_a_variable_is_widened_with_its_starting_value():
    result = quantize_model(built(integrator, (1, 4)), normal(300, 1, 4), io="float", min_snr=55)
    assert result.reaches_min_snr and any("read_variable" in name for name in result.widened)


@pytest.mark.parametrize("options", [{}, {"activations": "int16"}, {"min_snr": 38, "io": "float"}], ids=str)
def test_a_loop_is_quantized_inside(options):
    def looping(b, x):
        start = [b.constant(np.int32(0)), b.constant(np.zeros((1, 6), np.float32)), x]
        condition, body = b.subgraph(), b.subgraph()
        (turn, *_), (count, state, fed) = (
            [each.input(v.shape, v.dtype) for v in start] for each in (condition, body)
        )
        condition.output(condition.less(turn, 4))
        state = body.tanh(body.add(body.fully_connected(state, normal(6, 6) / 3), fed))
        body.output(body.add(count, 1), state, fed)
        return b.op("WHILE", *start, cond_subgraph_index=condition, body_subgraph_index=body)[1]

    quantized = checked(built(looping, (1, 6)), 36 if options else 28, **options)
    assert "FLOAT32" not in {tensor.type for graph in quantized.subgraphs[1:] for tensor in graph.tensors}


def test_both_branches_need_samples():
    b = Builder()
    then, otherwise = b.subgraph(), b.subgraph()
    then.output(then.fully_connected(then.input((1, 4)), normal(4, 4)))
    otherwise.output(otherwise.tanh(otherwise.input((1, 4))))
    flag, x = b.input([1], np.bool_), b.input((1, 4))
    b.output(b.op("IF", flag, x, then_subgraph_index=then, else_subgraph_index=otherwise))
    data = [normal(60, 1) > 0, normal(60, 1, 4)]
    checked(b.build(), 28, data, data)
    with pytest.raises(ValueError, match="no sample reaches TANH"):
        quantize_model(b.build(), [data[0] | True, data[1]])


def test_a_signature_is_chosen_and_the_others_stay_float():
    b = Builder()
    for graph, key in ((b, "first"), (b.subgraph(), "second")):
        graph.output(graph.fully_connected(graph.input((1, 4), name="x"), normal(2, 4)), name="y")
        graph.signature(key)
    data, second = normal(60, 1, 4), Preparation(signature="second")
    with pytest.raises(UnsupportedError, match="signature 'first' is not run"):
        quantize_model(b.build(), data, second)
    result = quantize_model(b.build(), data, second, allow_float=True)
    assert result.snr_db > 30
    assert [graph.tensors[graph.inputs[0]].type for graph in schema.load(result.data).subgraphs] == [
        "FLOAT32",
        "INT8",
    ]
