"""Choosing how to read a model's outputs: as the user says or the model declares, never by a guess."""

from dataclasses import dataclass

import numpy as np

from . import yolo
from .boxes import Detection, detector_outputs, read_detections
from .classes import Event, rank, read_events, score_vectors
from .keypoints import Keypoint, keypoint_output, read_keypoints
from .masks import Segment, find_map, read_masks
from .scene import Output, Scene

READINGS = ("yolo", "keypoints", "masks")


@dataclass(kw_only=True)
class Readings:
    """What the outputs show. A reading that does not apply is None."""

    detections: list[Detection] | None = None
    keypoints: list[Keypoint] | None = None
    segments: list[Segment] | None = None
    class_map: np.ndarray | None = None  # the class of each pixel, if there are segments
    events: list[Event] | None = None
    event_output: Output | None = None  # whose scores the events come from
    suggestion: str | None = None  # the likely reading, if none was named or declared


def read_outputs(scene: Scene, reading: str | None, top: int | None) -> Readings:
    """Rank the outputs that score classes, and find all else that they show."""
    found = Readings()
    reading = reading or _declared_reading(scene)
    if reading == "yolo":
        found.detections, found.keypoints = yolo.read_yolo(scene)
    elif reading == "keypoints":
        found.keypoints = read_keypoints(scene)
    elif reading == "masks":
        found.class_map, found.segments = read_masks(scene)
    elif parts := detector_outputs(scene):
        found.detections = read_detections(scene, parts)
    else:
        found.suggestion = _likely_reading(scene)
    for output in score_vectors(scene):
        count = output.window_shape[-1]
        names = scene.labels(output, count) if count > 1 or scene.sample.timing else None
        if count > 1:
            output.top = rank(output, names, top)
            scene.used.add("top")
        if scene.sample.timing and found.events is None:
            found.events, found.event_output = read_events(scene, output, names), output
    return found


def _declared_reading(scene: Scene) -> str | None:
    if yolo.is_declared(scene):
        return "yolo"
    return "masks" if (found := find_map(scene)) and found.is_declared(scene) else None


def _likely_reading(scene: Scene) -> str | None:
    if not any(layout.is_large and layout.axes != "HW" for layout, _ in scene.pictures.values()):
        return None
    if yolo.is_likely(scene):
        return "yolo"
    if keypoint_output(scene):
        return "keypoints"
    return "masks" if (found := find_map(scene)) and found.values.shape[2] != 3 else None
