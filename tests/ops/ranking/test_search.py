import numpy as np
import pytest

import minirt
from oracles import run_litert
from samples import COMMON_TYPES, Samples, assert_refused, zeros


def test_top_k_breaks_ties_by_place(backend):
    samples = Samples()
    for dtype in COMMON_TYPES:
        for x in (samples.array((2, 3, 40), dtype), samples.rng.integers(0, 4, (2, 40)).astype(dtype)):
            for k in (1, 7, 40):
                samples.add(None, "TOPK_V2", x, k)
    samples.add(None, "TOPK_V2", samples.array((9,)), np.int16(3), dtype=[np.float32, np.int16])
    samples.check(backend, run_litert)


def test_top_k_puts_nan_last(backend):
    samples, x = Samples(), np.float32([np.nan, -np.inf, 2, np.nan])
    samples.add([x[[2, 1, 0]], np.int32([2, 1, 0])], "TOPK_V2", x, 3)
    samples.add([x[:0], np.int32([])], "TOPK_V2", x, 0)
    samples.check(backend)


def test_agrees_with_litert(backend):
    samples = Samples()
    for dtype in ("float32", "int32", "int64"):
        x = samples.rng.integers(-2, 3, 24).astype(dtype)
        samples.add(None, "BUCKETIZE", x, boundaries=[-1.0, 0.5, 0.5, 2.0])
        samples.add(None, "WHERE", x.reshape(2, 3, 4))
        samples.add(None, "UNIQUE", x, idx_out_type="INT64" if dtype == "int64" else "INT32")
    samples.add(np.int64([[0], [2]]), "WHERE", [True, False, True])
    samples.add([np.int32([5, 3]), np.int32([0, 1, 0])], "UNIQUE", [5, 3, 5])
    samples.check(backend, run_litert)


def test_where_resizes_what_follows(backend):
    b = minirt.Builder()
    x = b.input([4], np.int32)
    b.output(b.gather_nd(x, b.where(x)))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    for values in ([0, 3, 0, 1], [0, 0, 0, 0], [4, 0, 5, 0], [1, 2, 3, 4]):
        assert interpreter(np.int32(values)).tolist() == list(filter(None, values))


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("TOPK_V2", [zeros(3), 4], {}, "asks for 4 values"),
        ("UNIQUE", [zeros(2, 2)], {}, "needs rank 1"),
        ("BUCKETIZE", [zeros(2)], {"boundaries": [1.0, 0.0]}, "rising order"),
    ],
)
def test_refuses(backend, operator, operands, options, message):
    assert_refused(message, backend, operator, *operands, **options)


@pytest.mark.parametrize(
    ("length", "k"),
    [(1, 1), (256, 256), (70_000, 20), pytest.param(5000, 5000, marks=pytest.mark.python_steps)],
)
def test_top_k_of_any_length(length, k, backend):
    samples = Samples()
    for dtype in ("int8", "int16", "uint32"):
        x = samples.array((2, length), dtype)
        x[:, -3:] = np.iinfo(dtype).min
        places = np.argsort(~x, kind="stable")[:, :k].astype(np.int32)
        samples.add([np.take_along_axis(x, places, 1), places], "TOPK_V2", x, k)
    samples.check(backend)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_bucketize_compares_integers_as_float32(dtype, backend):
    samples, limits = Samples(), np.iinfo(dtype)
    x = dtype([limits.min, limits.max, -1, 0, *range(2**26 - 6, 2**26 + 6)])
    for boundaries in ([-1e30, -0.5, 2.0**26, 2.0**31, 1e30], [0.0]):
        samples.add(None, "BUCKETIZE", x, boundaries=boundaries)
    samples.check(backend, run_litert)
