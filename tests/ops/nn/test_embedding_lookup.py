import numpy as np
import pytest

from minirt import Builder
from minirt.schema import ModelError, Options, Quantization
from oracles import assert_matches, run_minirt


def test_every_kind_of_table(backend):
    rng, b = np.random.default_rng(0), Builder()
    ids, codes, scales = b.input([4], np.int32), rng.integers(-8, 8, (5, 64)), rng.uniform(0.1, 1, (5, 2))
    block_scales = b.constant(scales.astype(np.float16))
    blocks = Options("BlockwiseQuantization", scales=block_scales.index, zero_points=-1, block_size=32)
    for table in (
        codes.reshape(5, 8, 8).astype(np.float32),
        b.constant(codes, "INT8", quantization=(0.5, 0)),
    ):
        b.output(b.embedding_lookup(ids, table))
    for stored, quantization in [
        ("INT8", (0.5, 0)),
        ("UINT8", (0.5, 0)),
        ("INT8", (scales[:, 0], 0)),
        ("INT4", (scales[:, 0], 0)),
        ("INT4", Quantization(details=blocks)),
    ]:
        b.output(
            b.embedding_lookup(ids, b.constant(codes, stored, quantization=quantization), dtype=np.float32)
        )
    assert_matches(b, [np.int32([4, 0, 2, 4])], backend)


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_outside_the_table_is_an_error(row, backend):
    b = Builder()
    b.output(b.embedding_lookup(b.input([1], np.int32), np.ones((3, 2), np.float32)))
    with pytest.raises(ModelError, match=f"holds {row}, but .* has 3 rows"):
        run_minirt(b, [np.int32([row])], backend)
