"""The compiler skips constant and uniform channels, and the answers stay those of NumPy and LiteRT."""

import math

import numpy as np
import pytest

from dead_channels import layer, picture, random_network
from minirt import Builder, Interpreter
from minirt.ops import REGISTRY, register
from oracles import litert_runner, random_array

pytest.importorskip("llvmlite")
from minirt.backends.compiler import host_pipeline
from minirt.backends.steps import Contract


@pytest.fixture
def share_of_products(monkeypatch):
    """For each compilation, the share of the products that the passes leave. They keep 2 channels or more."""
    before, shares, drop, lower = [], [], host_pipeline.drop_constant, host_pipeline.lower

    def products(steps):
        return sum(math.prod(step.inputs[0].shape) for step in steps if isinstance(step, Contract))

    def dropping(steps, live_out, multiple):
        before.append(products(steps))
        return drop(steps, live_out, 2)

    def lowering(steps, *rest):
        shares.append(products(steps) / before[-1])
        return lower(steps, *rest)

    monkeypatch.setattr(host_pipeline, "drop_constant", dropping)
    monkeypatch.setattr(host_pipeline, "lower", lowering)
    return shares


def assert_same_as_numpy(b, **options):
    native, plain = (Interpreter(b.build(), backend=name, **options) for name in ("native", "numpy"))
    rng, (x,) = np.random.default_rng(1), native.get_input_details()
    ends = np.array([-128, 127], np.int8)
    extremes = [np.full(x["shape"], end) for end in ends] + [rng.choice(ends, x["shape"]) for _ in range(3)]
    for values in [random_array(rng, x["shape"], np.int8), *extremes]:
        np.testing.assert_equal(native(values), plain(values))
    return native, plain


def test_random_networks_keep_their_answers(share_of_products):
    for seed in range(24):
        assert_same_as_numpy(random_network(seed))
    assert sum(share < 1 for share in share_of_products) >= 5


def separable(padding):
    rng, (b, x) = np.random.default_rng(0), picture()
    x = layer(b, rng, "CONV_2D", x, (16, 1, 1, 3), dead=range(2, 10))
    x = layer(b, rng, "DEPTHWISE_CONV_2D", x, (1, 3, 3, 16), dead=range(8, 12), padding=padding)
    b.output(layer(b, rng, "CONV_2D", x, (4, 1, 1, 16)))
    return b


@pytest.mark.parametrize(("padding", "kept"), [("VALID", 6), ("SAME", 12)])
def test_a_constant_passes_a_window_that_has_no_padding(padding, kept, share_of_products):
    assert_same_as_numpy(separable(padding))
    assert share_of_products == [kept / 16]


def test_preserved_tensors_keep_every_channel(share_of_products):
    native, plain = assert_same_as_numpy(separable("SAME"), experimental_preserve_all_tensors=True)
    for index in (each["index"] for each in native.get_tensor_details()):
        np.testing.assert_array_equal(native.get_tensor(index), plain.get_tensor(index))
    assert share_of_products == [1]


def test_a_tensor_that_is_also_flattened_keeps_every_channel(share_of_products):
    rng, (b, x) = np.random.default_rng(0), picture()
    x = layer(b, rng, "CONV_2D", x, (4, 1, 1, 3), dead=(0, 1))
    b.output(layer(b, rng, "CONV_2D", x, (4, 1, 1, 4)))
    b.output(layer(b, rng, "FULLY_CONNECTED", b.reshape(x, [1, 144]), (4, 144)))
    assert_same_as_numpy(b)
    assert share_of_products == [1]


@pytest.fixture
def with_own_operator():
    """Builds a model that has a user's operator between two layers."""

    def build(evaluate, dead):
        register("Own", lambda node: node.define(node.input(0).shape, np.int8), inputs=1)(
            lambda node, program, _: evaluate(program, node.input(0).view, node.output.view)
        )
        rng, (b, x) = np.random.default_rng(0), picture()
        x = b.op("Own", layer(b, rng, "CONV_2D", x, (8, 1, 1, 3), dead), quantization=(0.05, 0))
        b.output(layer(b, rng, "CONV_2D", x, (4, 1, 1, 8)))
        return b

    yield build
    del REGISTRY["Own"]


def test_a_formula_gets_its_constants_as_arrays(with_own_operator, share_of_products):
    def evaluate(program, x, out):
        program.map(lambda x, terms: x + terms[...], x, np.arange(8, dtype=np.int32), out=out)

    assert_same_as_numpy(with_own_operator(evaluate, dead=range(4)))
    assert share_of_products == [0.5]


@pytest.mark.python_steps
def test_a_formula_may_refuse_sums_that_cannot_occur(with_own_operator):
    def evaluate(program, x, out):
        sums = program.contract(x[..., None], np.ones(1, np.int8), 1, np.int32)
        program.map(lambda total: np.arange(256, dtype=np.uint8)[total], sums, out=out)

    assert_same_as_numpy(with_own_operator(evaluate, dead=()))


@pytest.mark.parametrize(("order", "taps", "share"), [("gx", 1, 0.51), ("xg", 3, 0.51), ("xgx", 1, 1)])
def test_a_global_feature_is_multiplied_once(order, taps, share, share_of_products):
    rng, b = np.random.default_rng(0), Builder()
    x = b.input([1, 17, 17, 18])
    parts = {"x": x, "g": b.resize_bilinear(b.mean(x, [1, 2], keep_dims=True), [17, 17])}
    joined = b.concatenation(*(parts[name] for name in order), axis=3)
    weights = rng.standard_normal((20, taps, taps, joined.shape[-1])).astype(np.float32) / 10
    b.output(b.conv_2d(joined, weights, np.zeros(20, np.float32), padding="VALID"))
    values = rng.random(x.shape, np.float32)
    (expected,) = litert_runner(b.to_bytes())([values])
    np.testing.assert_allclose(Interpreter(b.build(), backend="native")(values), expected, atol=1e-5)
    assert share_of_products == [pytest.approx(share, abs=0.01)]
