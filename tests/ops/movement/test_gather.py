"""Gathers, and the scatters that undo them."""

import numpy as np
import pytest

from oracles import run_litert, run_micro
from samples import ALL_TYPES, Samples, assert_refused, iota, zeros


def test_every_type(backend):
    samples = Samples()
    for position, dtype in enumerate(ALL_TYPES):
        x, axis = samples.array((3, 4, 3), dtype), position % 3 - 1
        indices = samples.rng.integers(0, 3, samples.shape(position % 4, least=int(position != 2)))
        samples.add(x.take(indices, axis), "GATHER", x, samples.feed(indices), axis=axis)
        points = samples.rng.integers(0, 3, (2, 5, position % 4))
        answer = np.broadcast_to(x[tuple(points.transpose(2, 0, 1))], (2, 5, *x.shape[position % 4 :]))
        samples.add(answer, "GATHER_ND", x, samples.feed(points))
    samples.check(backend)


def test_batch_axes(backend):
    samples = Samples()
    for dtype, shape, axis, shared in [
        ("float32", (2, 5), 2, 1),
        ("int8", (2, 3, 2), 2, -1),
        ("int8", (2,), 1, 1),
    ]:
        indices = samples.rng.integers(0, 3, shape, np.int32)
        samples.add(None, "GATHER", samples.array((2, 3, 4, 2), dtype), indices, axis=axis, batch_dims=shared)
    samples.add(None, "GATHER_ND", samples.array((2, 3, 4)), [[1, 2], [0, 1]])
    samples.check(backend, run_litert, run_micro)


def test_scatters(backend):
    samples = Samples()
    samples.add(np.int32([7, 0, 4]), "SCATTER_ND", np.int32([[2], [0], [2]]), [1, 7, 3], [3])
    for dtype in ("float32", "int8", "bool"):
        points = samples.rng.integers(0, 2, (3, 2, 2), np.int32)
        samples.add(None, "SCATTER_ND", points, samples.array((3, 2, 4), dtype), [2, 3, 4], dtype=dtype)
    samples.add(np.int32([9, 5, 9, 5]), "SPARSE_TO_DENSE", np.int32([1, 3]), [4], 5, 9)
    samples.add(np.int32([9, 5]), "SPARSE_TO_DENSE", np.array(1, np.int32), [2], 5, 9)
    samples.add(None, "SPARSE_TO_DENSE", np.int64([[0, 2], [1, 0]]), [2, 3], [1.5, 2.5], -1.0)
    samples.check(backend, run_litert)


@pytest.mark.parametrize("x", [iota(3, 2, 2) - 4, np.float32(iota(3, 2, 2) / 2 - 2)])
def test_segments(backend, x):
    samples = Samples()
    for fold in ("SUM", "PROD", "MAX", "MIN"):
        samples.add(None, f"UNSORTED_SEGMENT_{fold}", x, samples.feed([[2, 0], [-1, 2], [0, 2]], np.int32), 4)
    samples.add(np.stack([x[0] + x[1], x[2]]), "SEGMENT_SUM", x, samples.feed([0, 0, 1], np.int32))
    samples.check(backend, run_litert)


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("GATHER", [zeros(3), [0, 3]], {}, r"holds \[0, 3\], but axis 0 .* has size 3"),
        ("GATHER", [zeros(3), -1], {}, "holds -1"),
        ("GATHER", [zeros(0), [0]], {}, "has size 0"),
        ("GATHER", [zeros(3), np.int64([2**32])], {}, "has size 3"),
        ("GATHER", [zeros(3, 2), [0, 0]], {"axis": 1, "batch_dims": 1}, "do not share"),
        ("GATHER_ND", [zeros(3, 2), [[0, 2]]], {}, "holds 2 for axis 1"),
        ("GATHER_ND", [zeros(3), [[0, 0]]], {}, "cannot index"),
        ("SCATTER_ND", [[[0, 2]], [1], [3, 2]], {}, "outside the shape"),
        ("SCATTER_ND", [[[0]], [1], [3, 2]], {}, r"not \[1, 2\]"),
        ("SPARSE_TO_DENSE", [[-1], [3], 1, 0], {}, "outside the shape"),
        ("SEGMENT_SUM", [zeros(2), [1, 0]], {}, "must rise"),
        ("UNSORTED_SEGMENT_SUM", [zeros(2), [0, 2], 2], {}, "there are 2 segments"),
    ],
)
def test_refuses(backend, operator, operands, options, message):
    assert_refused(message, backend, operator, *operands, **options)


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.python_steps)])
def test_many_updates_of_the_same_places(count, backend):
    samples = Samples()
    x, ids = samples.array((count,), "int32"), samples.rng.integers(-1, 9, count, np.int32)
    for operator in ("SUM", "MAX"):
        samples.add(None, f"UNSORTED_SEGMENT_{operator}", x, samples.feed(ids), np.int32(10))
    samples.add(None, "SPARSE_TO_DENSE", ids + 1, np.int32([12]), x, np.int32(7), dtype=np.int32)
    samples.check(backend, run_litert)
