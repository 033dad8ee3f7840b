from functools import partial

import numpy as np
import pytest

import minirt
from codes import Codes
from minirt.ops.elementwise.functions import UNARY
from oracles import run_litert, run_micro
from samples import Samples


def test_floats(backend):
    samples = Samples()
    x = samples.feed([*samples.array(50) * 4, -2.5, -0.5, 0, 0.5, 1.5], "float32")
    for operator in sorted({*UNARY, "ABS", "EXP", "LOG", "RSQRT", "SQRT"} - {"LOGICAL_NOT"}):
        samples.add(None, operator, x)
    samples.add(None, "ATAN2", x, samples.array(55))
    samples.add(None, "POW", x, np.float32(1.7))
    samples.check(backend, run_litert)


def test_integers_and_booleans(backend):
    samples = Samples()
    for operator in ("ABS", "NEG", "SIGN"):
        samples.add(None, operator, samples.array(20, "int32"))
    for dtype in ("int8", "uint16", "int32"):
        x = samples.feed(samples.array(45, dtype))
        samples.add(None, "BITWISE_XOR", x, samples.array(1, dtype))
        samples.add(None, "RIGHT_SHIFT", x, np.arange(-5, 40).astype(dtype))
    flags = samples.feed([False, True])
    samples.add(np.array([True, False]), "LOGICAL_NOT", flags)
    for operator in ("LOGICAL_AND", "LOGICAL_OR"):
        samples.add(None, operator, flags, np.array([[False], [True]]))
    samples.check(backend, run_litert)


def test_stablehlo_twins(backend):
    samples = Samples()
    for dtype, names in [("float32", "ADD MULTIPLY MAXIMUM MINIMUM"), ("int32", "ADD AND"), ("bool", "AND")]:
        x = samples.feed(samples.array((3, 7), dtype))
        for name in names.split():
            samples.add(None, f"STABLEHLO_{name}", x, samples.array((3, 7), dtype))
    samples.add(None, "STABLEHLO_SHIFT_LEFT", samples.array(32, "int32"), np.arange(32, dtype=np.int32))
    samples.check(backend, partial(run_litert, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(("oracle", "operators"), [(run_micro, "ABS RSQRT"), (run_litert, "EXP LOG SQRT")])
def test_every_code(dtype, oracle, operators, backend):
    codes = Codes(dtype)
    for operator in operators.split() * 2:
        codes.rescaled(operator, codes.every_code(negative="SQRT" not in operator))
    codes.check(backend, oracle)


@pytest.mark.parametrize(
    ("operator", "message"), [("SQRT", "negative value"), ("RSQRT", "negative value"), ("SIN", "float32")]
)
def test_refused_codes(operator, message, backend):
    samples = Samples()
    samples.add(None, operator, np.int8([3]), quantization=(0.1, 4), shape=(1,))
    with pytest.raises(minirt.ModelError, match=message):
        samples.check(backend)
