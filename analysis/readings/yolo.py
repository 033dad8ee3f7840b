"""The outputs of Ultralytics' YOLO exports: candidates, of which suppression leaves one for each object."""

import math

import numpy as np

from ...ops.ranking.suppression import intersection_over_union
from ...schema.metadata import BoxFormat, ultralytics_metadata
from ..data.labels import stored_labels
from . import keypoints
from .boxes import Detection, to_corners, to_detections
from .keypoints import Keypoint
from .scene import Output, Scene

DEFAULT_THRESHOLD = 0.25
MOST_OVERLAP = 0.45  # the intersection over union above which the weaker of two boxes of a class is dropped
MOST_DETECTIONS = 300
LARGEST_FRACTION = 4  # coordinates above this are pixels: a box may reach past the picture, but not so far
TASKS = ("detect", "segment", "pose")


def is_declared(scene: Scene) -> bool:
    """Whether Ultralytics' metadata says that the outputs hold upright boxes."""
    return bool(scene.pictures and _candidates(scene)) and _metadata(scene).get("task") in TASKS


def is_likely(scene: Scene) -> bool:
    """Whether an output has a candidate for each cell of YOLO's grids, or is a list of finished boxes."""
    output = _candidates(scene)
    if not output or not scene.pictures or sum(len(shape) == 3 for shape in scene.shapes) > 1:
        return False
    return output.window_shape[2] == 6 or any(_per_cell(size, scene) for size in output.window_shape[1:])


def read_yolo(scene: Scene) -> tuple[list[Detection], list[Keypoint] | None]:
    """The objects, and their keypoints if the model's task is pose."""
    if not (output := _candidates(scene)) or _metadata(scene).get("task", "detect") not in TASKS:
        raise ValueError(f"--as yolo needs candidates for upright boxes, and the outputs are {scene.shapes}")
    points = _keypoint_shape(scene)
    extra = math.prod(points) + _mask_coefficients(scene)
    rows, layout = _arrange(scene, output, extra)
    in_pixels = bool((rows[:, :4] > LARGEST_FRACTION).any())
    end = rows.shape[1] - extra
    classes, scores, names = _classify(scene, output, rows[:, 4:end], layout)
    kept = np.flatnonzero((scores > scene.threshold(DEFAULT_THRESHOLD)) & np.isfinite(rows).all(axis=1))
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    kind = "corners" if layout == "finished" else "centre and size"
    corners = to_corners(rows[:, :4], BoxFormat(kind, in_pixels=in_pixels), scene)
    if layout != "finished":
        kept = kept[_suppress(corners[kept], classes[kept])]
    detections = to_detections(corners[kept], classes[kept], scores[kept], names, scene)
    if not points[0]:
        if extra:
            scene.notes.append("the objects' masks are not read, only their boxes")
        return detections, None
    found = np.ones((len(kept), points[0], 3))  # a point that has no score is always shown
    found[..., : points[1]] = rows[kept, end:].reshape(-1, *points)
    found[..., :2] /= scene.input_size if in_pixels else 1
    return detections, keypoints.to_keypoints(found, None, keypoints.DEFAULT_THRESHOLD, scene)


def _metadata(scene: Scene) -> dict[str, object]:
    return ultralytics_metadata(scene.outputs[0].port.model)


def _candidates(scene: Scene) -> Output | None:
    shaped = (x for x in scene.outputs if len(x.values.shape) == 3 and len(x.values) == 1 and x.values.size)
    return next((x for x in shaped if x.port.is_real and max(x.values.shape) > 4), None)


def _arrange(scene: Scene, output: Output, extra: int) -> tuple[np.ndarray, str]:
    """A row for each candidate, and what lies between its box and the `extra` values at its end.

    YOLOv8 and later have "classes" scores, and a candidate for each grid cell along the last axis. YOLOv5
    has an "objectness" first, and three candidates for each cell. An export with its own suppression has
    "finished" rows of two corners, a score and a class.
    """
    rows = output.real[0].astype(np.float32)
    height, width = rows.shape
    count = len(scene.given_labels or stored_labels(output.port, []) or ())
    if _per_cell(width, scene) == 1 and height > 4:
        return rows.T, "classes"
    if per_cell := _per_cell(height, scene):
        return rows, "objectness" if per_cell == 3 else "classes"
    if width == 6 + extra and (output.port.quantization or (rows[:, 5] % 1 == 0).all()):
        return rows, "finished"
    if height == 4 + count + extra or (4 < height < width and not count):
        return rows.T, "classes"
    if count and width - count - extra in (4, 5):
        return rows, "objectness" if width - count - extra == 5 else "classes"
    raise ValueError(f"the layout of {[height, width]} is unclear: give --labels, one for each class")


def _classify(
    scene: Scene, output: Output, columns: np.ndarray, layout: str
) -> tuple[np.ndarray, np.ndarray, list[str] | None]:
    """Each candidate's best class and its score, and the classes' names."""
    if layout == "finished":
        scene.notes.append(f"output '{output.name}' is read as {len(columns)} finished boxes")
        return columns[:, 1], columns[:, 0], scene.any_labels(output)
    scores = columns[:, 1:] * columns[:, :1] if layout == "objectness" else columns
    if not scores.size or (abs(scores - 0.5) > 0.6).any():  # quantized scores may overshoot a little
        raise ValueError(f"output '{output.name}' does not hold YOLO's boxes and class scores from 0 to 1")
    boxes, classes = scores.shape
    scene.notes.append(f"output '{output.name}' is read as {boxes} candidates for {classes} classes")
    return scores.argmax(axis=1), scores.max(axis=1), scene.labels(output, classes)


def _keypoint_shape(scene: Scene) -> tuple[int, int]:
    """A pose model's number of keypoints, and the values in each: x, y and perhaps a score."""
    match _metadata(scene).get("kpt_shape"):
        case [int(points), 2 | 3 as values] if points > 0:
            return points, int(values)
    return 0, 0


def _per_cell(candidates: int, scene: Scene) -> int:
    """How many candidates there are for each cell of YOLO's grids: 1, 3, or 0 if the count fits neither."""
    width, height = scene.input_size
    cells = [math.ceil(width / stride) * math.ceil(height / stride) for stride in (4, 8, 16, 32, 64)]
    totals = {sum(cells[1:4]), sum(cells[:4]), sum(cells[1:])}
    return next((each for each in (1, 3) if candidates / each in totals), 0)


def _mask_coefficients(scene: Scene) -> int:
    """A segmentation model has a second output of prototypes, and each candidate has a weight for each."""
    for shape in scene.shapes:
        if len(shape) == 4:
            return shape[3] if scene.covers_an_input(*shape[1:3]) else shape[1]
    return 0


def _suppress(corners: np.ndarray, classes: np.ndarray) -> list[int]:
    """Of boxes sorted best first, those that no better box of their class overlaps."""
    kept, left = list[int](), np.arange(len(corners))
    while left.size and len(kept) < MOST_DETECTIONS:
        best, left = left[0], left[1:]
        kept.append(best)
        with np.errstate(invalid="ignore", divide="ignore"):
            shared = intersection_over_union(list(corners[best]), list(corners[left].T))
        left = left[(shared <= MOST_OVERLAP) | (classes[left] != classes[best])]
    return kept
