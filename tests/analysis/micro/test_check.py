import numpy as np
import pytest

from arenas import bottleneck, random_inputs
from minirt import Builder
from minirt.analysis import check_micro
from minirt.analysis.micro.kernels import KERNELS
from minirt.schema import BUILTIN_CODES, dump
from oracles import run_micro


def single(layer, dtype=np.float32, quantization=None, shape=(2, 4)):
    builder = Builder()
    builder.output(layer(builder, builder.input(shape, dtype, quantization=quantization)))
    return builder.build()


def hybrid(builder, x):
    weights = builder.constant(np.ones((3, 4), np.int8), quantization=(0.1, 0))
    return builder.op("FULLY_CONNECTED", x, weights, None, shape=(2, 3))


@pytest.mark.parametrize(
    ("layer", "dtype", "reason"),
    [
        (lambda b, x: b.op("TILE", x, [1, 2], shape=(2, 8)), np.float32, "no such operator"),
        (lambda b, x: b.transpose(x, [1, 0]), np.int32, "type INT32 is not supported"),
        (hybrid, np.float32, "hybrid weights"),
        (lambda b, x: b.pad(x, b.input((2, 2), np.int32)), np.float32, "dynamic shapes"),
        (lambda b, x: b.gather(x, np.array([1], np.int64)), np.float32, "indices of type INT64"),
        (lambda b, x: b.concatenation(*[x] * 11), np.float32, "at most 10 inputs"),
    ],
)
def test_what_micro_refuses_is_named(layer, dtype, reason):
    model = single(layer, dtype)
    report = check_micro(model)
    assert not report.runs
    assert reason in str(report.problems[0])
    with pytest.raises(RuntimeError):
        run_micro(dump(model), random_inputs(model))


def test_a_model_that_runs_gets_its_resolver():
    report = check_micro(model := bottleneck())
    assert (report.runs, report.problems, report.warnings) == (True, [], [])
    assert report.resolver == [
        "tflite::MicroMutableOpResolver<3> resolver;",
        "resolver.AddAdd();",
        "resolver.AddConv2D();",
        "resolver.AddDepthwiseConv2D();",
    ]
    assert run_micro(dump(model), random_inputs(model))[0].shape == (1, 24, 16, 4)


def test_a_known_defect_is_a_warning():
    model = single(lambda b, x: b.relu6(x, quantization=(6 / 255, -128)), np.int8, (0.1, 0))
    report = check_micro(model)
    assert report.runs
    assert [(each.operator, each.places) for each in report.warnings] == [("RELU6", [(0, 0)])]


def test_kernels_are_named_as_in_the_schema():
    custom = {name for name in KERNELS.keys() - BUILTIN_CODES.keys() if not name.startswith("Signal")}
    assert custom == {"CIRCULAR_BUFFER", "TFLM_DECODE", "TFLite_Detection_PostProcess", "ethos-u"}
