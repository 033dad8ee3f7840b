"""Each expectation here is what TFLite Micro 90b983c2 does when it is built with CMSIS-NN 4ab83cc3."""

import numpy as np
import pytest

from arenas import Network, bottleneck
from minirt.analysis import check_micro
from minirt.analysis.micro.arena import micro_arena


def dense(net, scales=0.002, bias_type=None, **options):
    weights = net.constant(np.ones((3, 8), np.int8), quantization=(scales, 0, 0))
    coding = net.scale[0] * np.asarray(scales), 0
    bias = bias_type and net.constant(np.ones(3, bias_type), quantization=coding)
    return net.fully_connected(net.image, weights, bias, quantization=net.scale, **options)


def upsample(net, taps, size, bias=True, **options):
    operands = [[1, size, size, 2], net.weights(2, taps, taps, net.image.shape[-1]), net.image]
    operands += [net.bias(2)] * bias
    return net.transpose_conv(*operands, stride=2, padding="SAME", quantization=net.scale, **options)


def grouped(net):
    return net.conv_2d(net.image, net.weights(4, 1, 1, 2), net.bias(4), quantization=net.scale)


def lstm(net, cells=4):
    matrices = [net.weights(cells, depth) for depth in [net.image.shape[-1]] * 4 + [cells] * 4]
    hidden = (1 / 128, 0)
    states = [
        net.variable([1, cells], np.int8, quantization=hidden),
        net.variable([1, cells], np.int16, quantization=(2**-11, 0)),
    ]
    operands = [
        *matrices,
        *[None] * 3,
        *(net.bias(cells) for _ in range(4)),
        None,
        None,
        *states,
        *[None] * 4,
    ]
    between = [net.intermediate(np.int16, (2**-12, 0)) for _ in range(4)] + [
        net.intermediate(np.int8, hidden)
    ]
    return net.unidirectional_sequence_lstm(
        net.image, *operands, intermediates=between, activation="TANH", quantization=hidden
    )


IMAGE, VOLUME = (1, 4, 4, 4), (2, 2, 2, 2, 2)


@pytest.mark.parametrize(
    ("dtype", "shape", "layer", "words"),
    [
        (np.int8, (1, 2, 3), lstm, "forgets the state"),
        (np.int16, (1, 8), lambda net: dense(net, [0.1, 0.2, 0.3]), "a scale for each channel"),
        (np.int16, (1, 8), lambda net: dense(net, bias_type=np.int32), "misreads an INT32 bias"),
        (np.int16, (1, 8), lambda net: dense(net, bias_type=np.int64), None),
        (np.int8, (1, 2, 2, 8), lambda net: dense(net, keep_num_dims=True), "halts"),
        (np.int8, (1, 2, 8), lambda net: dense(net, keep_num_dims=True), "halts"),
        (np.int8, (1, 2, 8), lambda net: dense(net, [0.1, 0.2, 0.3], keep_num_dims=True), None),
        (np.int8, IMAGE, lambda net: upsample(net, 3, 8, activation="RELU"), "ignores the fused activation"),
        (np.int8, IMAGE, lambda net: upsample(net, 3, 8), None),
        (np.int8, IMAGE, lambda net: upsample(net, 4, 8), "these strides and sizes"),
        (np.int8, IMAGE, lambda net: upsample(net, 3, 7), "these strides and sizes"),
        (np.int8, (1, 4, 4, 20), lambda net: upsample(net, 4, 8), None),
        (np.int16, IMAGE, lambda net: upsample(net, 3, 8, bias=False), "without a bias"),
        (np.int16, IMAGE, grouped, "in groups"),
        (np.int8, IMAGE, grouped, None),
        (np.int8, VOLUME, lambda net: net.pad(net.image, [[0, 1]] * 5), "last 4 dimensions"),
        (np.int8, VOLUME, lambda net: net.transpose(net.image, [4, 3, 2, 1, 0]), "more than 4 dimensions"),
        (np.int8, VOLUME, lambda net: net.maximum(net.image, net.image), "halts"),
        (np.float32, VOLUME, lambda net: net.minimum(net.image, net.image), "halts"),
    ],
)
def test_differences_are_warnings_that_name_cmsis_nn(dtype, shape, layer, words):
    net = Network(dtype, shape)
    report = check_micro(net.finish(layer(net)))
    assert report.runs
    found = [(each.kernels, "CMSIS-NN" in str(each), str(words) in str(each)) for each in report.warnings]
    assert found == [("CMSIS-NN", True, True)] * bool(words)


def test_the_arena_has_room_for_an_lstms_sums_of_weights():
    net = Network(np.int8, (1, 1, 16))
    arena = micro_arena(net.finish(lstm(net, 256)))
    assert arena.recommended > arena.total + 8 * 4 * 256 - 2 * 256  # it needs one scratch buffer fewer


def test_the_arena_has_room_for_scratch_at_the_peak():
    arena = micro_arena(bottleneck())
    assert arena.recommended > arena.total + 4 * 124 * 3 * 3  # Helium's depthwise convolution
