import numpy as np
import pytest

import minirt
from oracles import run_litert, run_micro, run_minirt
from samples import ALL_TYPES, COMMON_TYPES, Samples, assert_refused, iota, zeros


def framed(x, paddings, value):
    """`np.pad`, for strings and scalars too."""
    out = np.full(x.shape + np.sum(paddings, axis=1), value, x.dtype)
    out[(*map(slice, paddings[:, 0], paddings[:, 0] + x.shape), ...)] = x
    return out


def add_pads(samples, dtype, shape, index_type=np.int32, quantization=None):
    """PAD, and PADV2 with a value that arrives at run time."""
    x, value = samples.array(shape, dtype), samples.array((), dtype)
    paddings = samples.rng.integers(0, 3, (len(shape), 2)).astype(index_type)
    zero = quantization[1] if quantization else b"" if dtype == "object" else 0
    samples.add(framed(x, paddings, zero), "PAD", x, paddings, quantization=quantization)
    fed = samples.feed(value, quantization=quantization)
    samples.add(framed(x, paddings, value), "PADV2", x, paddings, fed, quantization=quantization)


def test_every_type_and_rank(backend):
    samples = Samples()
    for position, dtype in enumerate(ALL_TYPES):
        add_pads(samples, dtype, samples.shape(position % 7, most=2), (np.int32, np.int64)[position % 2])
    samples.check(backend)


def test_empty_inputs(backend):
    samples = Samples()
    for shape in [(0,), (0, 2), (2, 0), (2, 0, 3), (0, 0)]:
        add_pads(samples, "float32", shape)
    samples.add(zeros(0, 4), "PAD", zeros(0, 2), [[0, 0], [1, 1]])
    samples.check(backend)


def test_agrees_with_litert(backend):
    samples = Samples()
    for position, dtype in enumerate(COMMON_TYPES):
        quantization = {"int8": (0.5, -5), "uint8": (0.5, 200), "int16": (0.5, 0)}.get(dtype)
        index_type = (np.int64, np.int16, np.int8, np.bool_)[position % 4]
        x = samples.array(samples.shape(1 + position % 5), dtype)
        paddings = samples.rng.integers(0, 3, (x.ndim, 2)).astype(index_type)
        samples.add(None, "PAD", x, paddings, quantization=quantization)
        samples.add(None, "PADV2", x, paddings, samples.array((), dtype), quantization=quantization)
    samples.check(backend, run_litert)


def test_agrees_with_micro(backend):
    samples = Samples()
    for dtype, quantization in [("float32", None), ("int8", (0.5, -5)), ("int16", (0.5, 0)), ("int32", None)]:
        add_pads(samples, dtype, samples.shape(4), quantization=quantization)
    samples.check(backend, run_micro)


@pytest.mark.parametrize("dtype", COMMON_TYPES[:2])
def test_images_with_long_rows(backend, dtype):
    samples = Samples()
    for channels in (1, 3, 70):
        x, paddings = samples.array((2, 5, 67, channels), dtype), [[0, 0], [1, 2], [3, 1], [0, 0]]
        samples.add(np.pad(x, paddings), "PAD", x, paddings)
    samples.check(backend)


def test_int64_paddings_and_zero_points(backend):
    samples = Samples()
    samples.add(np.int32([[0, 1, 2, 0, 0]]), "PAD", np.int32([[1, 2]]), np.int64([[0, 0], [1, 2]]))
    samples.add(np.int8([-5, 1, 2, -5]), "PAD", np.int8([1, 2]), [[1, 1]], quantization=(0.5, -5))
    samples.check(backend, run_litert)


def test_codes_are_converted_to_the_outputs_quantization(backend):
    samples = Samples()
    x = samples.feed(np.int8([1, 2]), quantization=(0.25, 9))  # -2 and -1.75
    samples.add(np.int8([-5, -9, -9]), "PAD", x, [[1, 0]], quantization=(0.5, -5))
    samples.add(np.int8([-14, -16, -14]), "MIRROR_PAD", x, [[1, 0]], mode="REFLECT", quantization=(0.125, 0))
    samples.check(backend)


def test_the_value_keeps_its_bits(backend):
    b = minirt.Builder()
    x = b.input([1])
    b.output([b.padv2(x, [[1, 0]], np.float32(value)) for value in (-0.0, -np.inf, np.nan)])
    firsts = np.array([padded[0] for padded in run_minirt(b, [zeros(1)], backend)])
    assert firsts.tobytes() == np.float32([-0.0, -np.inf, np.nan]).tobytes()


def test_types_that_numpy_lacks_are_padded_with_zero_bits(backend):
    b = minirt.Builder()
    x = b.bitcast(b.input([1], np.uint16), dtype="BFLOAT16")
    b.output(b.bitcast(b.pad(x, [[1, 2]], dtype="BFLOAT16"), dtype=np.uint16))
    assert run_minirt(b, [np.uint16([7])], backend)[0].tolist() == [0, 7, 0, 0]


def test_each_channel_is_padded_with_its_own_zero_point(backend):
    x, paddings = np.int8([[1, 2]]), [[1, 0], [0, 0]]
    samples = Samples()
    samples.add(np.int8([[0, 0], [1, 2]]), "PAD", x, paddings, quantization=([0.1, 0.2], 0, 1))
    samples.add(np.int8([[3, 4], [1, 2]]), "PAD", x, paddings, quantization=([0.1, 0.2], [3, 4], 1))
    samples.check(backend)


def test_run_time_paddings_resize_the_output_and_what_follows(backend):
    b = minirt.Builder()
    padded = b.pad(b.input([2, 3], np.int32), b.input([2, 2], np.int64))
    b.output(b.mirror_pad(padded, [[1, 1], [0, 2]], mode="REFLECT"))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    for turn, paddings in enumerate([[[0, 0], [0, 0]], [[3, 1], [2, 5]], [[1, 3], [5, 2]]] * 2):
        x = iota(2, 3) + turn
        answer = np.pad(np.pad(x, paddings), [[1, 1], [0, 2]], "reflect")
        np.testing.assert_array_equal(interpreter(x, np.int64(paddings)), answer, strict=True)
        with pytest.raises(minirt.ModelError, match="negative"):
            interpreter(x, np.int64([[0, 0], [0, -1]]))


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ([[[0, -1]]], "negative padding"),
        ([[[1, 1], [1, 1]]], r"needs \[1, 2\]"),
        ([zeros(1, 2)], "is float32"),
        ([[[2**31 - 1, 2**31 - 1]]], "over the limit"),
        ([np.int64([[2**63 - 1, 2**63 - 1]])], "over the limit"),
        ([[[1, 1]], np.float32(0)], "tensor 2 .* is float32, but must be int16"),
        ([[[1, 1]], np.int16([0, 0])], "has 2 values"),
    ],
)
def test_refuses(backend, operands, message):
    assert_refused(message, backend, "PADV2", np.int16([1, 2]), *operands)


def test_refuses_a_value_with_another_quantization():
    b = minirt.Builder()
    with pytest.raises(minirt.ModelError, match="must have the output's scale and zero point"):
        b.padv2(
            b.input([2], np.int8, quantization=(0.5, 1)), [[1, 1]], b.input([], np.int8, "value", (0.5, 2))
        )
