"""Detections, from a model whose last operator or metadata says which outputs hold them."""

from dataclasses import dataclass

import numpy as np

from ...schema.metadata import BoxFormat
from ..data.labels import is_background
from .scene import Output, Scene, label_of

DEFAULT_THRESHOLD = 0.5
OPERATOR_BOXES = BoxFormat("corners", (1, 0, 3, 2))

# The names that TFLite's metadata writers give to a detector's other outputs.
_METADATA_NAMES = {
    "category": "classes",
    "classes": "classes",
    "score": "scores",
    "scores": "scores",
    "number of detections": "count",
}


@dataclass(frozen=True)
class Detection:
    """One object."""

    index: int  # of its class
    label: str | None
    score: float
    box: list[float]  # left, top, right and bottom, in the photo's pixels


def detector_outputs(scene: Scene) -> dict[str | None, Output] | None:
    """The outputs by meaning, if they are a detector's finished boxes."""
    parts = {
        x.meaning or ("boxes" if x.port.metadata.box else _METADATA_NAMES.get(x.port.metadata.name)): x
        for x in scene.outputs
    }
    if not scene.pictures or not {"boxes", "classes", "scores"} <= set(parts):
        return None
    count = parts["scores"].values.size
    is_whole = parts["classes"].values.size == count and parts["boxes"].values.shape[-2:] == (count, 4)
    return parts if is_whole else None


def read_detections(scene: Scene, parts: dict[str | None, Output]) -> list[Detection]:
    """The boxes above the threshold."""
    classes, scores = (parts[meaning].real.ravel() for meaning in ("classes", "scores"))
    box_format = OPERATOR_BOXES if parts["boxes"].meaning else parts["boxes"].port.metadata.box
    assert box_format
    is_kept = scores > scene.threshold(DEFAULT_THRESHOLD)
    if "count" in parts:  # the rows after it are only padding
        is_kept &= np.arange(scores.size) < parts["count"].real.max(initial=0)
    boxes = to_corners(parts["boxes"].real.reshape(-1, 4)[is_kept], box_format, scene)
    return to_detections(boxes, classes[is_kept], scores[is_kept], _labels(scene, parts["classes"]), scene)


def _labels(scene: Scene, classes: Output) -> list[str] | None:
    """Class numbers do not count the background, though the scores and the labels may."""
    names, node = scene.any_labels(classes), classes.writer
    meanings = node.registration.meanings if node else None
    position = meanings.class_scores if meanings else None
    shape = node.input(position).shape if node and position is not None else ()
    if names and shape and len(names) not in (shape[-1], shape[-1] - 1):
        problem = f"there are {len(names)} labels, and the model scores {shape[-1]} classes"
        problem += ", counting any background"
        if scene.given_labels:
            raise ValueError(problem)
        scene.notes.append(f"warning: {problem}, so they are not shown")
        return None
    if names and is_background(names[0]) and (not shape or len(names) == shape[-1]):
        scene.notes.append(f"detections have no '{names[0]}' class, so that label is skipped")
        return names[1:]
    return names


def to_corners(boxes: np.ndarray, box_format: BoxFormat, scene: Scene) -> np.ndarray:
    """Boxes as left, top, right and bottom, from 0 to 1."""
    pairs = boxes[:, box_format.order].reshape(-1, 2, 2) / (scene.input_size if box_format.in_pixels else 1.0)
    first, second = pairs[:, 0], pairs[:, 1]
    if box_format.kind == "centre and size":
        first = first - second / 2
    return np.hstack([first, second if box_format.kind == "corners" else first + second])


def to_detections(
    corners: np.ndarray, classes: np.ndarray, scores: np.ndarray, names: list[str] | None, scene: Scene
) -> list[Detection]:
    """Boxes within the photo, best first."""
    pixels = scene.in_photo(corners.reshape(-1, 2, 2)).clip(0, scene.photo.size).reshape(-1, 4)
    is_finite = np.isfinite(pixels).all(axis=1) & np.isfinite(classes)
    best_first = [at for at in np.argsort(-scores.astype(float), kind="stable") if is_finite[at]]
    indices = {at: round(float(classes[at])) for at in best_first}
    return [
        Detection(index, label_of(index, names), float(scores[at]), pixels[at].tolist())
        for at, index in indices.items()
    ]
