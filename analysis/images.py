"""Pictures to tensors, and tensors to pictures."""

import io
import math
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .arrays import decoding
from .ports import OptionNeededError, Port, Shape
from .preparation import Preparation

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


class Layout(NamedTuple):
    """How a tensor holds a picture. A size of -1 is open."""

    height: int
    width: int
    channels: int
    channels_first: bool = False


def find_layout(shape: Shape) -> Layout | None:
    """The layout of one picture in this shape: with or without a batch axis, and a channel axis."""
    if len(shape) > 2 and shape[0] in (1, -1) and (len(shape) > 3 or shape[2] not in (1, 3) or shape[0] == 1):
        return find_layout(shape[1:])
    if len(shape) == 2:
        return None if 1 in shape else Layout(shape[0], shape[1], 1)
    for channels in ((1, 3), (4,)) if len(shape) == 3 else ():
        if shape[2] in channels:
            return Layout(*shape)
        if shape[0] in channels:
            return Layout(shape[1], shape[2], shape[0], channels_first=True)
    return None


def _flat_layout(size: int) -> Layout | None:
    """A square picture of this many values, for models that take their pixels in one row."""
    sides = {channels: math.isqrt(size // channels) for channels in (1, 3)}
    return next(
        (Layout(side, side, n) for n, side in sides.items() if side > 3 and side * side * n == size), None
    )


class ImageReader:
    """Fits pictures to one input."""

    def __init__(self, port: Port, preparation: Preparation) -> None:
        is_flat = port.size == max(port.shape, default=0) and port.open_shape.count(-1) < 2
        layout = _flat_layout(port.size) if is_flat else find_layout(port.open_shape)
        if layout is None or port.dtype.kind not in "iuf":
            raise OptionNeededError(f"{port} does not have the shape of a picture")
        self.port, self.layout = port, layout
        self.mean, self.std, self.is_codes, self.explanation = _pixel_scaling(port, preparation)
        if {np.size(self.mean), np.size(self.std)} - {1, layout.channels} or not np.all(self.std):
            raise OptionNeededError(
                f"{port} needs one mean and one nonzero std, or {layout.channels} of each"
            )
        self.wraps = preparation.raw and port.dtype == np.int8

    def read(self, path: str, notes: list[str]) -> np.ndarray:
        """A picture file as the input's tensor."""
        with decoding(path):
            try:
                with Image.open(path) as image:
                    if image.format == "EPS":
                        raise ValueError("PostScript is a program, which is never run")
                    return self.fit(ImageOps.exif_transpose(image), notes)
            except UnidentifiedImageError:
                raise ValueError(
                    "it is not a picture, nor named .npy, .npz, .csv, .txt, .bin or .wav"
                ) from None

    def fit(self, image: Image.Image, notes: list[str]) -> np.ndarray:
        """A decoded picture as the input's tensor."""
        height, width, channels, channels_first = self.layout
        size = (image.width if width < 0 else width, image.height if height < 0 else height)
        mode = _MODES[channels]
        notes.append(f"{image.width}x{image.height} {image.mode} picture as {size[0]}x{size[1]} {mode}")
        notes.append(self.explanation)
        resized = _convert(image, mode, notes).resize(size, Image.Resampling.BILINEAR)
        pixels = np.asarray(resized).reshape(size[1], size[0], -1)
        if resized.mode == "F":  # deep grey, so the colours are alike and there is no transparency
            pixels = np.dstack([pixels] * min(channels, 3) + [np.full_like(pixels, 255)] * (channels == 4))
        values = self._encode(pixels, notes)
        values = values.transpose(2, 0, 1) if channels_first else values
        return self.port.fit(
            np.ascontiguousarray(
                values.squeeze(2)
                if self.port.open_shape[-1] != 1 and channels == 1 and not channels_first
                else values
            )
        )

    def from_pixels(self, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
        """Pixels of 0..255, already in the input's shape, as its tensor."""
        notes.append(self.explanation)
        if self.layout.channels_first:
            return np.moveaxis(self._encode(np.moveaxis(pixels, -3, -1), notes), -1, -3)
        return self._encode(pixels.reshape(-1, self.layout.channels), notes).reshape(pixels.shape)

    def _encode(self, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
        if self.wraps:
            return pixels.astype(np.uint8).view(np.int8)
        values = (pixels - self.mean) / self.std
        if self.port.dtype.kind != "f" and (self.is_codes or not self.port.quantization):
            values = np.rint(values)
        # White commonly lands one code past the end, as 1.0 does at scale 1/128: no cause for alarm.
        return self.port.encode(values, notes, raw=self.is_codes, slack=1)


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
        values = np.asarray(image, np.float32)
        depths = (1, 255, 65535) if image.mode == "F" else (65535, 2**31 - 1)
        white = next((depth for depth in depths if values.max() <= depth), float(values.max()))
        notes.append(f"{white} taken as white")
        return Image.fromarray((values.clip(0) * 255.0 / white).astype(np.float32))
    if image.has_transparency_data and mode != "RGBA":
        notes.append("transparency shown over white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image.convert("RGB") if image.mode == "LAB" else image).convert(mode)


def png_bytes(codes: np.ndarray, port: Port, notes: list[str]) -> bytes | None:
    """An output as a PNG, if it is shaped like a picture, or like a map of classes or of their scores."""
    values, layout = port.decode(codes), find_layout(codes.shape)
    if layout is None and codes.ndim == 4 and codes.shape[0] == 1 and codes.size:
        values = values.argmax(axis=3)
        layout = find_layout(values.shape)
    if layout is None or not codes.size or codes.dtype.kind not in "biuf":
        return None
    height, width, channels, channels_first = layout
    if channels_first:
        values = np.moveaxis(values.reshape(channels, height, width), 0, 2)
    values = np.nan_to_num(values.reshape(height, width, channels))
    if values.dtype.kind in "iu" and values.itemsize > 1 and channels == 1:
        notes.append("a colour for each class")
        pixels = values % 256 * np.array([97, 151, 211]) % 256
    else:
        low, high = _shown_range(values)
        notes.append(f"{low:.4g}..{high:.4g} as black to white")
        pixels = np.rint((values.astype(float) - low) * 255 / (high - low)).clip(0, 255)
    picture = io.BytesIO()
    Image.fromarray((pixels[..., 0] if pixels.shape[2] == 1 else pixels).astype(np.uint8)).save(
        picture, "png"
    )
    return picture.getvalue()


def _shown_range(values: np.ndarray) -> tuple[float, float]:
    """The first usual pixel range that about holds these values, or else their own."""
    if values.dtype in (np.int8, np.uint8):
        return np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    least, most = float(values.min()), float(values.max())
    for low, high in ((0, 1), (-1, 1), (0, 255)):
        if low - 0.02 * high <= least and most <= 1.02 * high and (high == 1 or most > 16):
            return low, high
    return least, most if most > least else least + max(1, abs(least))
