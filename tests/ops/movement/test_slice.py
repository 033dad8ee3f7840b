import numpy as np
import pytest

import minirt
from oracles import run_litert, run_micro
from samples import ALL_TYPES, COMMON_TYPES, Samples, assert_refused, iota, zeros


def add_box(samples, dtype, shape, index_type=np.int32, least=0, moving=False):
    x = samples.array(shape, dtype)
    begin = samples.rng.integers(0, np.array(shape, int) - least + 1).astype(index_type)
    size = samples.rng.integers(least, np.array(shape, int) - begin + 1).astype(index_type)
    answer = x[(*map(slice, begin, begin + size), ...)]
    if not moving:
        size[(begin + size == shape) & (samples.rng.random(len(shape)) < 0.7)] = -1
    samples.add(answer, "SLICE", x, samples.feed(begin) if moving else begin, size)


@pytest.mark.parametrize("moving", [False, True])
def test_every_type_and_rank(backend, moving):
    samples = Samples()
    for position, dtype in enumerate(ALL_TYPES):
        add_box(samples, dtype, samples.shape(position % 8), (np.int32, np.int64)[position % 2], 1, moving)
    samples.check(backend)


@pytest.mark.parametrize("moving", [False, True])
def test_empty_inputs_and_results(backend, moving):
    samples = Samples()
    for position in range(12):
        add_box(samples, "float32", samples.shape(1 + position % 3, least=0), moving=moving)
    samples.check(backend)


def test_agrees_with_litert_and_micro(backend):
    samples = Samples()
    for position, dtype in enumerate(["float32", "int8", "int16", "int32", "bool"] * 2):
        add_box(
            samples, dtype, samples.shape(1 + position // 2, most=6), (np.int32, np.int64)[position % 2], 1
        )
    samples.check(backend, run_litert, run_micro)


@pytest.mark.parametrize("dtype", COMMON_TYPES[:2])
def test_images_with_long_rows(backend, dtype):
    samples = Samples()
    for channels in (1, 3, 70):
        add_box(samples, dtype, (2, 9, 67, channels), least=1)
    samples.check(backend)


def test_minus_one_runs_to_the_end(backend):
    samples = Samples()
    samples.add(np.int32([[5, 6], [9, 10]]), "SLICE", iota(3, 4), [1, 1], [-1, 2])
    samples.add(iota(3, 4)[3:], "SLICE", iota(3, 4), [3, 0], [-1, -1])
    samples.check(backend, run_litert)


def test_codes_are_converted_to_the_outputs_quantization(backend):
    samples = Samples()
    x = np.int8([[0, 0, 0], [5, -6, 127]])
    for quantization, answer in [
        ((0.5, 3), [-3, -25, 127]),
        (([0.1, 0.2, 0.3], [1, 2, 3], 1), [-5, -13, 127]),
    ]:
        fed = samples.feed(x, quantization=quantization)
        samples.add(np.int8([answer]), "SLICE", fed, [1, 0], [1, 3], quantization=(0.25, -7))
    samples.check(backend)


def test_a_run_time_begin_leaves_the_output_static(backend):
    b = minirt.Builder()
    b.output(b.slice(b.input([3, 4], np.int32), b.input([2], np.int64), np.int64([2, 2])))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    assert interpreter.get_output_details()[0]["shape_signature"].tolist() == [2, 2]
    assert interpreter(iota(3, 4), np.int64([1, 2])).tolist() == [[6, 7], [10, 11]]
    with pytest.raises(minirt.ModelError, match=r"starts axis 1 .* at 3, outside 0 to 2"):
        interpreter(iota(3, 4), np.int64([1, 3]))
    assert interpreter(iota(3, 4), np.int64([0, 0])).tolist() == [[0, 1], [4, 5]]


def test_a_run_time_size_resizes_the_output_and_what_follows(backend):
    b = minirt.Builder()
    box = b.slice(b.input([3, 4], np.int32), b.input([2], np.int32), b.input([2], np.int32))
    b.output(box, b.pad(b.transpose(box, [1, 0]), [[1, 0], [0, 1]]), b.shape(box))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    for turn, (begin, size, key) in enumerate(
        [([0, 0], [1, 1], np.s_[:1, :1]), ([1, 1], [-1, 3], np.s_[1:, 1:]), ([2, 4], [1, -1], np.s_[2:, 4:])]
        * 2
    ):
        x = iota(3, 4) + turn
        cut, padded, shape = interpreter(x, np.int32(begin), np.int32(size))
        np.testing.assert_array_equal(cut, x[key], strict=True)
        np.testing.assert_array_equal(padded, np.pad(x[key].T, [[1, 0], [0, 1]]), strict=True)
        assert tuple(shape) == x[key].shape


@pytest.mark.parametrize(
    ("begin", "size", "message"),
    [
        ([-1, 0], [1, 1], "starts axis 0 .*at -1"),
        ([0, 0], [1, -2], "gives axis 1 the size -2"),
        ([0, 0], [4, 1], "the end of axis 0"),
        ([2, 0], [2, 1], "axis 0"),
        ([0, 5], [1, -1], "the end of axis 1"),
        ([0, 5], [1, 0], "axis 1"),
        ([2**31 - 1, 0], [2**31 - 1, 1], "the end of axis 0"),
        (np.int64([2**32, 0]), np.int64([1, 1]), "axis 0"),
        (np.int64([2**63 - 1, 0]), np.int64([1, 1]), "axis 0"),
        ([0], [1, 1], "has 1 values, but .* has rank 2"),
        (zeros(2), [1, 1], "is float32"),
    ],
)
def test_refuses(backend, begin, size, message):
    assert_refused(message, backend, "SLICE", zeros(3, 4), begin, size)
