"""What makes the result accurate: equalized channels, fitted ranges and rounding against the data."""

import numpy as np
import pytest

from float_models import built, checked, conv, decibels, normal, operators, samples_for, uneven
from minirt import schema
from minirt.analysis import diff_models, quantize_model
from minirt.analysis.diff.record import Record, StretchedPort
from minirt.analysis.graph.nodes import nodes
from minirt.analysis.quantize import layers
from minirt.analysis.quantize.calibrate.extremes import Extremes
from minirt.analysis.quantize.plan import equalization
from minirt.analysis.quantize.write import rounding
from oracles import run_litert

SIDES = [[0, 0], [1, 1], [1, 1], [0, 0]]
HAND_GAINS_ON = {
    "nothing": lambda b, x: x,
    "RELU": lambda b, x: b.relu(b.max_pool_2d(x, filter=2)),
    "PRELU": lambda b, x: b.prelu(x, normal(8)),
    "PAD": lambda b, x: b.pad(x, SIDES),
    "MEAN": lambda b, x: b.mean(x, [1], keep_dims=True),
    "ADD": lambda b, x: b.add(x, b.depthwise_conv_2d(x, normal(1, 3, 3, 8) / 3)),
    "MUL": lambda b, x: b.mul(b.relu(x), np.float32([1, -1] * 4)),
    "SPLIT": lambda b, x: b.concatenation(*b.split(3, x, outputs=2)[::-1], axis=3),
}
STOP_GAINS = {
    "TANH": lambda b, x: b.tanh(x),
    "ADD": lambda b, x: b.add(b.relu(x), 1.0),
    "SQUARE": lambda b, x: b.mul(x, x),
    "MINIMUM": lambda b, x: b.minimum(x, 20.0),
    "SOFTMAX": lambda b, x: b.softmax(x),
    "REDUCE_MAX": lambda b, x: b.sub(x, b.reduce_max(x, [3], keep_dims=True)),
    "TRANSPOSE": lambda b, x: b.reshape(b.transpose(x, [0, 3, 1, 2]), x.shape),
}


def is_equalized(model):
    return any(isinstance(port, StretchedPort) for port in Record(model).ports)


@pytest.mark.parametrize("between", HAND_GAINS_ON)
def test_equalizing_halves_the_error_of_uneven_channels(between, monkeypatch):
    model = built(lambda b, x: uneven(b, x, HAND_GAINS_ON[between]))
    with monkeypatch.context() as patch:
        patch.setattr(equalization, "STRENGTH", 0)
        plain = decibels(model, checked(model, 10), samples_for(model, 20, seed=1))
    assert is_equalized(checked(model, plain + 6))


@pytest.mark.parametrize("between", STOP_GAINS)
def test_channels_stay_as_they_are_before_an_operator_that_would_notice(between):
    assert not is_equalized(checked(built(lambda b, x: uneven(b, x, STOP_GAINS[between])), 15))


@pytest.mark.parametrize("size", [1e-3, 1, 1e4])
def test_a_clamp_on_two_channels_is_noticed_at_any_size(size):
    def clamped(b, x):
        x = b.fully_connected(x, normal(2, 4) * np.float32([[size], [size / 4]]))
        return b.fully_connected(b.minimum(b.abs(x), size / 3), normal(2, 2))

    assert not is_equalized(checked(built(clamped, (1, 4)), 18))


def test_relu6_still_clamps_at_6():
    def pooled(b, x):
        return b.mean(x, [1], keep_dims=True)

    assert is_equalized(checked(built(lambda b, x: uneven(b, x, pooled, activation="RELU6")), 34))


def test_a_tensor_that_is_also_an_output_keeps_its_values():
    def both(b, x):
        x = conv(b, x, 4, gains=[4, 1, 1, 1])
        return [x, conv(b, x, 2)]

    assert not is_equalized(checked(built(both), 30))


def test_dead_channels_neither_overflow_nor_take_the_range():
    def dead(b, x):
        weights = normal(4, 1, 1, 4) * np.float32([1, 1e-30, 0, 1e-9])[:, None, None, None]
        x = b.conv_2d(x, weights, np.float32([0, 2, 0, -1000]), activation="RELU")
        return b.add(conv(b, x, 3), b.relu(b.sub(conv(b, x, 3), 1000.0)))

    checked(built(dead), 33)


def test_a_layer_with_far_more_weights_than_samples_does_not_overfit():
    model = built(lambda b, x: b.fully_connected(x, normal(40, 1500)), (1, 1500))
    checked(model, 31, samples_for(model, 10))


