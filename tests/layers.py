"""Random layers with weights, in each scheme of quantization, for comparing with the oracles."""

import math
from collections import namedtuple

import numpy as np

from minirt import Builder
from oracles import assert_matches, random_array, run_litert, run_micro

Scheme = namedtuple("Scheme", "dtype weights bias per_channel oracle")
SCHEMES = {
    "float": Scheme(np.float32, "FLOAT32", np.float32, False, run_litert),
    "int8": Scheme(np.int8, "INT8", np.int32, True, run_micro),
    "int8_per_tensor": Scheme(np.int8, "INT8", np.int32, False, run_micro),
    "int4": Scheme(np.int8, "INT4", np.int32, False, run_micro),
    "int4_per_channel": Scheme(np.int8, "INT4", np.int32, True, run_litert),
    "uint8": Scheme(np.uint8, "UINT8", np.int32, False, run_litert),
    "int16": Scheme(np.int16, "INT8", np.int64, True, run_micro),
    "int16_bias32": Scheme(np.int16, "INT8", np.int32, True, run_micro),
    "int16_weights": Scheme(np.int16, "INT16", np.int64, True, run_litert),
    "hybrid": Scheme(np.float32, "INT8", np.float32, True, run_litert),
    "hybrid_per_tensor": Scheme(np.float32, "INT8", np.float32, False, run_litert),
    "hybrid_int4": Scheme(np.float32, "INT4", np.float32, True, run_litert),
}
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
PADDINGS = ("SAME", "VALID")


class Layers:
    """A model of independent layers, with values for its inputs. Real values are of the order of 1."""

    def __init__(self, scheme, seed=0):
        self.scheme, self.rng = SCHEMES[scheme], np.random.default_rng(seed)
        self.builder, self.inputs = Builder(), []

    def sizes(self, count, low, high):
        return self.rng.integers(low, high, count, endpoint=True).tolist()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def quantization(self):
        """For an activation."""
        dtype = np.dtype(self.scheme.dtype)
        if dtype.kind == "f":
            return None
        zero_point = {"int8": 0, "uint8": 128}.get(dtype.name)
        scale = self.rng.uniform(4, 8) / 256**dtype.itemsize
        return scale, 0 if zero_point is None else zero_point + self.sizes(1, -40, 40)[0]

    def input(self, shape):
        return self.feed(random_array(self.rng, shape, self.scheme.dtype), self.quantization())

    def feed(self, values, quantization=None):
        self.inputs.append(values)
        return self.builder.input(values.shape, values.dtype, quantization=quantization)

    def parameters(self, x, shape, axis, constant=True):
        """Weights whose output channels lie along `axis`, and their bias."""
        scheme, rng, channels = self.scheme, self.rng, shape[axis]
        spread = math.sqrt(channels / math.prod(shape))
        bias, quantization, bias_quantization = rng.standard_normal(channels), None, None
        if scheme.weights == "FLOAT32":
            values = random_array(rng, shape, np.float32) * spread
        else:
            top, zero_point = 7 if scheme.weights == "INT4" else 127, 0
            values = rng.integers(-top, top, shape, np.int8, endpoint=True)
            if scheme.weights == "UINT8":
                values, zero_point = values.view(np.uint8), self.sizes(1, 100, 150)[0]
            scales = rng.uniform(1, 2, channels if scheme.per_channel else 1) * spread / top
            quantization = (scales, zero_point, axis)
            if x.quantization:
                bias_quantization = (scales * x.quantization[0], 0)
                bias /= bias_quantization[0]
        bias = bias.astype(scheme.bias)
        if not constant and scheme.weights not in ("INT4", "INT16"):
            return self.feed(values, quantization), self.feed(bias, bias_quantization)
        return (
            self.builder.constant(values, scheme.weights, quantization=quantization),
            self.builder.constant(bias, quantization=bias_quantization),
        )

    def add(self, operator, *operands, **options):
        options.setdefault("quantization", self.quantization())
        self.builder.output(self.builder.op(operator, *operands, **options))

    def check(self, backend, oracle=None):
        return assert_matches(self.builder, self.inputs, backend, oracle or self.scheme.oracle)
