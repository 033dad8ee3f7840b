"""Segmentations: a class for each pixel."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data.labels import labels_for
from .scene import Output, Scene, label_of

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Segment:
    """One class of a segmentation."""

    index: int
    label: str | None
    share: float  # of the picture


class OutputMap(NamedTuple):
    """An output as rows, columns and channels."""

    output: Output
    values: np.ndarray

    @property
    def holds_indices(self) -> bool:
        return self.values.shape[2] == 1 and self.values.dtype.kind in "biu"

    def is_declared(self, scene: Scene) -> bool:
        """Whether its operator gives classes, or there is a label for each of its channels."""
        if self.holds_indices:
            return self.output.meaning == "classes"
        return bool(labels_for(self.output.port, self.values.shape[2], scene.given_labels, []))


def find_map(scene: Scene, any_size: bool = False) -> OutputMap | None:
    """The first output that covers an input picture, with its channels last or first or with none."""
    for output in scene.outputs:
        values = output.real
        if not scene.pictures or not values.size or values.dtype.kind not in "biuf":
            continue
        values = values[0] if values.ndim > 2 and len(values) == 1 else values
        views = [values[..., None]] if values.ndim == 2 else []
        views += [values, np.moveaxis(values, 0, -1)] if values.ndim == 3 else []
        if all(layout.axes == "CHW" for layout, _ in scene.pictures.values()):
            views.reverse()
        for view in views:
            if scene.covers_an_input(*view.shape[:2]):
                return OutputMap(output, view)
        if any_size and views and min(views[0].shape[:2]) > 1:
            return OutputMap(output, views[0])
    return None


def read_masks(scene: Scene) -> tuple[np.ndarray, list[Segment]]:
    """Each pixel's class, and the classes by their share. A lone score is that of class 1."""
    if not (found := find_map(scene) or find_map(scene, any_size=True)):
        raise ValueError(
            f"--as masks needs an input picture and a map of it, and the outputs are {scene.shapes}"
        )
    output, values = found
    if found.holds_indices:
        classes, names = values[..., 0].astype(int), scene.any_labels(output)
        if scene.given_labels and classes.max() >= len(names):
            raise ValueError(
                f"there are {len(names)} labels, and output '{output.name}' has class {classes.max()}"
            )
    elif values.shape[2] == 1:
        classes = (values[..., 0] > scene.threshold(DEFAULT_THRESHOLD)).astype(int)
        names = scene.labels(output, 2) or scene.labels(output, 1) or []
        names = ["background", *names] if len(names) == 1 else names
    else:
        classes, names = values.argmax(axis=2), scene.labels(output, values.shape[2]) or []
    indices, counts = (each.tolist() for each in np.unique(classes, return_counts=True))
    segments = [
        Segment(x, label_of(x, names), n / classes.size) for x, n in zip(indices, counts, strict=True)
    ]
    return classes, sorted(segments, key=lambda segment: -segment.share)
