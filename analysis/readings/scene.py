"""What every reading starts from: a run's outputs, the photo behind them, and the user's options."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...backends import Shape
from ..data.labels import labels_for, stored_labels
from ..data.pixels import PictureLayout, find_layout, is_letterboxed, letterbox
from ..data.ports import Port
from ..data.preparation import Preparation
from ..data.reader import is_picture_file
from ..data.samples import Sample
from ..graph.nodes import StoredNode, nodes

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Score:
    """One class of a score vector."""

    index: int
    label: str | None
    score: float


@dataclass
class Output:
    """One output. With several windows, its arrays gain a first axis that counts them."""

    port: Port
    values: np.ndarray  # as the model gives them: codes, if the tensor is quantized
    window_shape: Shape  # the shape that one invocation gives
    top: list[Score] | None = None  # the best classes, if this is a score vector

    @property
    def name(self) -> str:
        return self.port.name

    @cached_property
    def real(self) -> np.ndarray:
        """The values, dequantized."""
        return self.port.decode(self.values)

    @property
    def writer(self) -> StoredNode | None:
        """The operator that computes it, before any change of type or shape."""
        return self._origin[0]

    @property
    def meaning(self) -> str | None:
        """What its operator declares it to be, if anything."""
        node, position = self._origin
        meanings = node.registration.meanings if node else None
        return dict(enumerate(meanings.outputs)).get(position) if meanings else None

    @cached_property
    def _origin(self) -> tuple[StoredNode | None, int]:
        model, tensor = self.port.model, self.port.index
        for node in reversed(nodes(model, model.subgraphs[self.port.subgraph])):
            if tensor in node.writes:
                if node.registration.role not in ("conversion", "reshape"):
                    return node, node.writes.index(tensor)
                tensor = node.data
        return None, 0


@dataclass
class Scene:
    """One sample and its outputs. `used` gathers the options that took effect."""

    sample: Sample
    preparation: Preparation
    outputs: list[Output]
    given_labels: list[str] | None
    given_threshold: float | None
    notes: list[str]
    used: set[str] = field(default_factory=set)

    @property
    def shapes(self) -> list[list[int]]:
        return [list(output.window_shape) for output in self.outputs]

    def threshold(self, default: float) -> float:
        self.used.add("threshold")
        return default if self.given_threshold is None else self.given_threshold

    def labels(self, output: Output, count: int) -> list[str] | None:
        """The names of an output's classes, if there are as many."""
        if names := labels_for(output.port, count, self.given_labels, self.notes):
            self.used.add("labels")
        return names

    def any_labels(self, output: Output) -> list[str]:
        """The names for an output whose number of classes is unknown."""
        self.used.add("labels")
        return self.given_labels or stored_labels(output.port, self.notes) or []

    @cached_property
    def pictures(self) -> dict[Port, tuple[PictureLayout, np.ndarray]]:
        """The inputs that are shaped like a picture. A recording has none."""
        pairs = () if self.sample.timing else zip(self.sample.steps, self.sample.first, strict=True)
        single = ((port, array) for port, array in pairs if not _is_batch(port, array))
        return {port: (layout, array) for port, array in single if (layout := find_layout(array.shape))}

    @property
    def _first_picture(self) -> tuple[Port, PictureLayout, np.ndarray]:
        for port, (layout, array) in self.pictures.items():
            return port, layout, array
        raise ValueError("boxes, keypoints and masks lie in a picture, and no input is shaped like one")

    @property
    def input_size(self) -> tuple[int, int]:
        """The width and height of the first input picture."""
        layout = self._first_picture[1]
        return layout.width, layout.height

    @cached_property
    def photo(self) -> "Image":
        """The first input picture: upright and at its own size if it is a file, else as the model saw it."""
        from ..data.pictures import open_picture, to_rgb
        from .pictures import tensor_picture

        port, layout, array = self._first_picture
        given = self.sample.sources.get(port)
        if given and is_picture_file(given.source):
            return to_rgb(open_picture(Path(given.origin)))
        return tensor_picture(port.decode(array), layout)[0].convert("RGB")

    def in_photo(self, points: np.ndarray) -> np.ndarray:
        """Pairs of x and y that run from 0 to 1 over the first input picture, in the photo's pixels."""
        points = points.astype(float)
        if is_letterboxed(self._first_picture[0], self.preparation):
            corner, size = letterbox(self.photo.size, self.input_size)
            points = (points * self.input_size - corner) / size
        return np.asarray(points * self.photo.size).round(2)

    def covers_an_input(self, height: int, width: int) -> bool:
        """Whether a map has an input picture's proportions, and at least a quarter of its height."""
        return any(
            4 * height >= x.height and abs(height * x.width - width * x.height) <= x.height
            for x, _ in self.pictures.values()
        )


def _is_batch(port: Port, array: np.ndarray) -> bool:
    """Whether the array's first axis counts samples, and so is not a picture's height."""
    return port.open_shape[:1] == (-1,) and -1 not in port.open_shape[1:] and len(array) > 1


def label_of(index: int, names: list[str] | None) -> str | None:
    return names[index] if names and 0 <= index < len(names) else None
