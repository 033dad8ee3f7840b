import numpy as np
import pytest

from layers import ACTIVATIONS, PADDINGS, SCHEMES, Layers
from minirt import Builder
from minirt.schema import ModelError
from oracles import run_minirt


def add_conv(layers, operator, groups=1, constant=True):
    rank = 3 if operator == "CONV_3D" else 2
    size, stride, dilation = (layers.sizes(rank, 1, 3) for _ in range(3))
    padding, (batch, depth, filters) = layers.pick(*PADDINGS), layers.sizes(3, 1, 3)
    least = (np.array(size) - 1) * dilation if padding == "VALID" else np.zeros(rank, int)
    depth, filters = depth * layers.pick(1, 7), filters * layers.pick(1, 7) + 1
    x = layers.input([batch, *(least + layers.sizes(rank, 1, 7)), depth * groups])
    shape, axis = {
        "CONV_2D": ([filters * groups, *size, depth], 0),
        "DEPTHWISE_CONV_2D": ([1, *size, depth * groups], 3),
        "CONV_3D": ([*size, depth, filters], 4),
    }[operator]
    options = {"activation": layers.pick(*ACTIVATIONS)}
    if operator == "DEPTHWISE_CONV_2D":
        shape[3] *= layers.pick(1, 1, 2, 3)
    parameters = layers.parameters(x, shape, axis, constant)
    layers.add(operator, x, *parameters, padding=padding, stride=stride, dilation=dilation, **options)


@pytest.mark.parametrize("scheme", [scheme for scheme in SCHEMES if scheme != "int16_weights"])
def test_conv_2d(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    add_conv(layers, "CONV_2D")
    add_conv(layers, "CONV_2D", constant=False)
    add_conv(layers, "CONV_2D", groups=1 if scheme == "hybrid_per_tensor" else 3)
    layers.check(backend)


@pytest.mark.parametrize("scheme", ["float", "int8", "int4", "uint8", "int16", "hybrid"])
def test_depthwise_conv_2d(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    for constant in (True, True, False):
        add_conv(layers, "DEPTHWISE_CONV_2D", groups=2, constant=constant)
    layers.check(backend)


def test_conv_3d(backend, seed=0):
    layers = Layers("float", seed)
    for constant in (True, True, False):
        add_conv(layers, "CONV_3D", constant=constant)
    layers.check(backend)


def test_the_zero_point_of_int8_weights_counts(backend):
    b = Builder()
    x = b.input([1, 1, 1, 1], np.int8, quantization=(1.0, 0))
    b.output(b.conv_2d(x, b.constant([[[[12]]]], np.int8, quantization=(1.0, 10)), quantization=(1.0, 0)))
    assert run_minirt(b, [np.int8([[[[3]]]])], backend)[0].item() == 6


def test_same_padding_is_the_zero_point(backend):
    b = Builder()
    x = b.input([1, 1, 2, 1], np.int8, quantization=(1.0, -5))
    taps = b.constant(np.eye(3, dtype=np.int8).reshape(3, 1, 3, 1), quantization=(1.0, 0))
    b.output(b.conv_2d(x, taps, None, padding="SAME"))
    (y,) = run_minirt(b, [np.int8([1, 2]).reshape(x.shape)], backend)
    assert y.reshape(2, 3).tolist() == [[-5, 1, 2], [1, 2, -5]]


@pytest.mark.parametrize(("size", "expected"), [(3, [41, 51]), (2, [1, 1])])
def test_a_huge_dilation_needs_no_huge_padding(size, expected, backend):
    b = Builder()
    x = b.input([1, 1, 2, 1])
    weights = np.full((1, size, size, 1), 10, np.float32)
    b.output(b.conv_2d(x, weights, [1.0], padding="SAME", dilation=2**30))
    (y,) = run_minirt(b, [np.float32([4, 5]).reshape(x.shape)], backend)
    assert y.ravel().tolist() == expected


@pytest.mark.parametrize("scheme", ["float", "int8", "hybrid"])
def test_an_empty_batch(scheme, backend):
    layers = Layers(scheme)
    x = layers.input([0, 4, 4, 2])
    layers.add("CONV_2D", x, *layers.parameters(x, [5, 3, 3, 2], 0), padding="SAME")
    assert run_minirt(layers.builder, layers.inputs, backend)[0].shape == (0, 4, 4, 5)


@pytest.mark.parametrize(
    ("weights", "bias", "options", "message"),
    [
        ((2, 1, 1, 3), 2, {}, "does not fit the 4 channels"),
        ((3, 1, 1, 2), 3, {}, "does not fit the 4 channels"),
        ((2, 1, 4), 2, {}, "needs rank 4"),
        ((2, 1, 1, 4), 3, {}, "3 values for 2 channels"),
        ((2, 1, 1, 4), 2, {"stride": 0}, "strides must be"),
        ((2, 9, 1, 4), 2, {"padding": "VALID"}, "covers 9 cells"),
        ((2, 1, 1, 4), 2, {"activation": "SIGN_BIT"}, "SIGN_BIT"),
    ],
)
def test_contradictions_are_refused(weights, bias, options, message):
    b = Builder()
    with pytest.raises(ModelError, match=f"CONV_2D.*{message}"):
        b.conv_2d(b.input([1, 5, 5, 4]), np.ones(weights, np.float32), np.ones(bias, np.float32), **options)


def test_scales_along_the_wrong_axis_are_refused():
    b = Builder()
    weights = b.constant(np.ones((2, 1, 1, 2), np.int8), quantization=([1, 2], 0, 3))
    with pytest.raises(ModelError, match="2 scales along axis 3"):
        b.conv_2d(b.input([1, 1, 1, 2], np.int8, quantization=(1, 0)), weights)
