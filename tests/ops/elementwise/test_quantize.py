import itertools

import numpy as np
import pytest

import minirt
from codes import ORACLES, Codes
from minirt.ops.numerics.quantization import multiplier
from oracles import run_litert, run_micro
from samples import Samples, assert_refused, zeros


def test_ties_go_away_from_zero_and_the_rest_saturates(backend):
    samples = Samples()
    x = samples.feed([-0.75, -0.25, 0.25, 0.75, 0.2499999, 1e30, -np.inf], "float32")
    samples.add(np.int8([1, 2, 4, 5, 3, 127, -128]), "QUANTIZE", x, dtype="int8", quantization=(0.5, 3))
    samples.check(backend)


@pytest.mark.parametrize("dtype", ORACLES)
def test_to_and_from_floats(dtype, backend):
    codes = Codes(dtype)
    codes.rescaled("QUANTIZE", codes.feed(codes.array(5000) * 5), dtype=dtype)
    scale, zero_point = codes.quantization()
    every = np.arange(codes.limits.min, codes.limits.max + 1)
    answer = ((every - zero_point) * float(np.float32(scale))).astype(np.float32)
    codes.add(answer, "DEQUANTIZE", codes.feed(every, dtype, (scale, zero_point)), dtype="float32")
    codes.check(backend, ORACLES[dtype])


def test_between_codes(backend):
    codes = Codes("int8")
    for source, target in [
        *itertools.product(["int8", "int16"], ["int8", "int16", "int32"]),
        ("uint8", "int8"),
    ]:
        x = codes.feed(codes.array(999, source), quantization=(0.013, 0 if source == "int16" else 9))
        for scale in (0.013, 0.0071, 0.9):
            codes.add(None, "QUANTIZE", x, dtype=target, quantization=(scale, -5 if target == "int8" else 0))
    codes.check(backend, run_micro)


def test_channels_and_narrow_types(backend):
    samples = Samples()
    channels = ([0.1, 0.02, 0.5], [3, 0, -7], 1)
    samples.add(None, "QUANTIZE", samples.feed(samples.array((2, 3, 4))), dtype="int8", quantization=channels)
    samples.add(
        None, "DEQUANTIZE", samples.feed(samples.array((2, 3, 4), "int8"), None, channels), dtype="float32"
    )
    samples.add(None, "DEQUANTIZE", samples.array(9, "float16"), dtype="float32")
    nibbles = samples.builder.constant([-8, 7, 1], "INT4", quantization=(0.5, 0))
    samples.add(np.float32([-4, 3.5, 0.5]), "DEQUANTIZE", nibbles, dtype="float32")
    samples.check(backend, run_litert)


def test_int4_saturates(backend):
    samples = Samples()
    nibbles = samples.builder.quantize(samples.feed([-9, 2, 9], "float32"), dtype="INT4", quantization=(1, 0))
    samples.add(np.float32([-8, 2, 7]), "DEQUANTIZE", nibbles, dtype="float32")
    samples.check(backend)


def test_fake_quant(backend):
    samples = Samples()
    x = samples.feed(samples.array(200))
    for low, high, bits in ((-1, 1.1, 8), (0.3, 2, 4), (-2, -0.5, 16)):
        samples.add(None, "FAKE_QUANT", x, min=low, max=high, num_bits=bits)
    samples.check(backend, run_litert)
    assert_refused("is empty", backend, "FAKE_QUANT", zeros(2), min=1, max=1, num_bits=8)


def test_multipliers():
    mantissa, shift = multiplier([0.75, 1 - 2**-40, 2**-40, 0])
    assert (mantissa.tolist(), shift.tolist()) == ([3 << 29, 1 << 30, 0, 0], [0, 1, 0, 0])
    with pytest.raises(minirt.ModelError, match="not finite"):
        multiplier(np.inf)
