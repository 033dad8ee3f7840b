"""Many small uses of an operator in one model, which is compiled once."""

import numpy as np
import pytest

import minirt
from oracles import assert_same, random_array, run_minirt

COMMON_TYPES = ["float32", "int8", "uint8", "int16", "int32", "int64"]
ALL_TYPES = [*COMMON_TYPES, "bool", "uint16", "uint32", "uint64", "float16", "float64", "complex64", "object"]
ALL_TYPES += ["complex128"]


class Samples:
    def __init__(self):
        self.rng = np.random.default_rng(0)
        self.builder = minirt.Builder()
        self.inputs, self.answers = [], []

    def shape(self, rank, least=1, most=4):
        return tuple(self.rng.integers(least, most + 1, rank).tolist())

    def array(self, shape, dtype="float32"):
        if dtype != "object":
            return np.asarray(random_array(self.rng, shape, dtype))
        words = [b"w%d" % number for number in self.rng.integers(100, size=shape).flat]
        return np.array(words, object).reshape(shape)

    def feed(self, array, dtype=None, quantization=None):
        """An input of the model, which will be given this value."""
        self.inputs.append(array := np.asarray(array, dtype))
        return self.builder.input(array.shape, array.dtype, quantization=quantization)

    def add(self, answer, operator, x, *operands, quantization=None, **options):
        """Use an operator. If `x` is an array it is fed at run time; the others become constants.

        The answer is an array, a list with one for each output, or None to leave it to the oracles.
        """
        if isinstance(x, np.ndarray):
            x = self.feed(x, quantization=quantization)
        outputs = self.builder.op(operator, x, *operands, quantization=quantization, **options)
        self.builder.output(outputs)
        count = len(outputs) if isinstance(outputs, tuple) else 1
        self.answers += answer if isinstance(answer, list) else [answer] * count

    def check(self, backend, *oracles):
        model = self.builder.to_bytes()
        actual = run_minirt(model, self.inputs, backend)
        for ours, answer in zip(actual, self.answers, strict=True):
            assert oracles or answer is not None
            if answer is not None:
                np.testing.assert_array_equal(ours, answer, strict=True)
        for oracle in oracles:
            for ours, theirs in zip(actual, oracle(model, self.inputs), strict=True):
                assert_same(ours, theirs)


def assert_refused(message, backend, operator, *operands, **options):
    """The operator fails, whether its operands are constants or arrive at run time."""
    arrays = [np.asarray(x, None if isinstance(x, np.ndarray | np.generic) else np.int32) for x in operands]
    for fed in (1, len(arrays)):
        samples = Samples()
        values = [samples.feed(array) for array in arrays[:fed]]
        samples.add(None, operator, *values, *arrays[fed:], shape=(), **options)
        with pytest.raises(minirt.ModelError, match=rf"{operator} \(operator 0\): .*{message}"):
            run_minirt(samples.builder, samples.inputs, backend)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def iota(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
