"""Small networks whose memory is worth studying, and the arena that TFLite Micro really gives them."""

import re

import numpy as np
import pytest

from minirt import Builder
from oracles import MICRO_ARENA_BYTES, random_array


class Network(Builder):
    """A builder of random layers on one image, in float32, int8 or int16."""

    def __init__(self, dtype, shape=(1, 32, 24, 3)):
        super().__init__()
        self.rng, self.dtype = np.random.default_rng(0), np.dtype(dtype)
        self.scale = {"float32": None, "int8": (0.05, -7), "int16": (0.001, 0)}[self.dtype.name]
        self.image = self.input(shape, dtype, "image", self.scale)

    def weights(self, *shape):
        if self.scale is None:
            return self.constant(random_array(self.rng, shape, np.float32) / 4)
        return self.constant(self.rng.integers(-127, 128, shape, np.int8), quantization=(0.002, 0))

    def bias(self, depth):
        dtype = {"float32": np.float32, "int8": np.int32, "int16": np.int64}[self.dtype.name]
        scale = self.scale and (self.scale[0] * 0.002, 0)
        return self.constant(self.rng.integers(-3, 4, depth), dtype, quantization=scale)

    def conv(self, x, depth, size=3, padding="SAME", **options):
        weights = self.weights(depth, size, size, x.shape[-1])
        return self.conv_2d(x, weights, self.bias(depth), padding=padding, quantization=self.scale, **options)

    def depthwise(self, x, padding="SAME", **options):
        weights, bias = self.weights(1, 3, 3, x.shape[-1]), self.bias(x.shape[-1])
        return self.depthwise_conv_2d(x, weights, bias, padding=padding, quantization=self.scale, **options)

    def dense(self, x, units):
        weights = self.weights(units, x.shape[-1])
        return self.fully_connected(x, weights, self.bias(units), quantization=self.scale)

    def finish(self, *outputs):
        self.output(*outputs)
        self.signature()
        return self.build()


def bottleneck(dtype=np.int8, shape=(1, 48, 32, 3)):
    """A MobileNet's wide first layers, which stripes shrink well."""
    net = Network(dtype, shape)
    x = net.conv(net.conv(net.image, 4), 32, size=1)
    x = net.conv(net.depthwise(x, stride=2), 4, size=1)
    return net.finish(net.add(x, net.conv(x, 4), quantization=net.scale))


def chain(widths, dtype=np.int8):
    """Dense layers of these widths."""
    net = Network(dtype, (1, widths[0]))
    x = net.image
    for width in widths[1:]:
        x = net.dense(x, width)
    return net.finish(x)


def random_inputs(model):
    graph, rng = model.subgraphs[0], np.random.default_rng(1)
    return [
        random_array(rng, graph.tensors[index].shape, graph.tensors[index].dtype) for index in graph.inputs
    ]


def measure(data, capfd, arena_size=MICRO_ARENA_BYTES):
    """TFLite Micro's own head, tail and total, once it has started in `arena_size` bytes."""
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    micro.Interpreter.from_bytes(data, arena_size=arena_size).print_allocations()
    return {
        part: int(size) for part, size in re.findall(r"allocation (\w+) (\d+) bytes", capfd.readouterr().err)
    }
