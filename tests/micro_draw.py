"""Drawing the random shapes, options, scales and operands of the models in micro_cases.py."""

import math

import numpy as np

from minirt import Builder
from oracles import random_array

ACTIVATIONS = "NONE NONE NONE RELU RELU6 RELU_N1_TO_1"


class Draw:
    """A model under construction, and the random choices that a recipe makes for it."""

    def __init__(self, name, kind, seed):
        self.name, self.rng, self.b, self.makers = name, np.random.default_rng(seed), Builder(), []
        self.index_type = np.int64 if self.chance(0.1) else np.int32
        self.dtype, self.is_quantized = np.dtype(kind.split()[0]), kind.endswith("codes")
        self.coding = self.new_coding() if self.is_quantized else None
        self.shape = self.sizes(self.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 5, 5, 6, 7]))

    def pick(self, choices):
        choices = choices.split() if isinstance(choices, str) else choices
        return choices[self.rng.integers(len(choices))]

    def chance(self, share=0.5):
        return bool(self.rng.random() < share)

    def sizes(self, count, low=1, high=4):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def axis(self, extra=0):
        rank = max(len(self.shape) + extra, 1)
        return int(self.rng.integers(-rank, rank))

    def new_coding(self, dtype=None):
        limits = np.iinfo(dtype or self.dtype)
        width = 2 ** (self.rng.uniform(-12, 13) if self.chance(0.25) else self.rng.uniform(1, 4))
        is_symmetric = self.chance(0.9 if limits.bits > 8 else 0.2)
        return width / 2**limits.bits, 0 if is_symmetric else int(
            self.rng.integers(max(limits.min, -128), 127)
        )

    def other_coding(self):
        return self.new_coding() if self.is_quantized and self.chance() else self.coding

    def feed(self, make, coding=None, constant=0.0):
        values = np.asarray(make())
        if self.chance(constant):
            return self.b.constant(values, quantization=coding)
        self.makers.append(lambda: np.asarray(make()))
        return self.b.input(values.shape, values.dtype, quantization=coding)

    def data(self, shape=None, constant=0.0):
        """Plain integers stay small, since no runtime defines their overflow."""
        shape = self.shape if shape is None else shape
        coding = self.other_coding() if self.makers else self.coding
        if self.dtype.kind in "iu" and not self.is_quantized:
            low = -9 if self.dtype.kind == "i" else 0
            return self.feed(lambda: self.rng.integers(low, 10, shape).astype(self.dtype) | 1, None, constant)
        if self.name in ("DIV", "RSQRT") and coding:
            top = np.iinfo(self.dtype).max
            return self.feed(lambda: self.rng.integers(coding[1] + 1, top + 1, shape, self.dtype), coding)
        return self.feed(lambda: random_array(self.rng, shape, self.dtype), coding, constant)

    def integers(self, values, constant=0.9):
        if not self.makers:
            constant = 1
        return self.feed(lambda: np.asarray(values, self.index_type), None, constant)

    def op(self, *operands, **options):
        if self.is_quantized and self.chance(0.25):
            options.setdefault("quantization", self.new_coding())
        return self.b.op(self.name, *operands, **options)

    def weights(self, shape, axis):
        """Draw weights, and a bias or None."""
        channels, rng = shape[axis], self.rng
        if self.dtype.kind == "f" and self.chance(0.8):
            weights = self.feed(lambda: np.float32(rng.normal(0, 0.5, shape)), None, 0.8)
            return weights, self.pick([None, *[np.float32(rng.normal(0, 1, channels))] * 3])
        kind = "UINT8" if self.dtype == np.uint8 else self.pick("INT8 INT8 INT8 INT8 INT8 INT4 INT16")
        top = 7 if kind == "INT4" else 127
        scales = rng.uniform(1, 2, self.pick([1, channels])) * math.sqrt(channels / math.prod(shape)) / top
        values = rng.integers(0 if kind == "UINT8" else -top, top, shape)
        weights = self.b.constant(values, kind, quantization=(scales, self.pick([0, 0, 0, 0, 3]), axis))
        if not self.is_quantized:
            return weights, np.float32(rng.normal(0, 1, channels))
        dtype = self.pick("int32 int64 int64") if self.dtype == np.int16 else "int32"
        coding = scales * self.coding[0] * self.pick([1] * 9 + [50]), 0
        bias = self.b.constant(rng.integers(-500, 500, channels), dtype, quantization=coding)
        return weights, self.pick([None, bias, bias, bias])

    def image(self, depth=None):
        return self.data([self.pick([1, 1, 2]), *self.sizes(2, 1, 8), depth or self.pick([1, 3, 4])])

    def window(self):
        padding, activation = self.pick("SAME VALID"), self.pick(ACTIVATIONS)
        return {"stride": self.sizes(2, 1, 3), "padding": padding, "activation": activation}

    def broadcast(self):
        shape = [self.pick([size, size, 1]) for size in self.shape[self.pick([0, 0, 1, 2]) :]]
        return self.pick([self.shape, shape])
