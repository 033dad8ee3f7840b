"""Which tensors hold pictures, and which values stand for their pixels."""

import math
from typing import NamedTuple

import numpy as np

from ...backends import Shape
from ...schema.metadata import ultralytics_metadata
from .ports import Port
from .preparation import OptionError, Preparation

USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127))
RANGE_SLACK = 5  # codes by which a calibrated range may miss a usual one
SMALLEST_SIDE = 8  # a tensor with a shorter side is more often a window of sensor readings than a picture
LETTERBOXED_TASKS = ("detect", "segment", "pose", "obb")


class PictureLayout(NamedTuple):
    """How a tensor holds a picture. A size of -1 is open."""

    height: int
    width: int
    channels: int
    axes: str  # "HWC", "CHW" or "HW"

    @property
    def is_large(self) -> bool:
        return all(side < 0 or side >= SMALLEST_SIDE for side in (self.height, self.width))


def find_layout(shape: Shape) -> PictureLayout | None:
    """The layout of one picture in this shape, which may have a batch axis and a channel axis."""
    if len(shape) > 2 and shape[0] in (1, -1) and shape not in ((-1, -1, 1), (-1, -1, 3)):
        return find_layout(shape[1:])
    if len(shape) == 2:
        return None if 1 in shape else PictureLayout(shape[0], shape[1], 1, "HW")
    for channels in ((1, 3), (4,)) if len(shape) == 3 else ():
        if shape[2] in channels:
            return PictureLayout(shape[0], shape[1], shape[2], "HWC")
        if shape[0] in channels:
            return PictureLayout(shape[1], shape[2], shape[0], "CHW")
    return None


def input_layout(port: Port) -> PictureLayout | None:
    """The layout of an input. One that takes its pixels in a row is taken to hold a square picture."""
    is_batch_of_rows = len(port.shape) == 2 and port.shape[0] == 1 and port.open_shape[1] > 0
    layout = None if is_batch_of_rows else find_layout(port.open_shape)
    for channels in (1, 3) if layout is None and port.size in port.shape else ():
        side = math.isqrt(port.size // channels)
        if side > 3 and side * side * channels == port.size:
            layout = PictureLayout(side, side, channels, "HWC")
    return layout if port.dtype.kind in "iuf" else None


def is_letterboxed(port: Port, preparation: Preparation) -> bool:
    """Whether pictures keep their proportions in this input, as Ultralytics' detectors are trained on."""
    return preparation.letterbox or ultralytics_metadata(port.model).get("task") in LETTERBOXED_TASKS


def letterbox(size: Shape, frame: Shape) -> tuple[tuple[int, int], tuple[int, int]]:
    """The corner and the size, x first, of a picture that is centred in a frame and as large as fits."""
    ratio = min(frame[0] / size[0], frame[1] / size[1])
    width, height = (max(round(side * ratio), 1) for side in size)
    return ((frame[0] - width) // 2, (frame[1] - height) // 2), (width, height)


def holds_pixels(array: np.ndarray, port: Port, layout: PictureLayout, preparation: Preparation) -> bool:
    """Whether an array is pixels of 0..255, not the input's own values. The docs list the cases."""
    if array.dtype == np.uint8 and not preparation.scales_pixels:
        if port.dtype == np.uint8:  # codes and pixels are the same thing, unless the range is unusual
            return layout.is_large and len(port.shape) > 3 and not _usual_range(port)
        return (port.is_real or port.dtype == np.int8) and (layout.is_large or array.ndim > 1)
    if array.dtype.kind not in "iuf" or array.dtype == port.dtype == np.int8 or preparation.raw:
        return False
    if not (array.size and array.min() >= 0 and (brightest := float(array.max())) <= 255):
        return False
    if preparation.scales_pixels:
        return brightest > 1 or _is_whole(array)
    if not (layout.is_large or layout.channels == 3) or (array.dtype == port.dtype and port.quantization):
        return False
    if port.metadata.mean and all(port.metadata.std or [0]):
        highest = (255 - port.metadata.mean[0]) / port.metadata.std[0]
    elif port.quantization:
        highest = port.real_range[1]
    else:
        return layout.is_large and port.is_real and array.dtype.kind != "f" and brightest > 1
    # Real values may overshoot the input's range a little, but they are seldom all whole.
    return brightest > 16 * highest or (brightest > 2 * highest and _is_whole(array))


def _is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool((array == array.round()).all())


class Scaling(NamedTuple):
    """A pixel of 0..255 becomes (pixel - mean) / std, which is a real value or else a code."""

    mean: np.ndarray
    std: np.ndarray
    gives_codes: bool
    explanation: str


def pixel_scaling(port: Port, preparation: Preparation) -> Scaling:
    """What pixels become in this input: by the options, else by the metadata, else by a usual range."""
    if preparation.raw:
        return Scaling(np.zeros(1), np.ones(1), True, "the pixels' bytes as they are")
    if preparation.pixel_range:
        return _from_range(preparation.pixel_range, "--range")
    if preparation.mean or preparation.std:
        return _from_moments(preparation.mean or (0,), preparation.std or (1,), "--mean and --std")
    if port.metadata.mean and port.metadata.std:
        return _from_moments(port.metadata.mean, port.metadata.std, "the model's metadata")
    if ultralytics_metadata(port.model) and port.is_real:
        return _from_range((0, 1), "Ultralytics' metadata")
    if not (usual := _usual_range(port)):
        problem, others = f"the model does not say what pixel values {port} expects", ""
        if port.quantization:
            problem += ", and its range of {:.4g}..{:.4g} does not show it".format(*port.real_range)
            others = ", or --mean and --std, or --raw for codes"
        raise OptionError(f"{problem}: give --range 0:1, -1:1 or 0:255{others}")
    if _codes_apart(port, usual) > 1.5:
        return _from_range(usual, "the input's range")
    black = np.iinfo(port.dtype).min
    return Scaling(
        np.array([-float(black)]), np.ones(1), True, f"black to white as codes {black}..{black + 255}"
    )


def _usual_range(port: Port) -> tuple[int, int] | None:
    """The usual range of pixel values that an 8-bit input covers, if any."""
    ranges = USUAL_RANGES if port.dtype in (np.int8, np.uint8) else ()
    return next((usual for usual in ranges if _codes_apart(port, usual) <= RANGE_SLACK), None)


def _codes_apart(port: Port, usual: tuple[int, int]) -> float:
    (low, high), (black, white) = port.real_range, usual
    return 255 * max(abs(low - black), abs(high - white)) / (white - black)


def _from_range(ends: tuple[float, ...], origin: str) -> Scaling:
    black, white = ends
    return _from_moments((255 * black / (black - white),), (255 / (white - black),), origin)


def _from_moments(mean: tuple[float, ...], std: tuple[float, ...], origin: str) -> Scaling:
    with np.errstate(all="ignore"):
        black, white = (np.array([0, 255]) - mean[0]) / std[0]
    explanation = f"black to white as {black:.4g}..{white:.4g}, from {origin}"
    return Scaling(np.array(mean, float), np.array(std, float), False, explanation)
