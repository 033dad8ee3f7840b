from pathlib import Path

import numpy as np
import pytest

from minirt import Builder
from minirt.analysis import Preparation, prepare_inputs
from workbench import echo

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
INT8 = echo([2], np.int8, (1 / 255, -128))


def tensors(model, *inputs, **options):
    (run,) = prepare_inputs(model, inputs, Preparation(**options)).runs
    return [array.tolist() for array in run]


def two_inputs():
    b = Builder()
    b.output(b.sub(b.input([1], name="a"), b.input([1], name="b=c")))
    return b.build()


def test_real_values_are_clipped_with_a_warning_and_never_wrap():
    prepared = prepare_inputs(INT8, ["[2.0, 0.2]"])
    assert prepared.runs[0][0].tolist() == [127, -77]
    assert prepared.notes[-1].startswith("warning: 1 of 2 values were clipped to 0..1")
    assert "clipped" not in str(prepare_inputs(INT8, ["[0, 1]"]).notes)


def test_only_the_tensors_own_type_is_taken_as_codes():
    assert tensors(INT8, np.int8([0, 1])) == [[0, 1]]
    assert tensors(INT8, np.int64([0, 1])) == [[-128, 127]]
    assert tensors(INT8, "[0, 1]", raw=True) == [[0, 1]]


@pytest.mark.parametrize(
    ("dtype", "literal", "expected"),
    [
        (np.float32, "[ 1.  -2.5]", [1, -2.5]),
        (np.float32, "(.5, -inf)", [0.5, -np.inf]),
        (np.int64, "9007199254740993, 1", [2**53 + 1, 1]),
        (np.bool_, "[true, False]", [True, False]),
        (np.complex64, "[1+2j, 3]", [1 + 2j, 3]),
        (object, '["a=b", "é"]', [b"a=b", "é".encode()]),
    ],
)
def test_literals(dtype, literal, expected):
    assert tensors(echo([2], dtype), literal) == [expected]


@pytest.mark.parametrize(
    ("model", "literal", "message"),
    [
        (echo([2], np.int32), "[1.5, 2]", "cannot hold the value 1.5"),
        (echo([2], np.uint8), "[1, 300]", "cannot hold the value 300"),
        (echo([2]), "[1e60, 0]", "cannot hold"),
        (INT8, "[nan, 0]", "cannot hold NaN"),
        (INT8, "[-128, 5]", "give --raw"),
        (echo([2]), "[1, None]", "neither a file nor an array"),
        (echo([2]), "[1, 2, 3]", "takes 2 values, not 3"),
        (echo([2, 3]), "[[1,2],[3,4],[5,6]]", "transpose it"),
        (echo([2]), "[[1], 2]", "neither a file nor an array"),
        (echo([2]), "photo.jpg", "neither a file nor an array"),
        (echo([2]), "z=[1,2]", "no input 'z'"),
    ],
)
def test_what_does_not_fit_is_refused(model, literal, message):
    with pytest.raises(ValueError, match=message):
        tensors(model, literal)


@pytest.mark.parametrize(
    ("shape", "given", "fitted"),
    [
        ([1, 2, 3, 1], (2, 3), (1, 2, 3, 1)),
        ([1, 6], (2, 3), (1, 6)),
        ([-1, 3], (4, 3), (4, 3)),
        ([-1, 3], (6,), (2, 3)),
        ([-1, 2, 2, 1], (5, 2, 2), (5, 2, 2, 1)),
        ([1, -1, -1], (4, 5), (1, 4, 5)),
    ],
)
def test_open_dimensions_follow_the_data(shape, given, fitted):
    assert np.shape(tensors(echo(shape), np.zeros(given))[0]) == fitted


def test_inputs_go_by_name_or_by_position():
    model = two_inputs()
    np.save("one.npy", [1])
    np.savez("named.npz", **{"b=c": [2], "a": [1], "unused": [3]})
    np.savez("unnamed.npz", [1], [2])
    for inputs in (["1", "2"], ["2", "a=one.npy"], ["named.npz"], ["unnamed.npz"], ["b=c=named.npz", "1"]):
        assert tensors(model, *inputs) == [[1], [2]]
    assert tensors(model, "1", fill="2") == [[1], [2]]
    for inputs, message in ((["1"], "nothing was given"), (["1"] * 3, "3 inputs"), (["a=1"] * 2, "twice")):
        with pytest.raises(ValueError, match=message):
            tensors(model, *inputs)


def test_fills():
    model = echo([3])
    assert tensors(model) == [np.float32(np.random.default_rng(12345).standard_normal(3)).tolist()]
    assert tensors(model, seed=1) != tensors(model)
    assert tensors(model, fill="iota") == [[0, 1, 2]]
    assert tensors(INT8, fill="zeros") == [[-128, -128]]
    assert min(tensors(echo([50], np.int32))[0]) == 0


def test_array_files_keep_their_values_whatever_their_layout():
    values = np.arange(6).reshape(2, 3)
    np.save("odd.npy", np.asfortranarray(values.astype(">f4")))
    values.astype(np.float32).tofile("raw.bin")
    assert tensors(echo([2, 3]), "odd.npy") == tensors(echo([2, 3]), "raw.bin") == [values.tolist()]
    with pytest.raises(ValueError, match=r"takes 4 values, not 6: raw\.bin has 24 bytes"):
        tensors(echo([4]), "raw.bin")


def test_a_file_for_a_string_input_is_one_string():
    Path("review.txt").write_text("1 café\n", "utf-16")
    Path("photo.jpg").write_bytes(b"\xff\xd8\0")
    assert tensors(echo([1], object), "review.txt") == [["1 café".encode()]]
    assert tensors(echo([1], object), "photo.jpg") == [[b"\xff\xd8\0"]]


def test_pickles_and_oversized_arrays_are_refused():
    np.savez("pickle.npz", x=np.array([{}, {}]))
    with Path("huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        )
    for name, message in (("pickle.npz", "pickled"), ("huge.npy", "limit")):
        with pytest.raises(ValueError, match=message):
            tensors(echo([2]), name)


def test_nan_in_an_input_is_warned_of():
    assert "1 of the 2 values" in prepare_inputs(echo([2]), np.array([1, np.nan])).notes[-1]
