import struct
from functools import partial

import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches, assert_same, run_litert, run_minirt

SAME, VALID, RELU6 = 1, 2, 3
xnnpack = partial(run_litert, resolver="AUTO")  # LiteRT has these operators nowhere else


def options(size, strides=None, padding=VALID, activation=0):
    return struct.pack("<10i", padding, *(strides or size)[::-1], *size[::-1], activation, 0, 0, 0, 0)


def pool(b, x, *arguments, **keywords):
    return b.op("MaxPoolingWithArgmax2D", x, custom_options=options(*arguments, **keywords))


def unpool(b, x, indices, *arguments):
    return b.op("MaxUnpooling2D", x, indices, custom_options=options(*arguments))


@pytest.mark.parametrize("seed", range(6))
def test_a_round_trip_with_ties_matches_litert(seed, backend):
    """LiteRT's own indices are not floats, and may name padding that lies before the image."""
    rng, b = np.random.default_rng(seed), Builder()
    size, padding = rng.integers(2, 5, 2).tolist(), [SAME, VALID][seed % 2]
    cells = rng.integers(1, 5, 2) * size + rng.integers(0, 2, 2) * (-1 if padding == SAME else 1)
    shape = [rng.integers(1, 3), *cells, rng.integers(1, 20)]
    maxima, indices = pool(b, b.input(shape), size, padding=padding)
    b.output(maxima, unpool(b, b.add(maxima, 10), indices, size))
    assert_matches(b, [rng.integers(-5, 3, shape).astype("f")], backend, xnnpack)


@pytest.mark.parametrize("seed", range(4))
def test_indices_count_the_cells_of_overlapping_windows(seed, backend):
    rng, b = np.random.default_rng(seed), Builder()
    size, strides = rng.integers(1, 5, (2, 2)).tolist()
    x = rng.normal(0, 5, (2, 7, 9, 3)).astype("f")
    b.output(pool(b, b.input(x.shape), size, strides, SAME, RELU6))
    maxima, indices = run_minirt(b, [x], backend)
    totals = np.maximum((np.array(maxima.shape[1:3]) - 1) * strides + size - x.shape[1:3], 0)
    padded = np.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)], constant_values=-np.inf)
    windows = np.lib.stride_tricks.sliding_window_view(padded, size, (1, 2))[:, :: strides[0], :: strides[1]]
    windows = windows.reshape(*maxima.shape, -1)
    assert_same(maxima, windows.max(-1).clip(0, 6))
    np.testing.assert_array_equal(indices, windows.argmax(-1).astype("f") + np.float32(0.1))


@pytest.mark.parametrize("index", [-1, 4, np.nan])
def test_an_index_outside_its_window_is_an_error(index, backend):
    b = Builder()
    b.output(unpool(b, b.input([1, 1, 1, 1]), b.input([1, 1, 1, 1]), (2, 2)))
    with pytest.raises(RuntimeError, match="a window has 4 cells"):
        run_minirt(b, list(np.float32([1, index]).reshape(2, 1, 1, 1, 1)), backend)


def test_bad_options_are_refused():
    b = Builder()
    x = b.input([1, 4, 4, 1])
    for message, build in {
        "its options lack": lambda: b.op("MaxPoolingWithArgmax2D", x, custom_options=b"\1"),
        "too large": lambda: pool(b, x, (2**30, 2), padding=SAME),
        "unknown code": lambda: pool(b, x, (2, 2), activation=9),
        "strides must equal": lambda: unpool(b, x, x, (2, 2), (1, 1)),
        "must have the shape": lambda: unpool(b, x, b.input([1, 2, 2, 1]), (2, 2)),
    }.items():
        with pytest.raises(ModelError, match=message):
            build()
