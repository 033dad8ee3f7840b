"""A run as a picture: what was found, drawn on the photo, or else an output that is a picture itself."""

import colorsys
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...schema import escape_controls
from ..data.labels import is_background
from ..data.pixels import find_layout
from .boxes import Detection
from .choose import Readings
from .keypoints import BODY_POINTS, Keypoint
from .masks import Segment, read_masks
from .pictures import tensor_picture
from .scene import Scene

SMALLEST_SIDE = 16  # of an output that is a picture in its own right, whatever the inputs are
MOST_IN_LEGEND, LONGEST_LABEL = 12, 40
MASK_OPACITY = 0.55
# Chains of COCO's points: the head, both arms by way of the shoulders, both legs, and the trunk's sides.
LIMBS = ((3, 1, 0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12))

Colour = tuple[int, int, int]


def draw(scene: Scene, found: Readings) -> Image.Image:
    """The picture that shows a run. Notes on how it was drawn are added to the scene's."""
    class_map, segments = found.class_map, found.segments
    if found.detections is None and found.keypoints is None and segments is None:
        if picture := _output_picture(scene):
            return picture
        if found.suggestion != "masks":
            likely = found.suggestion
            advice = f"if they are {likely}, give --as {likely}" if likely else "see --as"
            raise ValueError(
                f"no output is shaped like a picture among {scene.shapes}: {advice}, or save an .npz"
            )
        scene.notes.append(
            "the output covers the input picture and is no picture itself, so it is drawn as masks"
        )
        class_map, segments = read_masks(scene)
    canvas = _Canvas(scene.photo)
    if class_map is not None and segments:
        canvas.masks(class_map, segments)
    canvas.boxes(found.detections or [])
    canvas.keypoints(found.keypoints or [])
    return canvas.image


def _output_picture(scene: Scene) -> Image.Image | None:
    """The first output that is a grey or colour picture. Wide integers are class numbers, not pixels."""
    for output in scene.outputs:
        values, layout = output.real, find_layout(output.values.shape)
        may_be_pixels = values.dtype.kind in "fb" or values.dtype in (np.int8, np.uint8)
        if not (layout and values.size and may_be_pixels):
            continue
        if layout.channels == 4 and any(source.channels != 4 for source, _ in scene.pictures.values()):
            continue
        shorter, longer = sorted(layout[:2])
        has_channel_axis = layout.axes != "HW" or values.ndim > 3 or not scene.pictures
        is_large = has_channel_axis and shorter >= max(SMALLEST_SIDE, longer / 4)
        if is_large or scene.covers_an_input(*layout[:2]):
            picture, scaling = tensor_picture(values, layout)
            scene.notes.append(f"output '{output.name}' drawn with {scaling}")
            return picture
    return None


class _Canvas:
    """A copy of the photo, with lines and letters in proportion to its size."""

    def __init__(self, photo: Image.Image) -> None:
        self.image = photo.copy()
        self.pen = ImageDraw.Draw(self.image)
        self.line = max(round(max(photo.size) / 300), 1)
        self.font = ImageFont.load_default(max(max(photo.size) // 45, 10))
        self.text_height = round(self.font.getbbox("Ag")[3]) + self.line

    def boxes(self, detections: list[Detection]) -> None:
        for each in reversed(detections):  # the best comes last, and so on top
            left, top, right, bottom = each.box
            corners = (min(left, right), min(top, bottom), max(left, right), max(top, bottom))
            self.pen.rectangle(corners, outline=_colour(each.index), width=self.line)
            self._tag(left, top - self.text_height, f"{_name(each)} {each.score:.2f}", _colour(each.index))

    def keypoints(self, keypoints: list[Keypoint]) -> None:
        places = {(each.body, each.index): tuple(each.point) for each in keypoints}
        for body in {each.body for each in keypoints if each.label in BODY_POINTS}:
            for ends in (pair for limb in LIMBS for pair in pairwise(limb)):
                if all((body, end) in places for end in ends):
                    self.pen.line([places[body, end] for end in ends], _colour(body), self.line)
        radius = 2 * self.line
        for (body, _), (x, y) in places.items():
            self.pen.ellipse((x - radius, y - radius, x + radius, y + radius), _colour(body), "black")

    def masks(self, class_map: np.ndarray, segments: list[Segment]) -> None:
        """Tint each class but the background, which is class 0 unless that has another name."""
        tinted = [x for x in segments if not (is_background(x.label) if x.label else x.index == 0)]
        tints = np.zeros((*class_map.shape, 4), np.uint8)
        for segment in tinted:
            tints[class_map == segment.index] = (*_colour(segment.index), round(255 * MASK_OPACITY))
        overlay = Image.fromarray(tints).resize(self.image.size, Image.Resampling.BILINEAR)
        self.image.paste(overlay, mask=overlay)
        for row, segment in enumerate(segments[:MOST_IN_LEGEND]):
            colour = _colour(segment.index) if segment in tinted else (255, 255, 255)
            self._tag(0, row * self.text_height, f"{_name(segment)} {segment.share:.1%}", colour)

    def _tag(self, left: float, top: float, text: str, colour: Colour) -> None:
        """Text on a coloured ground, moved into the picture if it would stick out."""
        width = self.pen.textlength(text, self.font) + 2 * self.line
        left, top = max(min(left, self.image.width - width), 0), max(top, 0)
        self.pen.rectangle((left, top, left + width, top + self.text_height), colour)
        self.pen.text((left + self.line, top), text, "black", self.font)


def _name(item: Detection | Segment) -> str:
    return escape_controls(item.label or f"class {item.index}")[:LONGEST_LABEL]


def _colour(index: int) -> Colour:
    """A bright colour. Steps of the golden ratio keep the hues of neighbouring classes far apart."""
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + index * 0.618) % 1, 0.7, 1))
    return red, green, blue
