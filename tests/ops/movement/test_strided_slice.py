import numpy as np
import pytest

import minirt
from oracles import run_litert, run_micro
from samples import ALL_TYPES, Samples, assert_refused, iota, zeros


def encode(key):
    """A NumPy index as begin, end and strides, and the masks."""
    rows, masks = [], dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for entry, item in enumerate(key):
        if isinstance(item, slice):
            rows.append([item.start or 0, item.stop or 0, item.step or 1])
            masks["begin"] |= (item.start is None) << entry
            masks["end"] |= (item.stop is None) << entry
        else:
            rows.append([item, item + 1, 1] if isinstance(item, int) else [0, 0, 1])
            masks[{...: "ellipsis", None: "new_axis"}.get(item, "shrink_axis")] |= 1 << entry
    return np.int32(rows).reshape(-1, 3).T, {f"{name}_mask": mask for name, mask in masks.items()}


def random_key(rng, shape):
    bounds = [None, None, *range(-6, 7)]
    key = [
        int(rng.integers(-size, size))
        if rng.random() < 0.25
        else slice(rng.choice(bounds), rng.choice(bounds), rng.choice([1, 1, 2, 3, -1, -2]))
        for size in shape
    ]
    if rng.random() < 0.5:
        key[slice(*sorted(rng.integers(0, len(key) + 1, 2)))] = [...]
    if rng.random() < 0.4:
        key.insert(rng.integers(len(key) + 1), None)
    return tuple(key)


def add_key(samples, x, key, fed=False):
    (begin, end, strides), masks = encode(key)
    bounds = [samples.feed(vector) if fed else vector for vector in (begin, end)]
    samples.add(np.asarray(x[key], x.dtype), "STRIDED_SLICE", x, *bounds, strides, **masks)


def test_is_numpy_indexing(backend):
    samples = Samples()
    for position, dtype in enumerate(ALL_TYPES * 5):
        x = samples.array(samples.shape(position % 4, least=2, most=6), dtype)
        add_key(samples, x, random_key(samples.rng, x.shape), fed=position > 70)
    samples.check(backend)


def test_agrees_with_litert(backend):
    samples = Samples()
    for key in [
        np.s_[..., 0:2],
        np.s_[1,],
        np.s_[None, ::-1, ..., -1],
        np.s_[-9:9, 1::-1, None, ::2],
        np.s_[1:0,],
    ]:
        add_key(samples, iota(2, 2, 3), key)
    assert samples.answers[0].ravel().tolist() == [0, 1, 3, 4, 6, 7, 9, 10]
    samples.check(backend, run_litert)


def test_agrees_with_micro(backend):
    samples = Samples()
    for key in [np.s_[:, 1:, ::2], np.s_[1, ::-1, -2], np.s_[-1:, :-9:-2, 1:9]]:
        add_key(samples, samples.array((2, 4, 5), "int8"), key)
    samples.check(backend, run_micro)


@pytest.mark.parametrize("fed", [False, True])
def test_offset_makes_the_end_a_distance(backend, fed):
    samples, x = Samples(), iota(5, 6)
    for begin, end, strides, key in [
        ([1, -4], [2, 3], [1, 2], np.s_[1:3, 2:5:2]),
        ([4, 3], [-3, 2], [-2, 1], np.s_[4:1:-2, 3:5]),
    ]:
        begin = samples.feed(begin, np.int32) if fed else begin
        samples.add(x[key], "STRIDED_SLICE", x, begin, end, strides, offset=True)
    samples.check(backend, run_litert)


def test_a_run_time_index_leaves_the_output_static(backend):
    b = minirt.Builder()
    x, begin, end = b.input([3, 4], np.int32), b.input([2], np.int32), b.input([2], np.int32)
    b.output(b.strided_slice(x, begin, end, [1, -1], **encode(np.s_[0, ::-1])[1]))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    assert interpreter.get_output_details()[0]["shape_signature"].tolist() == [4]
    for row in (0, 2, -3):
        assert (
            interpreter(iota(3, 4), *np.int32([[row, 9], [0, 0]])).tolist() == iota(3, 4)[row, ::-1].tolist()
        )


@pytest.mark.parametrize(
    ("vectors", "masks", "message"),
    [
        ([[0], [1], [0]], {}, "stride of 0"),
        ([[3], [4], [1]], {"shrink_axis_mask": 1}, "outside"),
        ([[-4], [0], [1]], {"shrink_axis_mask": 1}, "outside"),
        ([[0, 0], [1, 1], [1, 1]], {}, "indexes 2 axes"),
        ([[0, 0], [1, 1], [1, 1]], {"ellipsis_mask": 3}, "more than one bit"),
        ([[0], [1, 1], [1]], {}, "has 2 values"),
    ],
)
def test_refuses(backend, vectors, masks, message):
    assert_refused(message, backend, "STRIDED_SLICE", zeros(3), *vectors, **masks)
