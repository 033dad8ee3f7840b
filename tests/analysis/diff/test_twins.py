import math

import numpy as np
import pytest

from minirt import Builder, schema
from minirt.analysis import diff_models, quantize_model
from oracles import run_litert
from twins import SAMPLE, residual, spoiled
from workbench import EXAMPLES, echo


@pytest.mark.parametrize(("kind", "least_db"), [("float16", 55), ("hybrid", 30), ("int8", 20), ("edges", 20)])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_nameless_layers_pair_in_any_order(kind, least_db, order):
    result = diff_models(residual(), residual(kind, order), [SAMPLE])
    assert result.unpaired == result.unpaired_reference == []
    assert [x.partner.index for x in result.layers if x.operator == "CONV_2D"] == [
        0,
        1 + order[0],
        1 + order[1],
    ]
    assert min(layer.snr_db for layer in result.layers) > least_db


def test_a_fused_activation_pairs_with_a_separate_one():
    apart, fused = residual(separate_relu=True), residual()
    for result, name in (
        (diff_models(apart, fused), "unpaired_reference"),
        (diff_models(fused, apart), "unpaired"),
    ):
        assert [layer.index for layer in getattr(result, name)] == [0]
        assert (len(result.layers), result.worst) == (6, None)


def test_the_figures_are_those_of_litert_outputs(backend):
    (expected,), (actual,) = (
        run_litert(schema.dump(residual(kind)), [SAMPLE]) for kind in ("float", "edges")
    )
    last = diff_models(residual(), residual("edges"), [SAMPLE], backend=backend).layers[-1]
    noise = np.square(actual - expected).sum()
    assert last.snr_db == pytest.approx(10 * np.log10(np.square(expected).sum() / noise), abs=0.01)
    assert last.max_error == pytest.approx(abs(actual - expected).max(), rel=1e-3)
    assert (last.is_output, last.own_snr_db) == (True, math.inf)


@pytest.mark.parametrize("factor", [0.1, 10])
@pytest.mark.parametrize("position", range(5))
def test_a_spoiled_scale_is_named(position, factor):
    twin = residual("edges")
    spoiled(twin, twin.subgraphs[0].operators[position].outputs[0], factor)
    result = diff_models(residual(), twin, [SAMPLE])
    assert result.worst.index == position
    assert (result.worst.saturated > 0.1) == (factor < 1)


def test_a_mean_of_centred_data_is_not_blamed():
    def variance(dtype, coding):
        b = Builder()
        x = b.input([4, 7], dtype, quantization=coding(0.02))
        centred = b.sub(x, b.mean(x, [1], keep_dims=True))
        zero = b.mean(centred, [1], keep_dims=True, quantization=coding(1e-6))
        b.output(b.sub(centred, b.mul(zero, zero, quantization=coding(1e-10))))
        return b.build()

    sample = np.random.default_rng(0).uniform(-1, 1, (4, 7))
    result = diff_models(variance(np.float32, lambda _: None), variance(np.int8, lambda x: (x, 0)), [sample])
    assert [layer.index for layer in result.layers if layer.is_residue] == [2, 3]
    assert result.worst.own_snr_db > 20


def test_spoiled_weights_are_not_blamed_on_the_layer_before():
    twin = residual("int8")
    spoiled(twin, twin.subgraphs[0].operators[1].inputs[1], 3)
    result = diff_models(residual("int8"), twin, [SAMPLE])
    assert (result.worst.index, result.reason) == (1, "its weights' scale is 3 times what its bias expects")
    assert [layer.index for layer in result.layers if layer.own_snr_db < math.inf] == [1]


def test_both_models_see_the_same_real_values():
    codes = np.int8(np.round(SAMPLE * 255) - 128)
    from_codes, from_reals = (
        diff_models(residual(), residual("int8"), [x]).layers[0] for x in (codes, SAMPLE)
    )
    assert from_codes.max_error == 0
    assert 0 < from_reals.max_error <= 0.5 / 255 + 1e-6


def test_the_float_model_is_the_reference_in_either_order():
    paths = [EXAMPLES / "digits_float.bin", EXAMPLES / "digits_int8.bin"]
    assert diff_models(*paths).layers == diff_models(*paths[::-1]).layers


def test_samples_add_up_and_saturation_is_counted():
    twin = echo((4,), np.int8, (1.0, 0))
    result = diff_models(echo((4,)), twin, [np.float32([0, 127, -128, 5]), np.float32([0, 300, 1, 1])])
    assert (result.samples, result.worst.operator) == (2, "input")
    assert (result.worst.saturated, result.worst.max_error) == (1 / 8, 173)


def test_inputs_pair_by_name_and_shapes_come_from_the_run():
    def summed(names):
        b = Builder()
        given = {name: b.input((1, 2), np.float32, name) for name in names}
        b.output(b.abs(b.sub(given["x"], b.neg(given["y"]))))
        return b.build()

    twin = summed("yx")
    twin.subgraphs[0].tensors[twin.subgraphs[0].operators[0].outputs[0]].shape = (1, 1)
    result = diff_models(summed("xy"), twin, ["[1,NaN]", "[3,4]"])
    assert (len(result.layers), result.worst) == (5, None)


def test_strangers_are_refused():
    with pytest.raises(ValueError, match="not twins"):
        diff_models(residual(), echo((4,)))


def test_strings_are_passed_over():
    b = Builder()
    b.output(b.input([1], object), b.relu(b.input([1])))
    assert [layer.operator for layer in diff_models(b.build(), b.build()).layers] == ["input", "RELU"]


def test_a_reshape_is_not_blamed_for_the_layer_before_it():
    b, rng = Builder(), np.random.default_rng(0)
    rows = b.fully_connected(b.input([1, 4, 6]), np.float32(rng.normal(size=(3, 6))))
    b.output(b.add(b.reshape(rows, [1, 4, 3]), np.float32([1, 2, 30])))
    samples = rng.normal(size=(40, 4, 6))
    result = diff_models(b.build(), schema.load(quantize_model(b.build(), samples).data), [samples])
    assert [x.operator for x in result.layers] == ["input", "FULLY_CONNECTED"] and not result.unpaired
