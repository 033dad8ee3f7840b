"""Transposing, reversing, repeating, and moving blocks."""

import numpy as np
import pytest

from oracles import run_litert, run_micro
from samples import ALL_TYPES, Samples, assert_refused, iota, zeros


@pytest.mark.parametrize(
    ("dtypes", "oracles"), [(ALL_TYPES, []), (["float32", "int8", "int32"], [run_litert])]
)
def test_transposing_reversing_and_repeating(backend, dtypes, oracles):
    samples = Samples()
    for position, dtype in enumerate(dtypes):
        x = samples.array(samples.shape(1 + (position + 2) % 6, least=int(position != 7), most=3), dtype)
        axes, counts = samples.rng.permutation(x.ndim).astype(np.int32), samples.shape(x.ndim, most=2)
        samples.add(x.transpose(axes), "TRANSPOSE", x, axes - x.ndim * (position % 2))
        samples.add(np.flip(x, tuple(range(x.ndim)[-2:])), "REVERSE_V2", x, list(range(x.ndim)[-2:]))
        samples.add(np.tile(x, counts), "TILE", x, np.int64(counts))
        shape = [2, *(3 if size == 1 else size for size in x.shape)]
        samples.add(np.broadcast_to(x, shape), "BROADCAST_TO", x, shape)
    samples.check(backend, *oracles)


def test_reverse_sequence_and_broadcast_args(backend):
    samples = Samples()
    samples.add(np.int32([[1, 0, 2], [3, 4, 5]]), "REVERSE_SEQUENCE", iota(2, 3), [2, 0], seq_dim=1)
    lengths = samples.feed([5, 0, 3], np.int64)
    samples.add(None, "REVERSE_SEQUENCE", samples.array((5, 2, 3, 4)), lengths, seq_dim=0, batch_dim=2)
    samples.add(np.int32([2, 0, 4]), "BROADCAST_ARGS", np.int32([2, 1, 4]), [0, 1])
    samples.check(backend, run_litert)


@pytest.mark.parametrize(("dtype", "quantization"), [("float32", None), ("int8", (0.5, -5))])
def test_blocks(backend, dtype, quantization):
    samples = Samples()
    for operator, shape, operands, options in [
        ("SPACE_TO_DEPTH", (2, 6, 9, 2), [], {"block_size": 3}),
        ("DEPTH_TO_SPACE", (2, 3, 5, 12), [], {"block_size": 2}),
        ("BATCH_TO_SPACE_ND", (12, 2, 3, 2), [[2, 3], [[0, 0], [0, 0]]], {}),
        ("BATCH_TO_SPACE_ND", (6, 3, 2, 5), [[3, 2], [[1, 2], [0, 1]]], {}),
        ("BATCH_TO_SPACE_ND", (4, 3, 2), [[2], [[1, 0]]], {}),
        ("SPACE_TO_BATCH_ND", (2, 4, 6, 3), [[2, 3], [[0, 0], [0, 0]]], {}),
    ]:
        x = samples.array(shape, dtype)
        samples.add(None, operator, x, *operands, quantization=quantization, **options)
    samples.check(backend, run_litert, run_micro)


def test_space_to_batch_pads_with_the_zero_point(backend):
    samples, x = Samples(), np.int8([1, 2]).reshape(1, 1, 2, 1)
    answer = np.int8([-5, 2, 1, -5]).reshape(2, 1, 2, 1)
    samples.add(answer, "SPACE_TO_BATCH_ND", x, [1, 2], [[0, 0], [1, 1]], quantization=(0.5, -5))
    samples.add(None, "SPACE_TO_BATCH_ND", samples.array((2, 5, 4, 3)), [3, 2], [[1, 3], [2, 0]])
    samples.add(None, "SPACE_TO_BATCH_ND", samples.array((2, 5, 3)), [4], [[1, 2]])
    samples.check(backend, run_litert)


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("TRANSPOSE", [[0, 1, 2, -2]], {}, "repeats an axis"),
        ("TRANSPOSE", [[0, 1]], {}, "each of the 4 axes"),
        ("REVERSE_V2", [[4]], {}, "out of range"),
        ("REVERSE_SEQUENCE", [[3]], {"seq_dim": 1}, "holds 3, but .* length 2"),
        ("TILE", [[1, 1, 1, -1]], {}, "negative count"),
        ("TILE", [[2**20] * 4], {}, "over the limit"),
        ("BROADCAST_TO", [[1, 2, 3, 4]], {}, "cannot be broadcast"),
        ("SPACE_TO_DEPTH", [], {"block_size": 2}, "no whole blocks"),
        ("DEPTH_TO_SPACE", [], {"block_size": 0}, "block_size is 0"),
        ("SPACE_TO_BATCH_ND", [[2, 2], [[0, 0], [0, 0]]], {}, "no whole blocks"),
        ("SPACE_TO_BATCH_ND", [[0, 1], [[0, 0], [0, 0]]], {}, "must be positive"),
        ("BATCH_TO_SPACE_ND", [[2, 1], [[0, 0], [0, 0]]], {}, "no whole blocks"),
        ("BATCH_TO_SPACE_ND", [[1, 1], [[2, 1], [0, 0]]], {}, "would have the shape"),
    ],
)
def test_refuses(backend, operator, operands, options, message):
    assert_refused(message, backend, operator, zeros(1, 2, 3, 2), *operands, **options)
