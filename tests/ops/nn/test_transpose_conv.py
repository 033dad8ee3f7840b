import struct

import numpy as np
import pytest

from layers import ACTIVATIONS, PADDINGS, Layers
from minirt import Builder
from minirt.ops.numerics.window import Window
from minirt.schema import ModelError
from oracles import assert_same, run_litert, run_minirt


def add_transposed(layers, rank=2, constant=True):
    size, stride, padding = layers.sizes(rank, 1, 4), layers.sizes(rank, 1, 3), layers.pick(*PADDINGS)
    options = {"dilation": layers.sizes(rank, 1, 3)} if rank == 3 else {}
    window = Window(size, stride, options.get("dilation"), padding)
    reach = (np.array(size) - 1) * window.dilations
    cells = (reach * (padding == "VALID") + layers.sizes(rank, 1, 7)).tolist()
    batch, depth, filters = *layers.sizes(1, 1, 2), *layers.sizes(2, 2, 18)
    x = layers.input([batch, *window.output_shape(cells), depth])
    shape, axis = ([filters, *size, depth], 0) if rank == 2 else ([*size, filters, depth], 3)
    weights, bias = layers.parameters(x, shape, axis, constant)
    operands = [[batch, *cells, filters], weights, x, bias][: layers.pick(3, 4)]
    operator = "TRANSPOSE_CONV" if rank == 2 else "CONV_3D_TRANSPOSE"
    layers.add(
        operator, *operands, padding=padding, stride=stride, activation=layers.pick(*ACTIVATIONS), **options
    )


@pytest.mark.parametrize("scheme", ["float", "int8", "uint8", "int16", "hybrid"])
def test_transpose_conv(scheme, backend, seed=0):
    layers = Layers(scheme, seed)
    add_transposed(layers)
    add_transposed(layers, constant=False)
    layers.check(backend)


def test_conv_3d_transpose(backend, seed=0):
    layers = Layers("float", seed)
    add_transposed(layers, rank=3)
    layers.check(backend)


def test_the_shape_may_arrive_at_run_time(backend):
    b = Builder()
    shape, x = b.input([4], np.int32), b.input([1, 1, 2, 1])
    weights = np.float32([1, 10, 100]).reshape(1, 1, 3, 1)
    b.output(b.transpose_conv(shape, weights, x, padding="VALID", stride=(1, 2), shape=[1, 1, None, 1]))
    (y,) = run_minirt(b, [np.int32([1, 1, 5, 1]), np.float32([1, 2]).reshape(x.shape)], backend)
    assert y.ravel().tolist() == [1, 10, 102, 20, 200]


@pytest.mark.parametrize(("code", "padding", "cells"), [(1, "SAME", [6, 4]), (2, "VALID", [7, 5])])
def test_mediapipe_operator_is_a_transpose_conv(code, padding, cells, backend):
    ours, theirs = Layers("float"), Layers("float")
    x = ours.input([1, 3, 4, 5])
    options = struct.pack("<3i", code, 1, 2)
    ours.add("Convolution2DTransposeBias", x, *ours.parameters(x, [2, 3, 2, 5], 0), custom_options=options)
    x = theirs.input([1, 3, 4, 5])
    weights, bias = theirs.parameters(x, [2, 3, 2, 5], 0)
    theirs.add("TRANSPOSE_CONV", [1, *cells, 2], weights, x, bias, padding=padding, stride=(2, 1))
    assert_same(*run_minirt(ours.builder, ours.inputs, backend), *run_litert(theirs.builder, theirs.inputs))


@pytest.mark.parametrize(
    ("shape", "stride", "message"),
    [([2, 4, 4, 3], 2, "the batch is 1"), ([1, -4, 4, 3], 2, "shape"), ([1, 200, 200, 3], 100, "strides")],
)
def test_contradictions_are_refused(shape, stride, message):
    b = Builder()
    with pytest.raises(ModelError, match=message):
        b.transpose_conv(shape, np.ones((3, 2, 2, 1), np.float32), b.input([1, 2, 2, 1]), stride=stride)
