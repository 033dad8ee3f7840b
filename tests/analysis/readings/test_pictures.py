import io
import json
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from PIL import Image

from minirt import Builder, schema
from minirt.analysis import prepare_inputs
from workbench import command, command_json, describe, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
PHOTO = "photo.png", "--range", "0:1"


@pytest.fixture(autouse=True)
def photo(in_scratch_folder):
    """A black photo of 400x200, once it is turned upright."""
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (200, 400)).save("photo.png", exif=exif)


def giving(*outputs, last=lambda b, *tensors: tensors):
    """A model of a 64x64 picture that gives these values for a black one."""
    b = Builder()
    zero = b.reduce_min(b.input([1, 64, 64, 3]), [0, 1, 2, 3])
    b.output(*last(b, *(b.add(zero, np.float32(values)) for values in outputs)))
    return b.build()


def drawn(*line):
    """Which pixels of the photo are painted."""
    assert command("run", *line, "-o", "out.png").exit_code == 0
    with Image.open("out.png") as picture:
        assert picture.size == (400, 200)
        return np.asarray(picture).any(axis=2)


def boxes(printed):
    return [
        (each["index"], each["label"], round(each["score"], 3), each["box"]) for each in printed["detections"]
    ]


def detector():
    def detect(b, scores):
        anchors = np.float32([[0.5, 0.25, 0.5, 0.25], [0.5, 0.9, 0.2, 0.4], [0.1, 0.1, 0.1, 0.1]])
        options = {f"{axis}_scale": 1.0 for axis in "yxhw"} | {
            "nms_score_threshold": 0.1,
            "nms_iou_threshold": 0.5,
        }
        options |= {"num_classes": 2, "max_detections": 5, "max_classes_per_detection": 1}
        operands = np.zeros((1, 3, 4), np.float32), scores, anchors
        return b.op("TFLite_Detection_PostProcess", *operands, **options)[::-1]

    return saved(giving([[[0, 0, 0.7], [0, 0.9, 0], [0, 0.2, 0]]], last=detect))


def test_a_detector_s_boxes_are_listed_and_drawn_on_the_photo():
    Path("labels.txt").write_text("???\n[red]cat\x1b\ndog")
    line = detector(), *PHOTO, "--labels", "labels.txt"
    printed = command_json("run", *line)
    assert boxes(printed) == [
        (0, "[red]cat\x1b", 0.9, [280, 80, 400, 120]),
        (1, "dog", 0.7, [50, 50, 150, 150]),
    ]
    assert len(printed["outputs"]) == 4
    assert r"[red]cat\x1b" in command("run", *line).stdout
    assert len(command_json("run", *line, "--threshold", -1)["detections"]) == 3  # and no padding
    painted = drawn(*line)
    assert painted[50:150, [50, 150]].all() and not painted[55:145, 55:145].any()


def test_a_detector_refuses_labels_of_another_count():
    Path("labels.txt").write_text("a\nb\nc\nd")
    assert "4 labels" in refusal("run", detector(), *PHOTO, "--labels", "labels.txt")


def test_metadata_may_say_which_outputs_hold_boxes():
    model, b = giving([[0.8]], [[[32, 16, 32, 8]]], [[3]]), flatbuffers.Builder()

    def table(offsets, *numbers):
        b.StartObject(4)
        for slot, offset in offsets.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, number in numbers:
            b.PrependUint8Slot(slot, number, 0)
        return b.EndObject()

    def list_of(*offsets):
        b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    centred_pixels = table({0: b.CreateNumpyVector(np.uint32([1, 0, 3, 2]))}, (1, 3), (2, 1))
    location = table({3: table({1: centred_pixels}, (0, 3))})
    score, category = (table({0: b.CreateString(name)}) for name in ("score", "category"))
    b.Finish(table({3: list_of(table({3: list_of(score, location, category)}))}), b"M001")
    model.metadata.append(schema.Metadata("TFLITE_METADATA", len(model.buffers)))
    model.buffers.append(schema.Buffer(bytes(b.Output())))
    assert boxes(command_json("run", saved(model), *PHOTO)) == [(3, None, 0.8, [75, 50, 125, 150])]


CANDIDATES = np.zeros((84, 6))  # a centre, a size and two classes' scores for each cell of 8x8, 4x4 and 2x2
CANDIDATES[:4] = [
    [0.26, 0.5, 0.25, 0.5, 0.6, 0],  # suppressed by the next
    [0.25, 0.5, 0.25, 0.5, 0.9, 0.1],
    [0.25, 0.5, 0.25, 0.5, 0, 0.4],  # the same box in another class stays
    [0.8, 0.5, 0.1, 0.1, 0.2, 0],
]
YOLO_OUTPUTS = {
    "v8": [CANDIDATES.T],
    "v8 transposed": [CANDIDATES],
    "v8 in pixels": [(CANDIDATES * [64, 64, 64, 64, 1, 1]).T],
    "v8 with masks": [np.pad(CANDIDATES, ((0, 0), (0, 32)), constant_values=7).T, np.zeros((16, 16, 32))],
    "v5": [np.pad(np.insert(CANDIDATES / [1, 1, 1, 1, 0.9, 0.9], 4, 0.9, axis=1), ((0, 168), (0, 0)))],
    "v10": [[[0.125, 0.25, 0.375, 0.75, 0.9, 0], [0.125, 0.25, 0.375, 0.75, 0.4, 1], [0] * 6]],
}


