import numpy as np
import pytest

from arenas import Network, bottleneck, random_inputs
from micro_process import run_isolated
from minirt import Builder
from minirt.analysis import check_micro
from minirt.analysis.micro.kernels import KERNELS
from minirt.schema import BUILTIN_CODES, dump
from oracles import run_micro, run_minirt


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
        (lambda b, x: b.transpose(x, [1, 0]), np.int32, "does not take INT32 data"),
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


def on_micro(model):
    """The first output, or the text of TFLite Micro's failure."""
    pytest.importorskip("tflite_micro")
    (result,) = run_isolated([(dump(model), [random_inputs(model)], len(model.subgraphs[0].outputs))])
    return result if isinstance(result, str) else result[0][0]


def on_minirt(model):
    return run_minirt(dump(model), random_inputs(model), "numpy")[0]


def test_stale_shapes_are_a_problem_where_they_start():
    """A dilated convolution with an open batch, which the converter stores as 1 all the way through."""
    net = Network(np.float32, (1, 8, 8, 2))
    spread = net.space_to_batch_nd(net.image, [2, 2], [[0, 0], [0, 0]])
    filtered = net.conv(spread, 2)
    model = net.finish(net.batch_to_space_nd(filtered, [2, 2], [[0, 0], [0, 0]]))
    assert check_micro(model).runs
    for value in (spread, filtered):
        tensor = model.subgraphs[0].tensors[value.index]
        tensor.shape, tensor.shape_signature = (1, 4, 4, 2), (-1, 4, 4, 2)
    report = check_micro(model)
    (problem,) = report.problems
    assert (report.runs, problem.operator, problem.kind) == (False, "SPACE_TO_BATCH_ND", "stale_shape")
    assert "[1, 4, 4, 2], but the result is [4, 4, 4, 2]" in problem.message
    assert not np.array_equal(on_micro(model), on_minirt(model))


def test_a_dense_layer_cannot_widen_its_result():
    net = Network(np.int8, (1, 4))
    y = net.fully_connected(net.image, net.weights(3, 4), None, dtype=np.int16, quantization=(0.001, 0))
    model = net.finish(y)
    assert [each.kind for each in check_micro(model).problems] == ["type"]
    assert "input->type != output->type" in on_micro(model)


def two_classes(b, boxes):
    options = {f"{name}_scale": 5.0 for name in "xyhw"} | {"num_classes": 3, "max_detections": 3}
    options |= {"nms_iou_threshold": 0.9, "nms_score_threshold": -9.0, "max_classes_per_detection": 2}
    anchors = np.full([12, 4], 0.5, np.float32)
    return b.op("TFLite_Detection_PostProcess", boxes, b.input([1, 12, 4]), anchors, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: single(lambda b, x: b.logistic(x), np.int8, (8.0, -1), (4096,)),
        lambda: single(lambda b, x: b.tanh(x), np.int8, (8.0, -1), (4096,)),
        lambda: single(lambda b, x: b.mean(x, [1]), np.int8),
        lambda: single(two_classes, shape=(1, 12, 4)),
    ],
)
def test_a_wrong_answer_is_foretold(make):
    report = check_micro(model := make())
    assert report.verdict == "TFLite Micro will run this model, but may not give minirt's answers"
    assert not np.array_equal(on_micro(model), on_minirt(model))


def test_what_minirt_refuses_is_never_cleared():
    infinite = single(lambda b, x: b.relu(x), np.int8, (0.1, 0))
    infinite.subgraphs[0].tensors[0].quantization.scale = np.float32([np.inf])
    mismatched = single(lambda b, x: b.op("ADD", x, np.ones(3, np.float32), shape=(2, 4)))
    for model in (infinite, mismatched):
        report = check_micro(model)
        assert (report.runs, [each.kind for each in report.problems]) == (False, ["invalid"])
    report = check_micro(single(lambda b, x: b.op("ethos-u", x, shape=(2, 4))))
    assert (report.runs, report.verdict.startswith("minirt cannot tell")) == (False, True)


def test_a_type_that_micro_lacks_counts_even_if_no_operator_reads_it():
    b = Builder()
    b.output(b.input([1], "STRING"))
    assert [str(each) for each in check_micro(b.build()).problems] == ["TFLite Micro has no type STRING"]
