"""Pictures to tensors."""

import math
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...backends import Shape
from .arrays import decoding
from .ports import Port
from .preparation import OptionNeededError, Preparation

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_WORDS = {"1": "one-bit", "L": "grey", "P": "palette", "I;16": "16-bit grey"}  # for Pillow's terse modes


def open_picture(path: str) -> Image.Image:
    """The picture in a file, upright."""
    with decoding(path):
        try:
            with Image.open(path) as image:
                if image.format == "EPS":
                    raise ValueError("PostScript is a program, which is never run")
                return ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            raise ValueError("it is not a picture, nor named .npy, .npz, .csv, .txt, .bin or .wav") from None


class Layout(NamedTuple):
    """How a tensor holds a picture. A size of -1 is open."""

    height: int
    width: int
    channels: int
    axes: str  # "HWC", "CHW" or "HW"


def find_layout(shape: Shape) -> Layout | None:
    """The layout of one picture in this shape, which may have a batch axis and a channel axis."""
    if len(shape) > 2 and shape[0] in (1, -1) and shape not in ((-1, -1, 1), (-1, -1, 3)):
        return find_layout(shape[1:])
    if len(shape) == 2:
        return None if 1 in shape else Layout(shape[0], shape[1], 1, "HW")
    for channels in ((1, 3), (4,)) if len(shape) == 3 else ():
        if shape[2] in channels:
            return Layout(shape[0], shape[1], shape[2], "HWC")
        if shape[0] in channels:
            return Layout(shape[1], shape[2], shape[0], "CHW")
    return None


def _input_layout(port: Port) -> Layout:
    """The layout of an input. One that takes its pixels in a row is taken to hold a square picture."""
    layout = find_layout(port.open_shape)
    for channels in (1, 3) if layout is None and port.size in port.shape else ():
        side = math.isqrt(port.size // channels)
        if side > 3 and side * side * channels == port.size:
            layout = Layout(side, side, channels, "HWC")
    if layout is None or port.dtype.kind not in "iuf":
        raise ValueError(f"{port} does not have the shape of a picture")
    return layout


class ImageReader:
    """Fits pictures to one input."""

    def __init__(self, port: Port, preparation: Preparation) -> None:
        self.port, self.layout = port, _input_layout(port)
        self.mean, self.std, self.is_codes, self.explanation = _pixel_scaling(port, preparation)
        if {self.mean.size, self.std.size} - {1, self.layout.channels} or not self.std.all():
            raise OptionNeededError(f"{port} needs a mean and a nonzero std, for all channels or for each")
        self.wraps = preparation.raw and port.dtype == np.int8
        self.table: np.ndarray | None = None  # the tensor's value for each byte, if all channels agree
        with suppress(ValueError):
            warnings: list[str] = []
            table = self._encode(np.arange(256, dtype=np.uint8)[:, None], warnings)
            self.table = table.ravel() if table.shape == (256, 1) and not warnings else None

    def from_picture(self, image: Image.Image, notes: list[str]) -> np.ndarray:
        """A picture of any size and mode as the input's tensor."""
        height, width, channels, axes = self.layout
        mode, old_size = _MODES[channels], image.size
        size = (old_size[0] if width < 0 else width, old_size[1] if height < 0 else height)
        notes += _describe(old_size, image.mode, size, mode), self.explanation
        if image.mode != mode or "transparency" in image.info:
            image = _convert(image, mode, notes)
        if old_size != size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        if image.mode == mode:
            pixels = np.ndarray((size[1], size[0], channels), np.uint8, image.tobytes())
        else:  # deep grey, so the colours are alike and there is no transparency
            pixels = np.dstack(
                [np.asarray(image)] * min(channels, 3) + [np.full(size[::-1], 255)] * (channels == 4)
            )
        values = self._encode(pixels, notes)
        if axes == "CHW":
            values = values.transpose(2, 0, 1)
        if min(height, width) > 0 and values.size == self.port.size:
            return values.reshape(self.port.shape)
        return self.port.fit(values[..., 0] if axes == "HW" else values)

    def from_pixels(self, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
        """Pixels of 0..255, already in the input's shape, as its tensor."""
        notes.append(self.explanation)
        if self.layout.axes == "CHW":
            return np.moveaxis(self._encode(np.moveaxis(pixels, -3, -1), notes), -1, -3)
        return self._encode(pixels.reshape(-1, self.layout.channels), notes).reshape(pixels.shape)

    def _encode(self, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
        if self.table is not None and pixels.dtype == np.uint8:
            return self.table.take(pixels)
        if self.wraps:
            return pixels.astype(np.uint8).view(np.int8)
        values = (pixels - self.mean) / self.std
        if self.port.dtype.kind != "f" and (self.is_codes or not self.port.quantization):
            values = np.rint(values)
        # White commonly lands one code past the end, as 1.0 does at scale 1/128: no cause for alarm.
        return self.port.encode(values, notes, raw=self.is_codes, slack=1)


@lru_cache(maxsize=1)
def _describe(size: Shape, mode: str, new_size: Shape, new_mode: str) -> str:
    old, new = (
        f"{width}x{height} {_WORDS.get(name, name)}"
        for (width, height), name in [(size, mode), (new_size, new_mode)]
    )
    return f"{old} picture" + f" as {new}" * (new != old)


def _pixel_scaling(port: Port, preparation: Preparation) -> tuple[np.ndarray, np.ndarray, bool, str]:
    """Mean and std for pixels of 0..255, whether they give codes and not real values, and how to say so."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    if preparation.raw:
        return np.zeros(1), np.ones(1), True, "the pixels' bytes as they are"
    if preparation.pixel_range:
        low, high = preparation.pixel_range
        mean, std, origin = (255 * low / (low - high),), (255 / (high - low),), "--range"
    elif preparation.mean or preparation.std:
        mean, std, origin = preparation.mean or (0,), preparation.std or (1,), "--mean and --std"
    elif port.metadata.mean and port.metadata.std:
        mean, std, origin = port.metadata.mean, port.metadata.std, "the model's metadata"
    elif port.dtype in (np.int8, np.uint8):
        black = np.iinfo(port.dtype).min
        return np.array([-float(black)]), np.ones(1), True, f"black to white as codes {black}..{black + 255}"
    else:
        raise OptionNeededError(
            f"the model does not say what pixel values {port} expects: give --range 0:1, -1:1 or 0:255"
        )
    with np.errstate(all="ignore"):
        span = f"{-mean[0] / np.float64(std[0]) + 0:.4g}..{(255 - mean[0]) / np.float64(std[0]):.4g}"
    return np.array(mean, float), np.array(std, float), False, f"black to white as {span}, from {origin}"


def _convert(image: Image.Image, mode: str, notes: list[str]) -> Image.Image:
    """The picture in this mode. Deep grey keeps its precision, as floats of 0..255."""
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32), posinf=0)
        depths = (1, 255, 65535) if image.mode == "F" else (65535, 2**31 - 1)
        white = next((depth for depth in depths if values.max() <= depth), float(values.max()))
        notes.append(f"{white} taken as white")
        return Image.fromarray((values.clip(0) * 255.0 / white).astype(np.float32))
    if image.has_transparency_data and mode != "RGBA":
        notes.append("transparency shown over white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)
