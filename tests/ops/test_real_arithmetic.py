"""Every quantized operator against float64, on random and unequal scales and zero points."""

import zlib

import numpy as np
import pytest

import minirt
from minirt.ops import REGISTRY, Node
from oracles import run_micro, run_minirt
from quantized_cases import CASES
from quantized_draw import Draw

REFUSE_CODES = """ATAN2 BUCKETIZE CEIL COMPLEX_ABS COS FAKE_QUANT FLOOR FLOOR_DIV FLOOR_MOD IMAG L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGICAL_AND LOGICAL_NOT LOGICAL_OR NEG POW RANGE REAL REDUCE_ALL REDUCE_ANY
    ROUND SIGN SIN SQUARE STABLEHLO_ADD STABLEHLO_AND STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
    STABLEHLO_SHIFT_LEFT MirrorPadGrad"""
OTHERS = {
    "work on bits or shapes": "BITCAST BITWISE_XOR BROADCAST_ARGS CAST RANK RIGHT_SHIFT SHAPE",
    "store or pass on whole tensors": """ASSIGN_VARIABLE CALL_ONCE DENSIFY HASHTABLE
        HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE IF READ_VARIABLE STABLEHLO_COMPOSITE
        TFLM_DECODE VAR_HANDLE WHILE""",
    "compute in floats": """AudioSpectrogram BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN
        Convolution2DTransposeBias MaxPoolingWithArgmax2D MaxUnpooling2D Mfcc MULTINOMIAL
        NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RFFT2D RNN
        TFLite_Detection_PostProcess UNIDIRECTIONAL_SEQUENCE_RNN""",
    "refuse codes that they would get wrong": "UNIQUE UNSORTED_SEGMENT_PROD",
}


def draws(operator, count):
    """`count` models for each type. Their seeds depend on the operator alone, so a failure repeats."""
    build, types = CASES[operator]
    for dtype in types:
        for number in range(count):
            seed = zlib.crc32(f"{operator} {dtype} {number}".encode())
            with np.errstate(all="ignore"):
                build(draw := Draw(operator, dtype, seed, extreme=number % 3 != 1))
            yield f"{dtype}, draw {number}", draw


def assert_near(actual, real, quantization, slack, label):
    if real.dtype.kind != "f":
        np.testing.assert_array_equal(actual, real, label)
        return
    if quantization is not None:
        (scale, zero_point), limits = quantization, np.iinfo(actual.dtype)
        real, slack = np.clip(real / scale + zero_point, limits.min, limits.max), 1 + slack / scale
    wrong = ~(np.abs(actual - real) <= slack)
    assert np.count_nonzero(wrong) == 0, f"{label}: {actual[wrong][:5]} should be {real[wrong][:5]}"


@pytest.mark.parametrize("operator", CASES)
def test_against_float64(operator, backend):
    for label, draw in draws(operator, 12 if backend == "numpy" else 1):
        outputs = run_minirt(draw.builder, draw.inputs, backend)
        for actual, answer in zip(outputs, draw.answers, strict=True):
            assert_near(actual, *answer, label)


def test_no_operator_is_left_out():
    """A new operator needs a case in quantized_cases.py, or a reason here why it has none."""
    ours = {name for name, op in REGISTRY.items() if op.eval.__module__.startswith(("minirt.", "functools"))}
    excused = " ".join([REFUSE_CODES, *OTHERS.values()]).split()
    assert {name for name in ours if not name.startswith("Signal")} == {*CASES, *excused}


@pytest.mark.parametrize("operator", REFUSE_CODES.split())
def test_operators_without_a_quantized_form_refuse_codes(operator):
    b = minirt.Builder()
    x = b.input([1, 1, 1, 1], np.int8, quantization=(0.5, 3))
    with pytest.raises(minirt.ModelError, match=f"{operator}.*tensor 0"):
        b.op(operator, *[x] * REGISTRY[operator].inputs)


def test_codes_that_cannot_be_converted_are_refused():
    b = minirt.Builder()
    x = b.input([2], np.int8, quantization=(0.5, 3))
    with pytest.raises(minirt.ModelError, match=r"UNIQUE.*change them with a QUANTIZE"):
        b.unique(x, quantization=[(0.25, 3), None])
    with pytest.raises(minirt.ModelError, match=r"tensor 0.* is quantized"):
        b.unsorted_segment_prod(x, [0, 0], np.int32(1))
    branch = b.subgraph()
    branch.output(branch.input([2], np.int8, quantization=(0.25, 3)))
    with pytest.raises(minirt.ModelError, match=r"IF.*change them with a QUANTIZE"):
        b.op("IF", b.input([], bool), x, then_subgraph_index=branch, else_subgraph_index=branch)


@pytest.mark.parametrize("operator", ["CUMSUM", "MAXIMUM", "MUL", "PAD", "RELU6", "SLICE", "SUM"])
def test_micro_differs_only_where_the_node_says_so(operator, monkeypatch):
    """Extreme scales are left out, as Micro may abort the process on them."""
    reasons = []
    monkeypatch.setattr(Node, "departs", lambda node, reason: reasons.append(reason))
    compared = 0
    for label, draw in draws(operator, 30):
        if draw.dtype == np.int8 and not draw.extreme:
            reasons.clear()
            (ours,) = run_minirt(draw.builder, draw.inputs, "numpy")
            if not reasons:
                np.testing.assert_array_equal(ours, run_micro(draw.builder, draw.inputs)[0], label)
                compared += 1
    assert compared
