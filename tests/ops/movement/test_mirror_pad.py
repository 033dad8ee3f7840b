import numpy as np
import pytest

import minirt
from minirt.schema import Options
from oracles import run_litert, run_micro, run_minirt
from samples import ALL_TYPES, COMMON_TYPES, Samples, assert_refused, iota, zeros

modes = pytest.mark.parametrize("mode", ["REFLECT", "SYMMETRIC"])


def random_paddings(samples, shape, mode):
    limits = np.maximum(np.array(shape, int) - (mode == "REFLECT"), 0)
    return samples.rng.integers(0, limits[:, None] + 1, (len(shape), 2))


def add_mirror(samples, dtype, shape, mode, index_type=np.int32, **keywords):
    x, paddings = samples.array(shape, dtype), random_paddings(samples, shape, mode).astype(index_type)
    answer = np.pad(x, paddings, mode.lower()) if shape else x
    samples.add(answer, "MIRROR_PAD", x, paddings, mode=mode, **keywords)


@modes
def test_every_type_and_rank(backend, mode):
    samples = Samples()
    for position, dtype in enumerate(ALL_TYPES):
        add_mirror(
            samples, dtype, samples.shape(position % 7, most=3), mode, (np.int32, np.int64)[position % 2]
        )
    for shape in [(0,), (3, 0), (0, 3, 2)]:
        add_mirror(samples, "float32", shape, mode)
    samples.check(backend)


@modes
def test_agrees_with_litert_and_micro(backend, mode):
    samples = Samples()
    for rank in range(1, 6):
        add_mirror(samples, "float32", samples.shape(rank), mode, np.int64)
        add_mirror(samples, "int8", samples.shape(rank), mode, quantization=(0.5, -5))
    samples.check(backend, run_litert, run_micro)


@modes
@pytest.mark.parametrize("dtype", COMMON_TYPES[:2])
def test_images_with_long_rows(backend, mode, dtype):
    samples = Samples()
    for channels in (1, 3, 70):
        x, paddings = samples.array((2, 5, 70, channels), dtype), [[0, 0], [4, 2], [3, 69], [0, 0]]
        samples.add(np.pad(x, paddings, mode.lower()), "MIRROR_PAD", x, paddings, mode=mode)
    samples.check(backend)


def test_the_modes_differ_in_the_edge(backend):
    samples, x = Samples(), np.int32([1, 2, 3, 4])
    samples.add(np.int32([2, 1, 1, 2, 3, 4, 4, 3]), "MIRROR_PAD", x, [[2, 2]], mode="SYMMETRIC")
    samples.add(np.int32([3, 2, 1, 2, 3, 4, 3, 2]), "MIRROR_PAD", x, [[2, 2]], mode="REFLECT")
    samples.check(backend, run_litert)


@modes
def test_run_time_paddings_resize_both_operators(backend, mode):
    b = minirt.Builder()
    x, amounts = b.input([3, 4], np.int32), b.input([2, 2], np.int32)
    padded = b.mirror_pad(x, amounts, mode=mode)
    b.output(padded, b.op("MirrorPadGrad", padded, amounts, mode=mode))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    for paddings in [[[0, 0], [0, 0]], [[2, 1], [3, 0]], [[1, 2], [0, 3]]] * 2:
        sources = np.pad(iota(3, 4), paddings, mode.lower())
        mirrored, folded = interpreter(iota(3, 4), np.int32(paddings))
        np.testing.assert_array_equal(mirrored, sources, strict=True)
        np.testing.assert_array_equal(folded, iota(3, 4) * np.bincount(sources.flat).reshape(3, 4))


@modes
def test_the_gradient_is_the_adjoint(backend, mode):
    """<pad(x), g> = <x, grad(g)>. Small whole numbers make both sides exact in every type."""
    samples = Samples()
    for position, dtype in enumerate(["float32", "float64", "int32", "int64", "complex64", "float16"] * 2):
        shape = samples.shape(position % 5, least=int(position < 9))
        paddings = random_paddings(samples, shape, mode)
        for operator, size in (("MIRROR_PAD", shape), ("MirrorPadGrad", shape + paddings.sum(axis=1))):
            values = samples.rng.integers(-9, 10, tuple(size))
            samples.add(None, operator, np.asarray(values, dtype), paddings, mode=mode)
    inputs, outputs = samples.inputs, run_minirt(samples.builder, samples.inputs, backend)
    for x, gradient, padded, folded in zip(
        inputs[::2], inputs[1::2], outputs[::2], outputs[1::2], strict=True
    ):
        assert (folded.shape, folded.dtype) == (x.shape, x.dtype)
        assert np.vdot(padded.astype(complex), gradient) == np.vdot(x.astype(complex), folded)


def test_the_gradient_folds_the_borders_back(backend):
    samples, gradient = Samples(), np.float32([1, 2, 4, 8, 16, 32])
    samples.add(np.float32([4, 8 + 2 + 32, 16 + 1]), "MirrorPadGrad", gradient, [[2, 1]], mode="REFLECT")
    samples.add(np.float32([4 + 2, 8 + 1, 16 + 32]), "MirrorPadGrad", gradient, [[2, 1]], mode="SYMMETRIC")
    samples.check(backend)


@pytest.mark.parametrize(
    ("operator", "x", "paddings", "mode", "message"),
    [
        ("MIRROR_PAD", zeros(2, 2), [[0, 0], [2, 0]], "REFLECT", "axis 1 by 2, but REFLECT allows at most 1"),
        ("MIRROR_PAD", zeros(2, 2), [[0, 3], [0, 0]], "SYMMETRIC", "axis 0 by 3, .* at most 2"),
        ("MIRROR_PAD", zeros(0), [[1, 0]], "SYMMETRIC", "at most 0"),
        ("MIRROR_PAD", zeros(2), np.int64([[2**32, 0]]), "REFLECT", "at most 1"),
        ("MIRROR_PAD", zeros(2), [[-1, 0]], "REFLECT", "negative"),
        ("MirrorPadGrad", zeros(4), [[2, 0]], "REFLECT", "at most 1"),
        ("MirrorPadGrad", zeros(4), [[3, 2]], "REFLECT", "by more than the size"),
        ("MirrorPadGrad", zeros(4), [[1, 0]], "WRAP", "its mode is 'WRAP'"),
        ("MirrorPadGrad", np.ones(4, bool), [[1, 0]], "REFLECT", "cannot be summed"),
    ],
)
def test_refuses(backend, operator, x, paddings, mode, message):
    assert_refused(message, backend, operator, x, paddings, mode=mode)


def test_refuses_a_mode_from_a_newer_format():
    b = minirt.Builder()
    with pytest.raises(minirt.ModelError, match="must be REFLECT or SYMMETRIC"):
        b.mirror_pad(b.input([2]), [[1, 1]], options=Options("MirrorPadOptions", mode="UNKNOWN_2"))