@pytest.mark.parametrize("layout", YOLO_OUTPUTS)
def test_yolo_is_suggested_and_read_only_when_named(layout):
    line = "run", saved(giving(*([values] for values in YOLO_OUTPUTS[layout]))), *PHOTO
    assert "detections" not in command_json(*line)
    assert "--as yolo" in command(*line).stderr and "--as yolo" in refusal(*line, "--threshold", 0.5)
    box = [50, 0, 150, 200]  # the photo fills the input's width, and half of its height
    assert boxes(command_json(*line, "--as", "yolo")) == [(0, None, 0.9, box), (1, None, 0.4, box)]


@pytest.mark.parametrize(("name", "write"), [("metadata.json", json.dumps), ("temp_meta.txt", str)])
def test_ultralytics_metadata_gives_the_layout_the_labels_and_the_pixels_range(name, write):
    model = giving([np.hstack([CANDIDATES, np.tile([0.5, 0.375, 0.8, 0, 0, 0.1], (84, 1))]).T])
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        facts = {"author": "Ultralytics", "task": "pose", "names": {0: "ant", 1: "bee"}, "kpt_shape": [2, 3]}
        archive.writestr(name, write(facts))
    model.appendix = stream.getvalue()
    printed = command_json("run", saved(model), "photo.png", "--threshold", 0.5)
    assert boxes(printed) == [(0, "ant", 0.9, [50, 0, 150, 200])]
    assert [(each["index"], each["point"]) for each in printed["keypoints"]] == [(0, [200, 50])]
    ((tensor,),) = prepare_inputs(model, "photo.png").runs
    np.testing.assert_allclose(tensor[0].mean(axis=(1, 2)) * 255, [114] * 16 + [0] * 32 + [114] * 16, 1e-5)


@pytest.mark.parametrize("is_multipose", [False, True])
def test_keypoints_are_drawn_only_when_named(is_multipose):
    points = np.zeros((17, 3))
    points[[5, 6]] = [0.5, 0.25, 0.9], [0.5, 0.75, 0.8]
    line = saved(giving([[np.pad(points.ravel(), (0, 5))]] if is_multipose else [[points]])), *PHOTO
    if not is_multipose:
        assert "--as keypoints" in refusal("run", *line, "-o", "out.png")
    found = command_json("run", *line, "--as", "keypoints")["keypoints"]
    assert [(x["label"], x["point"]) for x in found] == [
        ("left shoulder", [100, 100]),
        ("right shoulder", [300, 100]),
    ]
    painted = drawn(*line, "--as", "keypoints")
    assert painted[100, 105:295].all() and not painted[:90].any()


CLASSES = np.zeros((16, 16), int)
CLASSES[8:, 8:] = 1
SCORES = np.eye(5)[CLASSES]


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda: describe(giving([SCORES]), labels=["background", *"abcd"]), ""),
        (lambda: giving([SCORES], last=lambda b, scores: [b.arg_max(scores, 3)]), ""),
        (lambda: giving([SCORES.transpose(2, 0, 1)]), "--as masks"),
        (lambda: giving([SCORES[..., 1:2]]), "--as masks"),
        (lambda: describe(giving([SCORES[..., 1:2]]), labels=["selfie"]), ""),
    ],
)
def test_a_segmentation_is_laid_over_the_photo(build, options):
    line = saved(build()), *PHOTO
    assert ("segments" in command_json("run", *line)) == (not options)
    segments = command_json("run", *line, *options.split())["segments"]
    assert [(each["index"], each["share"]) for each in segments] == [(0, 0.75), (1, 0.25)]
    painted = drawn(*line, *options.split())
    assert painted[110:, 220:].all() and not painted[50:, :180].any()
    assert painted[:20, :20].any()  # the legend


def test_a_map_that_is_no_picture_is_drawn_as_masks_with_a_note():
    assert "drawn as masks" in command("run", saved(giving([SCORES])), *PHOTO, "-o", "out.png").stderr


@pytest.mark.parametrize("reading", ["yolo", "keypoints", "masks"])
def test_a_reading_that_does_not_fit_is_refused(reading):
    assert f"--as {reading} needs" in refusal("run", saved(giving([[1, 2]])), *PHOTO, "--as", reading)
