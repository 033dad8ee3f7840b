"""Integer formulas that stand in for floats, against Python's own arithmetic."""

import math

import numpy as np
import pytest

from minirt.backends import round_away
from minirt.ops.numerics.fixed_point import nearest_root
from minirt.ops.numerics.quantization import CodeLimits, requantize_as_float64, split_float64
from programs import run


def test_nearest_root(backend):
    rng = np.random.default_rng(0)
    roots = rng.integers(2**31, 2**32, 20_000, np.uint64) >> rng.integers(0, 32, 20_000, np.uint64)
    ties = roots * roots + roots
    x = np.concatenate([roots * roots, ties, ties + 1, np.uint64([*range(300), 2**64 - 1])])
    (result,) = run(lambda program, x: [program.map(nearest_root, x)], [x], backend)
    assert result.tolist() == [(math.isqrt(4 * square) + 1) // 2 for square in x.tolist()]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_requantize_as_float64_rounds_near_ties_as_floats_do(dtype, backend):
    rng, codes = np.random.default_rng(0), CodeLimits(3, -32768, 32767)
    halves = rng.integers(1, 2**30, 400) >> rng.integers(0, 30, 400) | 1
    ratios = np.append(rng.choice([1, 3, 7], 400) / (2 * halves), [0, 1e-30, 1e-9, 1e5, 1e30])
    odd = rng.integers(-(2**15), 2**15, (200, 1)) >> rng.integers(0, 15, (200, 1)) | 1
    x = (odd * np.append(halves, [1] * 5)).clip(-(2**34), 2**34).astype(dtype)

    def build(program, x):
        return [program.map(lambda *a: requantize_as_float64(*a, codes=codes), x, *split_float64(ratios))]

    expected = np.clip(round_away(x * ratios) + 3, -32768, 32767)
    np.testing.assert_array_equal(*run(build, [x], backend), expected)
