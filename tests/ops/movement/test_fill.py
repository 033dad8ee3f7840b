"""Tensors made from scalars, and overlays on a background."""

import numpy as np
import pytest

from oracles import run_litert
from samples import ALL_TYPES, Samples, assert_refused, iota, zeros


@pytest.mark.parametrize(("dtypes", "oracles"), [(ALL_TYPES, []), (["float32", "int32"], [run_litert])])
def test_fills_and_overlays(backend, dtypes, oracles):
    samples = Samples()
    for dtype in dtypes:
        x, value, other = samples.array((2, 3), dtype), samples.array((), dtype), samples.array((), dtype)
        fed, blank = samples.feed(value), np.array(b"" if dtype == "object" else 0, dtype)
        samples.add(np.full((2, 3), value), "FILL", [2, 3], fed, dtype=dtype)
        samples.add(np.full((2, 3), blank), "ZEROS_LIKE", x)
        hot = np.where([[0, 0, 1], [1, 0, 0]], value, other)
        samples.add(hot, "ONE_HOT", np.int32([1, -1, 0]), 2, fed, other, axis=0, dtype=dtype)
        dilated = np.full((3, 7), value)
        dilated[::2, ::3] = x
        samples.add(dilated, "DILATE", x, [2, 3], fed)
        samples.add(np.where(np.eye(3), x[:, None], blank), "MATRIX_DIAG", x)
        samples.add(np.where(np.eye(2, 3), value, x), "MATRIX_SET_DIAG", x, np.full(2, value))
        updated, start = np.where([[0, 0, 0], [1, 1, 0]], value, x), samples.feed([7, -1], np.int32)
        samples.add(updated, "DYNAMIC_UPDATE_SLICE", x, np.full((1, 2), value), start)
    samples.check(backend, *oracles)


def test_agrees_with_litert(backend):
    samples = Samples()
    samples.add(np.int32([7, 4, 1]), "RANGE", 7, 0, -3)
    samples.add(np.int64([2**40, 2**40 + 2]), "RANGE", *np.int64([2**40, 2**40 + 4, 2]))
    samples.add(None, "RANGE", samples.feed(0.1, np.float32), 1.1, 0.1)
    samples.add(None, "ONE_HOT", np.int64([[0, 4], [5, 2]]), 5, 2.5, -1.0, axis=-1)
    samples.add(None, "MATRIX_SET_DIAG", iota(2, 5, 2), -iota(2, 2))
    samples.add(None, "DYNAMIC_UPDATE_SLICE", iota(3, 4, 5), -iota(3, 2, 2), np.int64([1, 1, 2]))
    samples.check(backend, run_litert)


def test_empty_results(backend):
    samples = Samples()
    samples.add(zeros(2, 0), "FILL", np.int64([2, 0]), 1.0, dtype=np.float32)
    samples.add(np.int32([]), "RANGE", 2, 2, 1)
    samples.add(zeros(2, 0), "ONE_HOT", np.int32([0, 1]), 0, 1.0, 0.0, axis=-1)
    samples.add(zeros(0, 3), "DILATE", zeros(0, 2), [3, 2], 1.0)
    samples.add(iota(2, 2), "DYNAMIC_UPDATE_SLICE", iota(2, 2), iota(0, 1), [5, 5])
    samples.check(backend)


@pytest.mark.parametrize(
    ("operator", "operands", "message"),
    [
        ("FILL", [[2, -1], 0], "would have the shape"),
        ("FILL", [[2], [0, 0]], "has 2 values"),
        ("RANGE", [0, 5, 0], "do not lead"),
        ("RANGE", [5, 0, 1], "do not lead"),
        ("RANGE", np.float32([0, np.inf, 1]), "do not lead"),
        ("RANGE", np.int64([0, 2**62, 1]), "over the limit"),
        ("ONE_HOT", [[0], -1, 1, 0], "would have the shape"),
        ("DILATE", [[1, 2], [0], 0], "must be positive"),
        ("MATRIX_DIAG", [1], "is a scalar"),
        ("MATRIX_SET_DIAG", [zeros(2, 3), zeros(3)], r"not \[2\]"),
        ("DYNAMIC_UPDATE_SLICE", [zeros(2), zeros(3), [0]], "does not fit"),
    ],
)
def test_refuses(backend, operator, operands, message):
    assert_refused(message, backend, operator, *operands)
