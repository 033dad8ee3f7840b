import numpy as np
import pytest

from oracles import run_litert
from samples import COMMON_TYPES, Samples

TYPES = [*COMMON_TYPES, "bool", "uint16", "uint32", "float16", "float64", "complex64"]


@pytest.mark.parametrize("source", ["float32", "int8", "int64", "uint32", "bool", "float16", "complex64"])
def test_between_all_types(source, backend):
    samples = Samples()
    x = samples.feed(samples.array(19, source) * np.dtype(source).type(99))
    for target in TYPES:
        samples.add(None, "CAST", x, dtype=target)
    samples.check(backend, run_litert)


def test_floats_saturate(backend):
    samples = Samples()
    x = np.float32([-1.9, 1.9, 300, -np.inf, np.nan])
    samples.add(np.int8([-1, 1, 127, -128, 127]), "CAST", x, dtype="int8")
    samples.check(backend, run_litert)


def test_bfloat16_rounds_to_even(backend):
    samples = Samples()
    short = samples.builder.cast(samples.feed([257, 259, -0.5, np.nan], "float32"), dtype="BFLOAT16")
    samples.add(np.float32([256, 260, -0.5, np.nan]), "CAST", short, dtype="float32")
    samples.check(backend, run_litert)


@pytest.mark.parametrize(("dtype", "real"), [("complex64", np.float32), ("complex128", np.float64)])
def test_parts_of_complex_numbers(dtype, real, backend):
    samples = Samples()
    x = samples.feed([3 - 4j, 2.0**100], dtype)
    samples.add(real([3, 2.0**100]), "REAL", x)
    samples.add(real([-4, 0]), "IMAG", x)
    samples.add(real([5, 2.0**100]), "COMPLEX_ABS", x)
    samples.check(backend, run_litert)


def test_every_float16_and_the_ties_between_them(backend):
    samples, halves = Samples(), np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        floats = halves.astype(np.float32)
        ties = np.append((floats[:-1] + floats[1:]) / 2, np.float32([65520, 1e30]))
        x = np.concatenate([floats, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        samples.add(x.astype(np.float16), "CAST", x, dtype="float16")
    samples.add(floats, "CAST", halves, dtype="float32")
    samples.add(floats, "DEQUANTIZE", halves)
    samples.check(backend)
