"""Write models with awkward shapes and random weights, to look for cliffs with compare.py.

Usage: python benchmarks/synthetic.py FOLDER
"""

import math
import sys
from pathlib import Path

import numpy as np

from minirt import Builder

ACTIVATION = (0.05, -10)


class Network(Builder):
    """Layers in float32 or int8."""

    def __init__(self, dtype):
        super().__init__()
        self.rng, self.element = np.random.default_rng(0), dtype

    def feed(self, *shape):
        return self.input(shape, self.element, quantization=ACTIVATION if self.element is np.int8 else None)

    def parameters(self, shape, axis=0):
        channels = shape[axis]
        spread, values = math.sqrt(channels / math.prod(shape)), self.rng.standard_normal(shape)
        if self.element is np.float32:
            return np.float32(values * spread), np.float32(self.rng.standard_normal(channels) / 10)
        scales = self.rng.uniform(0.8, 1.2, channels) * spread / 40
        weights = self.constant(np.int8(np.clip(values * 40, -127, 127)), quantization=(scales, 0, axis))
        return weights, self.constant(np.zeros(channels, np.int32), quantization=(scales * ACTIVATION[0], 0))

    def conv(self, x, filters, size=(3, 3), groups=1, **options):
        weights = self.parameters((filters, *size, x.shape[-1] // groups))
        return self.conv_2d(x, *weights, activation="RELU", **options)

    def depthwise(self, x, size=(3, 3), **options):
        return self.depthwise_conv_2d(x, *self.parameters((1, *size, x.shape[-1]), 3), **options)

    def dense(self, x, units, **options):
        return self.fully_connected(x, *self.parameters((units, x.shape[-1])), keep_num_dims=True, **options)

    def classify(self, x):
        return self.softmax(self.dense(self.mean(x, [1, 2]), 10))


def odd_channels(b):
    x = b.conv(b.feed(1, 45, 37, 3), 7)
    for filters in (13, 21, 35):
        x = b.conv(b.depthwise(b.conv(x, filters), stride=2), filters + 6, (1, 1))
    return b.classify(x)


def large_kernels(b):
    x = b.conv(b.feed(1, 64, 64, 3), 16, (7, 7), stride=2)
    x = b.conv(b.max_pool_2d(x, filter=3, stride=2), 32, (5, 5))
    return b.classify(b.depthwise(b.depthwise(x, (7, 7)), (5, 5)))


def one_dimensional(b):
    x = b.conv(b.feed(1, 1, 2000, 1), 12, (1, 31), stride=(1, 2))
    for filters in (24, 40):
        x = b.conv(b.depthwise(b.max_pool_2d(x, filter=(1, 2), stride=(1, 2)), (1, 9)), filters, (1, 5))
    return b.classify(x)


def dilated(b):
    x = b.feed(1, 40, 40, 24)
    for dilation in (2, 4):
        x = b.add(x, b.depthwise(b.conv(x, 24, dilation=dilation), dilation=dilation))
    return x


def grouped(b):
    x = b.conv(b.feed(1, 28, 28, 48), 48, groups=4)
    return b.conv(b.conv(x, 96, (1, 1), groups=3), 96, groups=24)


def plain_convolutions(b, batch=1):
    x = b.feed(batch, 28, 28, 1)
    for filters in (16, 32, 64):
        x = b.max_pool_2d(b.conv(x, filters), filter=2, stride=2)
    return b.classify(x)


def batch_of_8(b):
    x = b.conv(b.feed(8, 48, 48, 3), 16)
    for filters in (32, 64, 128):
        x = b.conv(b.depthwise(x, stride=2), filters, (1, 1))
    return b.classify(x)


def batch_of_64(b):
    return plain_convolutions(b, 64)


def dense_batch_of_64(b):
    return b.dense(b.dense(b.dense(b.feed(64, 784), 300, activation="RELU"), 100, activation="RELU"), 10)


def upsampling(b):
    x = b.feed(1, 16, 16, 32)
    x = b.transpose_conv([1, 32, 32, 16], b.parameters((16, 4, 4, 32))[0], x, stride=2)
    x = b.concatenation(x, b.average_pool_2d(x, filter=3), axis=3)
    return b.logistic(b.conv(b.resize_bilinear(x, [64, 64]), 3))


def attention(b):
    x = b.feed(1, 100, 96)
    for _ in range(2):
        q, k, v = (b.transpose(b.reshape(b.dense(x, 96), [100, 4, 24]), [1, 0, 2]) for _ in range(3))
        scale = {"quantization": ACTIVATION} if b.element is np.int8 else {}
        mixed = b.batch_matmul(b.softmax(b.batch_matmul(q, k, adj_y=True)), v, **scale)
        x = b.add(x, b.dense(b.reshape(b.transpose(mixed, [1, 0, 2]), [1, 100, 96]), 96))
        x = b.sub(x, b.mean(x, [2], keep_dims=True))
        x = b.add(x, b.dense(b.gelu(b.dense(x, 192)), 96))
    return x


def many_operators(b):
    x = b.feed(1, 24)
    for _ in range(1500):
        x = b.add(x, b.dense(b.reshape(b.relu(x), [1, 24]), 24))
        x = b.mul(x, 0.7) if b.element is np.float32 else x
    return x


def gru(b, steps=50, units=48):
    condition, body = b.subgraph(), b.subgraph()
    states = [((), np.int32), ((1, units), np.float32), ((steps, 1, 20), np.float32)]
    turn, _, _ = (condition.input(*state) for state in states)
    condition.output(condition.less(turn, steps))
    turn, state, sequence = (body.input(*state) for state in states)
    new, old = (
        body.split(1, body.fully_connected(x, *b.parameters((3 * units, x.shape[-1]))), outputs=3)
        for x in (body.gather(sequence, turn), state)
    )
    update, reset = (body.logistic(body.add(new[gate], old[gate])) for gate in (0, 1))
    candidate = body.tanh(body.add(new[2], body.mul(reset, old[2])))
    body.output(
        body.add(turn, 1), body.add(candidate, body.mul(update, body.sub(state, candidate))), sequence
    )
    start = np.int32(0), np.zeros((1, units), np.float32), b.feed(steps, 1, 20)
    return b.while_(*start, cond_subgraph_index=condition, body_subgraph_index=body)[1]


MODELS = (
    odd_channels, large_kernels, one_dimensional, dilated, grouped, plain_convolutions, batch_of_8,
    batch_of_64, dense_batch_of_64, upsampling, attention, many_operators, gru,
)  # fmt: skip


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for build in MODELS:
        for dtype in (np.float32,) if build is gru else (np.float32, np.int8):
            b = Network(dtype)
            b.output(build(b))
            b.save(folder / f"{build.__name__}_{dtype.__name__}.tflite")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
