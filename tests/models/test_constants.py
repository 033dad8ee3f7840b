"""Numbers given beside a quantized tensor stand for real values."""

import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches, run_litert, run_micro, run_minirt

CODES = np.array([12, 48, 100, -100])
KINDS = [(np.int8, (0.05, 20)), (np.int16, (0.5, 0)), (np.uint8, (0.5, 128))]


def real(codes, quantization):
    return (codes.astype(float) - quantization[1]) * quantization[0]


@pytest.mark.parametrize("oracle", [run_litert, run_micro])
def test_a_factor_smaller_than_one_step(backend, oracle):
    b = Builder()
    b.output(b.mul(b.input((4,), np.int8, quantization=(1, 0)), 0.25))
    assert assert_matches(b, [CODES.astype(np.int8)], backend, oracle)[0].tolist() == [3, 12, 25, -25]


@pytest.mark.parametrize(("dtype", "quantization"), KINDS)
@pytest.mark.parametrize("number", [0.013, -3, 200.0, [0.25, 0.5, -1, 2], np.array([0.1, 0.2, 0.3, 0.4])])
@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("ADD", np.add),
        ("SUB", np.subtract),
        ("MUL", np.multiply),
        ("PRELU", lambda x, alpha: np.where(x < 0, x * alpha, x)),
    ],
)
def test_arithmetic_is_within_a_step_of_the_real_answer(backend, name, formula, number, dtype, quantization):
    codes = (CODES + quantization[1]).astype(dtype)
    expected = formula(real(codes, quantization), np.array(number))
    result = (np.abs(expected).max() / 120, 128 if dtype == np.uint8 else 0)
    b = Builder()
    b.output(b.op(name, b.input((4,), dtype, quantization=quantization), number, quantization=result))
    (y,) = run_minirt(b, [codes], backend)
    np.testing.assert_allclose(real(y, result), expected, atol=result[0])


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (lambda b, x: b.greater_equal(x, 6.1), [0, 1, 1, 0]),
        (lambda b, x: b.less(x, 100), [1, 1, 1, 1]),
        (lambda b, x: b.equal(x, 6.1), [0, 0, 0, 0]),
        (lambda b, x: b.equal(x, 6), [1, 0, 0, 0]),
        (lambda b, x: b.div(x, 4), [3, 12, 25, -25]),
        (lambda b, x: b.sub(0.1, x), [-12, -48, -100, 100]),
        (lambda b, x: b.maximum(x, 10), [20, 48, 100, 20]),
        (lambda b, x: b.padv2(x, [[1, 0]], 1.4), [3, 12, 48, 100, -100]),
        (lambda b, x: b.concatenation(x, [2.0]), [12, 48, 100, -100, 4]),
        (lambda b, x: b.select_v2([True, False] * 2, x, -1), [12, -2, 100, -2]),
        (lambda b, x: b.dynamic_update_slice(x, [1.0], [1]), [12, 2, 100, -100]),
        (lambda b, x: b.prelu(x, 0.1), [12, 48, 100, -10]),
    ],
)
def test_each_kind_of_operator_runs_in_micro(backend, layer, expected):
    b = Builder()
    b.output(layer(b, b.input((4,), np.int8, quantization=(0.5, 0))))
    assert assert_matches(b, [CODES.astype(np.int8)], backend, run_micro)[0].tolist() == expected


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize("name", ["less", "less_equal", "greater", "greater_equal"])
@pytest.mark.parametrize("number", [6, 6.001, 5.999])
def test_a_threshold_keeps_every_answer(backend, dtype, name, number):
    b = Builder()
    x = b.input((3,), dtype, quantization=(0.5, 0))
    b.output(getattr(b, name)(x, number), getattr(b, name)(number, x))
    forward, backward = assert_matches(b, [np.array([11, 12, 13], dtype)], backend)
    assert forward.tolist() == getattr(np, name)([5.5, 6, 6.5], number).tolist()
    assert backward.tolist() == getattr(np, name)(number, [5.5, 6, 6.5]).tolist()


def test_a_term_need_only_be_as_fine_as_the_tensor(backend):
    b = Builder()
    b.output(b.add(b.input((4,), np.int8, quantization=(1, 0)), [0.013, 51.7, -90.1, 7]))
    assert run_minirt(b, [CODES.astype(np.int8)], backend)[0].tolist() == [12, 100, 10, -93]


def test_the_slope_of_an_int16_prelu_has_8_bits(backend):
    b = Builder()
    b.output(b.prelu(b.input((4,), np.int16, quantization=(0.5, 0)), 0.1))
    assert assert_matches(b, [CODES.astype(np.int16)], backend, run_micro)[0].tolist() == [12, 48, 100, -10]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda b, x: b.mul(x, [0.1, 1000]), "0.1 would become 0"),
        (lambda b, x: b.maximum(x, 1000), "1000 would become 63.5"),
        (lambda b, x: b.add(x, np.nan), "must be finite"),
        (lambda b, x: b.div(x, [0.005, 2]), "0.005 would become"),
    ],
)
def test_what_no_quantization_holds_is_refused(layer, message):
    b = Builder()
    with pytest.raises(ModelError, match=message):
        layer(b, b.input((2,), np.int8, quantization=(0.5, 0)))


@pytest.mark.parametrize("oracle", [run_litert, run_micro])
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(("bias", "added"), [((), 0), ((None,), 0), (([1.5, 1.5],), 3)])
@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((2, 1, 1, 1), lambda b, x, *rest: b.conv_2d(x, *rest)),
        ((1, 1, 1, 2), lambda b, x, *rest: b.depthwise_conv_2d(x, *rest)),
        ((2, 1), lambda b, x, *rest: b.fully_connected(x, *rest)),
        ((2, 1, 1, 1), lambda b, x, weights, *bias: b.transpose_conv([1, 1, 1, 2], weights, x, *bias)),
    ],
)
def test_a_bias_is_real_or_absent(backend, oracle, dtype, bias, added, shape, layer):
    b = Builder()
    x = b.input((1, 1, 1, 1), dtype, quantization=(0.5, 0))
    b.output(layer(b, x, b.constant(np.full(shape, 8, np.int8), quantization=(0.25, 0)), *bias))
    (y,) = assert_matches(b, [np.full(x.shape, 5, dtype)], backend, oracle)
    assert y.ravel().tolist() == [10 + added] * 2
