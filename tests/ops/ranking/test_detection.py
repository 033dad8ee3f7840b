"""Detection post-processing and non-maximum suppression."""

import numpy as np
import pytest

from minirt import Builder, ModelError
from oracles import assert_matches, assert_same, run_litert, run_minirt

BOXES, CLASSES = 300, 4
OPTIONS = {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0, "num_classes": CLASSES}
OPTIONS |= {"max_detections": 60, "max_classes_per_detection": 1, "nms_iou_threshold": 0.3}


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    "options",
    [
        {"nms_score_threshold": 0.1},
        {"nms_score_threshold": 2.0},
        {"nms_score_threshold": 0.5, "use_regular_nms": True, "detections_per_class": 9},
        {"nms_score_threshold": 0.2, "use_regular_nms": True},
    ],
)
def test_detection(dtype, options, backend):
    """The uint8 scores are full of ties."""
    b, rng = Builder(), np.random.default_rng(0)
    inputs = [rng.uniform(0.1, 1, shape) for shape in ([1, BOXES, 5], [1, BOXES, CLASSES + 1], [BOXES, 4])]
    coding = (1 / 40, 3) if dtype == np.uint8 else None
    inputs = [(x * 40 + 3 if coding else x).astype(dtype) for x in inputs]
    sources = [b.input(x.shape, dtype, quantization=coding) for x in inputs]
    b.output(b.op("TFLite_Detection_PostProcess", *sources, dtype=np.float32, **OPTIONS, **options))
    (*actual, count), (*expected, expected_count) = (
        run_minirt(b, inputs, backend),
        run_litert(b.to_bytes(), inputs),
    )
    assert count == expected_count
    for ours, theirs in zip(actual, expected, strict=True):  # LiteRT leaves the rest unwritten
        assert_same(ours[:, : int(count[0])], theirs[:, : int(count[0])])
        assert not ours[:, int(count[0]) :].any()


def test_a_box_with_several_classes(backend):
    b = Builder()
    anchors = np.float32([[1, 1, 2, 2], [1, 1, 2, 2.1], [5, 5, 2, 2]])
    scores = np.float32([[[1, 2, 3, 8], [4, 4, 7, 1], [6, 0, 6, 5]]])
    options = OPTIONS | {"max_detections": 2, "max_classes_per_detection": 2}
    b.output(
        b.op(
            "TFLite_Detection_PostProcess",
            np.zeros((1, 3, 4), np.float32),
            b.input(scores.shape),
            anchors,
            **options,
        )
    )
    boxes, labels, best, count = (output.tolist() for output in run_minirt(b, [scores], backend))
    assert boxes == [[[0, 0, 2, 2]] * 2 + [[4, 4, 6, 6]] * 2]
    assert (labels, best, count) == ([[3, 2, 0, 2]], [[8, 3, 6, 6]], [2])


@pytest.mark.parametrize("sigma", [None, 0.0, 0.5])
@pytest.mark.parametrize("tied", [False, True])
def test_suppression(sigma, tied, backend):
    b, rng = Builder(), np.random.default_rng(1)
    boxes, scores = rng.random((60, 4), np.float32), rng.random(60, np.float32)
    name, extra = ("V4", []) if sigma is None else ("V5", [np.float32(sigma)])
    operands = [
        b.input(boxes.shape),
        b.input(scores.shape),
        b.input([], np.int32),
        np.float32(0.4),
        np.float32(0.2),
        *extra,
    ]
    b.output(b.op(f"NON_MAX_SUPPRESSION_{name}", *operands))
    assert_matches(b, [boxes, scores.round(1) if tied else scores, np.array(45, np.int32)], backend)


def test_anchors_must_cover_the_boxes():
    b = Builder()
    with pytest.raises(ModelError, match="must hold 3 boxes"):
        b.op(
            "TFLite_Detection_PostProcess", b.input([1, 3, 4]), b.input([1, 3, 4]), b.input([2, 4]), **OPTIONS
        )


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_negative_scores_and_boxes_without_area(regular, dtype, backend):
    b, anchors = Builder(), np.float32([[1, 1, 0, 0], [1, 1, 0, 0], [5, 5, 2, 2]])
    scores = np.array([[[-128], [-2], [0]]], dtype)
    options = OPTIONS | {"num_classes": 1, "max_detections": 4, "nms_score_threshold": -200.0}
    source = b.input(scores.shape, dtype, quantization=(1.0, 0) if dtype == np.int8 else None)
    operands = np.zeros((1, 3, 4), np.float32), source, anchors
    b.output(b.op("TFLite_Detection_PostProcess", *operands, use_regular_nms=regular, **options))
    *_, best, count = run_minirt(b, [scores], backend)
    assert (best.tolist(), count.tolist()) == ([[0, -2, -128, 0]], [3])
