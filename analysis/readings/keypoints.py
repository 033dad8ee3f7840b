"""Keypoints, laid out as MoveNet gives them."""

from dataclasses import dataclass

import numpy as np

from .scene import Output, Scene, label_of

DEFAULT_THRESHOLD = 0.3
_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
BODY_POINTS = ["nose", *(f"{side} {part}" for part in _PAIRED for side in ("left", "right"))]  # COCO's 17
MULTIPOSE_ROW = 3 * len(BODY_POINTS) + 5  # a body's points, then its box and its score


@dataclass(frozen=True)
class Keypoint:
    """One point of one body."""

    body: int
    index: int
    label: str | None
    score: float
    point: list[float]  # x and y, in the photo's pixels


def keypoint_output(scene: Scene) -> Output | None:
    """The first output shaped as [1, points, 3], [1, bodies, points, 3] or [1, bodies, 56]."""
    for output in scene.outputs:
        shape = output.window_shape
        is_picture = len(shape) > 2 and scene.covers_an_input(*shape[-3:-1])
        has_points = len(shape) > 1 and shape[-1] == 3 and not is_picture
        has_bodies = len(shape) == 3 and shape[-1] == MULTIPOSE_ROW
        if output.port.is_real and output.values.size and (has_points or has_bodies):
            return output
    return None


def read_keypoints(scene: Scene) -> list[Keypoint]:
    """The points above the threshold, from rows of y, x and score that run from 0 to 1."""
    if not (output := keypoint_output(scene)):
        raise ValueError(f"--as keypoints needs rows of y, x and score, and the outputs are {scene.shapes}")
    if output.window_shape[-1] == MULTIPOSE_ROW:
        points = output.real[..., :-5].reshape(-1, len(BODY_POINTS), 3)
    else:
        points = output.real.reshape(-1, *output.window_shape[-2:])
    if (abs(points - 0.5) > 1.5).any():
        raise ValueError(
            f"--as keypoints needs y, x and score from 0 to 1, and '{output.name}' is far outside"
        )
    names, threshold = scene.labels(output, points.shape[1]), scene.threshold(DEFAULT_THRESHOLD)
    return to_keypoints(points[..., [1, 0, 2]], names, threshold, scene)


def to_keypoints(
    points: np.ndarray, names: list[str] | None, threshold: float, scene: Scene
) -> list[Keypoint]:
    """Keypoints in the photo, from x, y and score by body and point."""
    if not names and points.shape[1] == len(BODY_POINTS):
        scene.notes.append("17 keypoints are named and joined as the COCO data set's body points")
        names = BODY_POINTS
    pixels = scene.in_photo(points[..., :2])
    is_kept = (points[..., 2] > threshold) & np.isfinite(pixels).all(axis=2)
    return [
        Keypoint(body, at, label_of(at, names), float(points[body, at, 2]), pixels[body, at].tolist())
        for body, at in np.argwhere(is_kept).tolist()
    ]