def test_a_sigmoid_gets_the_range_in_which_it_is_not_flat():
    quantized = checked(built(lambda b, x: b.logistic(conv(b, x, 4, gains=40))), 26)
    assert 10 < 255 * nodes(quantized, quantized.subgraphs[0])[0].output.quantization.scale < 16


def test_a_relu_joins_the_layer_before_it():
    assert operators(checked(built(lambda b, x: b.relu(conv(b, x, 4))), 33)) == ["CONV_2D"]


def test_a_batch_normalization_joins_the_layer_before_it_across_a_reshape():
    def normalized(b, x):
        x = b.reshape(conv(b, x, 4, 3), [1, 36, 4])
        return b.add(b.relu(b.sub(normal(4), b.mul(x, normal(1, 1, 4)))), 1.0)

    assert operators(checked(built(normalized), 35)) == ["CONV_2D", "RESHAPE", "ADD"]


def test_arithmetic_that_is_not_one_gain_for_each_channel_stays():
    model = built(lambda b, x: [b.mul(conv(b, x, 4), normal(6, 4)), b.div(2.0, conv(b, x, 2, gains=0.1))])
    result = quantize_model(model, samples_for(model), allow_float=True)
    assert {"MUL", "DIV"} < {*operators(schema.load(result.data))}


def test_diff_takes_neither_gains_nor_trimmed_ranges_for_errors():
    model = built(lambda b, x: b.softmax(b.mul(b.reshape(uneven(b, x), [36, 3]), 4.0)))
    quantized = checked(model, 15)
    assert is_equalized(quantized)
    assert Record(quantized).trimmed
    assert (
        min(layer.own_snr_db for layer in diff_models(model, quantized, [samples_for(model)[0][0]]).layers)
        > 25
    )


def extremes_of(runs):
    seen = Extremes()
    for run in runs:
        seen.add(run)
    return seen


def test_a_range_passes_few_values_and_clips_an_outlier_among_many():
    few, many = extremes_of(normal(8, 1, 1)), normal(100, 10_000, 1)
    assert few.fitted(255).high > 1.5 * few.seen().high
    many[0, 0] = 12
    assert 3.5 < extremes_of(many).fitted(255).high < 8
    assert extremes_of(many).fitted(65534).high > extremes_of(many).fitted(255).high + 3


def test_a_range_stops_at_a_limit_and_keeps_its_sign():
    assert extremes_of(np.clip(normal(50, 100, 1), -1, 1)).fitted(255) == (-1, 1)
    assert extremes_of(np.abs(normal(20, 1, 1))).fitted(255).low >= 0


def test_rounding_against_correlated_data_beats_rounding_to_nearest():
    inputs, weights = 20 + 30 * normal(1, 2000, 4) @ normal(4, 200) + normal(1, 2000, 200), normal(1, 5, 200)
    targets = inputs @ weights.swapaxes(1, 2)

    def error(codes, steps, bias=0):
        return np.mean((inputs @ (codes * steps[..., None]).swapaxes(1, 2) + bias - targets)[:, 1000:] ** 2)

    fitted = rounding.fit(weights, inputs[:, :1000], targets[:, :1000], np.zeros(1))
    assert np.abs(fitted.codes.astype(int)).max() <= 127
    assert error(*fitted) < error(*rounding.round_to_nearest(weights)) / 10


LAYERS = [
    lambda b, x: b.conv_2d(x, normal(6, 3, 2, 2), stride=(2, 1)),
    lambda b, x: b.conv_2d(x, normal(3, 2, 2, 4), dilation=2, padding="VALID"),
    lambda b, x: b.depthwise_conv_2d(x, normal(1, 3, 3, 8), stride=2),
    lambda b, x: b.transpose_conv([1, 12, 12, 3], normal(3, 3, 4, 4), x, stride=2),
    lambda b, x: b.transpose_conv([1, 13, 13, 3], normal(3, 3, 3, 4), x, stride=2, padding="VALID"),
    lambda b, x: b.fully_connected(x, normal(5, 24)),
]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layers_rows_times_its_matrices_are_its_result(layer):
    model = built(layer)
    x, (node,) = samples_for(model)[0][0], nodes(model, model.subgraphs[0])
    (expected,), matrices = run_litert(schema.dump(model), [x]), layers.weight_matrices(model, node, 4)
    rows, _ = layers.sample_rows(node, matrices, [x], [x], 0, [expected])
    np.testing.assert_allclose(
        (rows @ matrices.swapaxes(1, 2)).swapaxes(0, 1).reshape(expected.shape), expected, atol=1e-4
    )
    np.testing.assert_equal(layers.stored_weights(node, matrices), model.constant(node.input(1)))


def test_the_same_inputs_give_the_same_file():
    model = built(uneven)
    assert len({quantize_model(model, samples_for(model)).data for _ in range(2)}) == 1
