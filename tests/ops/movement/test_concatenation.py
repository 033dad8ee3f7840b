import numpy as np
import pytest

from oracles import run_litert, run_micro
from samples import ALL_TYPES, COMMON_TYPES, Samples, assert_refused, zeros


@pytest.mark.parametrize(
    ("dtypes", "oracles"),
    [(ALL_TYPES[6:], []), (COMMON_TYPES[:5], [run_litert]), (["float32", "int8"], [run_micro])],
)
def test_joining_and_cutting(backend, dtypes, oracles):
    samples = Samples()
    for position, dtype in enumerate(dtypes):
        rank = 1 + (position + 2) % 4
        axis = int(samples.rng.integers(-rank, rank))
        x = samples.array(np.insert(samples.shape(rank - 1), axis % rank, 4).astype(int), dtype)
        parts, rows = np.split(x, [1, 3], axis), [np.asarray(x.take(i, axis), dtype) for i in range(4)]
        samples.add(x, "CONCATENATION", *map(samples.feed, parts), axis=axis)
        samples.add(x, "PACK", *map(samples.feed, rows), axis=axis)
        samples.add(rows, "UNPACK", x, axis=axis)
        samples.add(np.split(x, 2, axis), "SPLIT", axis, samples.feed(x), outputs=2)
        samples.add(parts, "SPLIT_V", x, [1, -1, 1], axis, outputs=3)
    samples.check(backend, *oracles)


def test_empty_parts_and_scalars(backend):
    samples = Samples()
    x = samples.array((2, 3))
    samples.add(np.hstack([x, x]), "CONCATENATION", x, zeros(2, 0), x, axis=1)
    samples.add([x[:0], x], "SPLIT_V", x, np.int64([0, 2]), 0, outputs=2)
    samples.add(np.int32([1, 2]), "CONCATENATION", 1, 2)
    samples.check(backend, run_litert)


def test_uint8_is_rescaled(backend):
    samples, codes = Samples(), np.arange(256, dtype=np.uint8)
    quantizations = [(0.1, 128), (0.05, 0), (0.37, 201), (0.15, 7), (0.1, 3)]
    parts = [samples.feed(codes, quantization=quantization) for quantization in quantizations]
    samples.add(None, "CONCATENATION", *parts, quantization=(0.1, 128))
    samples.check(backend, run_litert)


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("CONCATENATION", [zeros(2, 3), zeros(3, 3)], {"axis": 1}, "cannot join"),
        ("CONCATENATION", [zeros(2, 3), zeros(2)], {"axis": 1}, "cannot join"),
        ("CONCATENATION", [zeros(2), [1]], {}, "must be float32"),
        ("CONCATENATION", [zeros(2)], {"activation": "RELU"}, "fused activation"),
        ("PACK", [zeros(2), zeros(3)], {}, "cannot join"),
        ("PACK", [zeros(2, 3), zeros(2)], {"axis": 2}, "cannot join"),
        ("UNPACK", [zeros(3)], {"outputs": 2}, "for 2 outputs"),
        ("SPLIT", [0, zeros(3)], {"outputs": 2}, "no 2 equal parts"),
        ("SPLIT_V", [zeros(3), [-1, -1], 0], {"outputs": 2}, "do not make up"),
        ("SPLIT_V", [zeros(3), [4, -1], 0], {"outputs": 2}, "do not make up"),
    ],
)
def test_refuses(backend, operator, operands, options, message):
    assert_refused(message, backend, operator, *operands, **options)
