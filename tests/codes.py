"""Samples of operators on quantized tensors, with random scales and zero points."""

import numpy as np

from oracles import run_litert, run_micro
from samples import Samples

ORACLES = {"int8": run_micro, "int16": run_micro, "uint8": run_litert}


class Codes(Samples):
    def __init__(self, dtype):
        super().__init__()
        self.dtype, self.limits = np.dtype(dtype), np.iinfo(dtype)

    def quantization(self, least=2, most=30):
        """For a real range whose width is within the bounds."""
        scale = self.rng.uniform(least, most) / (self.limits.max - self.limits.min)
        return scale, 0 if self.dtype == np.int16 else int(
            self.rng.integers(self.limits.min, self.limits.max)
        )

    def tensor(self, *shape, quantization=None):
        return self.feed(self.array(shape, self.dtype), quantization=quantization or self.quantization())

    def every_code(self, least=2, most=30, negative=True):
        quantization = self.quantization(least, most)
        codes = np.arange(self.limits.min if negative else quantization[1], self.limits.max + 1)
        return self.feed(codes, self.dtype, quantization)

    def rescaled(self, operator, *operands, **options):
        """Use an operator whose output has a quantization of its own."""
        self.add(None, operator, *operands, quantization=self.quantization(), **options)
