"""What arrives at run time: wrong indices and sizes, zero divisors, NaN and infinity."""

import numpy as np
import pytest

from minirt import Builder, Interpreter, ModelError
from oracles import run_minirt
from safety.guards import guard_pages

X = np.arange(12, dtype=np.int32).reshape(3, 4)
LOW, HIGH = -(2**31), 2**31 - 1

# By operator: its operands, given the data and one that varies; a right value of that; wrong values.
CHECKED = {
    "GATHER": (lambda x, v: (x, v), [2], [[3], [-4], [LOW], [HIGH]]),
    "GATHER_ND": (lambda x, v: (x, v), [[2, 3]], [[[0, 4]], [[3, 0]], [[1, -5]], [[HIGH, HIGH]]]),
    "EMBEDDING_LOOKUP": (lambda x, v: (v, x), [2], [[3], [-1]]),
    "SCATTER_ND": (lambda x, v: (v, x, [5, 4]), [[0], [4], [2]], [[[0], [5], [2]], [[-1], [0], [0]]]),
    "UNSORTED_SEGMENT_SUM": (lambda x, v: (x, v, 2), [0, 1, 1], [[0, 1, 2]]),
    "REVERSE_SEQUENCE": (lambda x, v: (x, v), [0, 4, 2], [[0, 5, 2], [-1, 0, 0]]),
    "SLICE": (lambda x, v: (x, v, [2, 2]), [1, 2], [[2, 0], [0, 3], [-1, 0], [HIGH, 0]]),
    "STRIDED_SLICE": (lambda x, v: (x, [0, 0], [3, 4], v), [1, 2], [[1, 0]]),
    "PAD": (lambda x, v: (x, v), [[1, 0], [0, 1]], [[[-1, 0], [0, 0]], [[HIGH, HIGH], [HIGH, HIGH]]]),
    "MIRROR_PAD": (lambda x, v: (x, v), [[2, 0], [0, 1]], [[[3, 0], [0, 0]], [[0, 0], [LOW, 0]]]),
    "RESHAPE": (lambda x, v: (x, v), [6, 2], [[5, 2], [-1, -1], [-6, -2], [0, -1]]),
    "TILE": (lambda x, v: (x, v), [1, 2], [[-1, 1], [HIGH, HIGH]]),
    "TRANSPOSE": (lambda x, v: (x, v), [1, 0], [[0, 0], [0, 2]]),
    "DIV": (lambda x, v: (x, v), [1, 2, 3, -1], [[1, 2, 3, 0]]),
    "FLOOR_DIV": (lambda x, v: (x, v), [1, 2, 3, -1], [[0, 2, 3, 1]]),
    "FLOOR_MOD": (lambda x, v: (x, v), [1, 2, 3, -1], [[1, 0, 3, 1]]),
}

SPECIAL = np.float32(
    [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -2.5, 1e-45, 3e38, -3e38, 100, -100, 2**31]
)
UNARY = """ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC NEG RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE TANH"""
BINARY = """ADD ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL MAXIMUM MINIMUM MUL
    NOT_EQUAL POW PRELU SQUARED_DIFFERENCE SUB"""


@pytest.mark.parametrize("name", CHECKED)
def test_a_wrong_value_is_refused_and_the_next_run_works(name, backend):
    operands, right, wrong = CHECKED[name]
    b = Builder()
    x, varying = b.input(X.shape, np.int32), b.input(np.shape(right), np.int32)
    b.output(b.op(name, *operands(x, varying), **({"seq_dim": 1} if name == "REVERSE_SEQUENCE" else {})))
    with guard_pages("end" if backend == "native" else None):
        interpreter = Interpreter(model_content=b.to_bytes(), backend=backend)
        expected = interpreter(X, np.int32(right))
        for values in wrong:
            with pytest.raises(ModelError, match=rf"{name} \(operator 0\)"):
                interpreter(X, np.int32(values))
            np.testing.assert_array_equal(interpreter(X, np.int32(right)), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_one_quotient_that_overflows_does_not_trap(dtype, backend):
    b, lowest = Builder(), np.iinfo(dtype).min
    x, y = b.input([1], dtype), b.input([1], dtype)
    b.output(b.div(x, y), b.floor_div(x, y), b.floor_mod(x, y))
    assert np.ravel(run_minirt(b, [dtype([lowest]), dtype([-1])], backend)).tolist() == [lowest, lowest, 0]


def test_nan_and_infinity_are_alike_on_both_back_ends():
    pytest.importorskip("llvmlite")
    b = Builder()
    x, y = b.input([SPECIAL.size]), b.input([SPECIAL.size, 1])
    b.output([b.op(name, x) for name in UNARY.split()], [b.op(name, x, y) for name in BINARY.split()])
    b.output([b.add(x, y, activation=activation) for activation in ("RELU", "RELU6", "RELU_N1_TO_1")])
    types = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 float64"
    b.output([b.cast(x, dtype=dtype) for dtype in types.split()])
    b.output([b.quantize(x, dtype=dtype, quantization=(0.1, 0)) for dtype in ("int8", "uint8", "int16")])
    model, inputs = b.build(), [SPECIAL, SPECIAL[:, None]]
    results = [run_minirt(b, inputs, backend) for backend in ("native", "numpy")]
    for operator, ours, theirs in zip(model.subgraphs[0].operators, *results, strict=True):
        tolerance = 1e-6 * (ours.dtype.kind == "f")
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=model.operator_name(operator))
