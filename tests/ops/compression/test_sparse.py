import numpy as np
import pytest

from minirt import Builder
from minirt.schema import DimensionMetadata, ModelError, Options, Sparsity
from oracles import assert_matches, run_minirt

MATRIX = [[1, 2, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0], [0, 0, 4, 5]]


def dense(size):
    return DimensionMetadata("DENSE", size)


def compressed(segments, indices):
    vectors = (Options("Int32Vector", values=tuple(values)) for values in (segments, indices))
    return DimensionMetadata("SPARSE_CSR", 0, *vectors)


ROWS = [dense(4), compressed([0, 2, 3, 3, 5], [0, 1, 1, 2, 3])]
ENCODINGS = {
    "rows": ([1, 2, 3, 4, 5], Sparsity((0, 1), (), ROWS)),
    "columns": (
        [1, 2, 3, 4, 5],
        Sparsity((1, 0), (), [dense(4), compressed([0, 1, 3, 4, 5], [0, 0, 1, 3, 3])]),
    ),
    "blocks": (
        [1, 2, 0, 3, 0, 0, 4, 5],
        Sparsity((0, 1, 2, 3), (0, 1), [dense(2), compressed([0, 1, 2], [0, 1]), dense(2), dense(2)]),
    ),
}


def sparse_constant(b, values, sparsity):
    spec = b.constant(np.float32(values), name="weights").spec
    spec.shape, spec.sparsity = (4, 4), sparsity
    return b.tensor("weights")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_densify(encoding, backend):
    b = Builder()
    b.output(b.densify(sparse_constant(b, *ENCODINGS[encoding])))
    assert assert_matches(b, [], backend)[0].tolist() == MATRIX


def test_fully_connected_takes_sparse_weights(backend):
    b = Builder()
    b.output(b.fully_connected(b.input([4, 4]), sparse_constant(b, *ENCODINGS["rows"]), None))
    assert run_minirt(b, [np.eye(4, dtype=np.float32)], backend)[0].T.tolist() == MATRIX


@pytest.mark.parametrize(
    ("sparsity", "message"),
    [
        (Sparsity((0, 0), (), ROWS), "traversal order"),
        (Sparsity((0, 1), (), [dense(4), dense(4)]), "5 values for 16 places"),
        (Sparsity((0, 1), (), [dense(4), compressed([0, 3, 2, 3, 5], [0] * 5)]), "segments"),
        (Sparsity((0, 1), (), [dense(4), compressed([0, 2, 3, 3, 5], [0, 1, 1, 2, 4])]), "index outside"),
        (Sparsity((0, 1, 2), (2,), [*ROWS, dense(1)]), "block map"),
        (Sparsity((0, 1, 2), (1,), [*ROWS, dense(3)]), "blocks of 3"),
    ],
)
def test_a_bad_encoding_is_refused(sparsity, message):
    with pytest.raises(ModelError, match=f"'weights' is sparse, but .*{message}"):
        sparse_constant(Builder(), [1, 2, 3, 4, 5], sparsity)
