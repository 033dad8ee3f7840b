"""Views move as NumPy's arrays do."""

import numpy as np
import pytest

from minirt.backends import Program, View


@pytest.mark.parametrize("seed", range(20))
def test_random_moves_match_numpy(seed):
    rng = np.random.default_rng(seed)
    array = np.arange(720, dtype=np.int16).reshape(4, 6, 5, 6)
    view = View.of(array)
    for _ in range(4):
        order = rng.permutation(array.ndim).tolist()
        key = (..., None, slice(*rng.choice([None, 1, -1], 2), int(rng.choice([1, 2, -1]))))
        array, view = array.transpose(order)[key], view.transpose(*order)[key]
        view.prove_in_bounds()
        np.testing.assert_array_equal(view.array(), array, strict=True)


def test_reshape_splits_and_merges_strided_axes():
    array = np.arange(240).reshape(4, 6, 10)
    view = View.of(array)[:, :, ::2].reshape(2, 12, -1)
    np.testing.assert_array_equal(view.array(), array[:, :, ::2].reshape(2, 12, 5))
    with pytest.raises(AssertionError, match="evenly"):
        View.of(array)[:, :5].reshape(20, 10)


def test_windows():
    windows = View.of(np.arange(9)).windows(0, count=3, size=2, stride=2, dilation=3)
    assert windows.array().tolist() == [[0, 3], [2, 5], [4, 7]]


def test_a_view_past_its_buffer_never_becomes_a_step():
    with pytest.raises(AssertionError, match="outside"):
        Program().copy(View.scratch([8], np.int8).windows(0, count=8, size=2))
