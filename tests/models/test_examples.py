from importlib.resources import files

import numpy as np
import pytest

from minirt.models.examples import digits, padding
from oracles import assert_matches, run_micro

MODELS = files("minirt.models")


@pytest.mark.parametrize("example", [padding.slice_pad_mirror, padding.runtime_pad])
def test_the_files_are_what_the_script_writes(example):
    assert (MODELS / f"{example.__name__}.bin").read_bytes() == example().to_bytes()


def test_slice_pad_mirror(backend):
    (y,) = assert_matches(padding.slice_pad_mirror(), [np.arange(16, dtype="f").reshape(4, 4)], backend)
    assert y.tolist() == [[0, 9, 10, 0], [0, 5, 6, 0], [0, 9, 10, 0], [0, 5, 6, 0]]


def test_runtime_pad(backend):
    x, amounts = np.ones((2, 2), "f"), np.array([[1, 0], [0, 3]], "i")
    np.testing.assert_array_equal(
        assert_matches(padding.runtime_pad(), [x, amounts], backend), [np.pad(x, amounts)]
    )


def test_both_classifiers_read_the_sample(backend):
    image = np.load(MODELS / "digit.npy")
    for name, x in (("digits_float.bin", image), ("digits_int8.bin", np.int8(np.round(image * 255) - 128))):
        (scores,) = assert_matches((MODELS / name).read_bytes(), [x], backend, run_micro)
        assert scores.argmax() == 7


def test_the_training_script_learns_and_quantizes(tmp_path):
    labels = np.arange(64) % 8
    images = np.broadcast_to(np.eye(8, dtype="f")[labels, :, None, None], (64, 8, 8, 1))  # one bright row
    digits.build(digits.train(images, labels), images).save(tmp_path / "rows.bin")
    assert digits.accuracy(tmp_path / "rows.bin", images, labels) == 1
