"""TFLite Micro's compressed weights."""

import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches, random_array, run_micro, run_minirt

SHAPE = (4, 6)


def decoding(scheme, parameters, tables, dtype=np.int8, quantization=None, stream_bytes=32):
    """A model that decodes random bits."""
    b = Builder()
    header = bytes([scheme, 1, 0, 0, 1, *parameters]).ljust(16, b"\0")
    stream = random_array(np.random.default_rng(0), [stream_bytes], np.uint8)
    ancillary = np.frombuffer(header + tables.tobytes(), np.uint8)
    b.output(b.op("TFLM_DECODE", stream, ancillary, shape=SHAPE, dtype=dtype, quantization=quantization))
    return b


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize(("scheme", "width"), [(0, 2), (0, 5), (2, 0)])
def test_tables_and_pruning(scheme, width, axis, backend):
    quantization = (0.5, 3) if axis is None else (np.ones(SHAPE[axis]), np.arange(SHAPE[axis]), axis)
    tables = random_array(np.random.default_rng(1), [6 * 32], np.int8)
    assert_matches(decoding(scheme, [width, 2**width], tables, np.int8, quantization), [], backend, run_micro)


@pytest.mark.parametrize(("entry", "dtype"), [(np.uint16, np.int8), (np.uint32, np.int16)])
def test_huffman(entry, dtype, backend):
    """The codes are 0, 10, 110 and 111: the last two are in a second table."""
    bits = 8 * np.dtype(entry).itemsize - 5
    rows = [(17, 5), (17, 5), (18, 200), (0, 1), (17, 9), (17, 70)]
    tables = np.array([head << bits | value for head, value in rows], entry)
    assert_matches(decoding(1, [0x10 | (entry == np.uint32)], tables, dtype), [], backend, run_micro)


@pytest.mark.parametrize("scheme", [0, 1, 2])
def test_short_data_is_refused(scheme):
    with pytest.raises(ModelError, match="data"):
        run_minirt(decoding(scheme, [2, 4], np.zeros(64, np.int8), stream_bytes=2), [], "numpy")
