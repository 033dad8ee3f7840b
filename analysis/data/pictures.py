"""Pictures to tensors."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ...backends import Shape
from .arrays import reading_file
from .pixels import RANGE_SLACK, find_layout, input_layout, is_letterboxed, letterbox, pixel_scaling
from .ports import Port
from .preparation import OptionError, Preparation

LETTERBOX_GREY = 114
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_SAVE_AS = {  # what phones and spreadsheets write by default
    **dict.fromkeys([".heic", ".heif"], ".jpg or .png"),
    **dict.fromkeys([".m4a", ".aac", ".amr", ".caf", ".3gp", ".webm"], ".wav or .flac"),
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers"], ".csv"),
}
_WORDS = {"1": "one-bit", "L": "grey", "P": "palette", "I;16": "16-bit grey"}  # for Pillow's terse modes


def open_picture(path: Path) -> Image.Image:
    """The picture in a file, upright."""
    with reading_file(path):
        try:
            with Image.open(path) as image:
                if image.format == "EPS":
                    raise ValueError("PostScript is a program, which is never run")
                return ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            problem = "it is not a picture, nor named .npy, .npz, .csv, .txt, .bin or .wav"
            if other := _SAVE_AS.get(path.suffix.lower()):
                problem = f"minirt does not read {path.suffix} files: save it as {other}"
            raise ValueError(problem) from None


class ImageReader:
    """Fits pictures to one input."""

    def __init__(self, port: Port, preparation: Preparation) -> None:
        if not (layout := input_layout(port)):
            raise ValueError(f"{port} does not have the shape of a picture")
        self.port, self.layout = port, layout
        self.mean, self.std, self.gives_codes, self.explanation = pixel_scaling(port, preparation)
        if {self.mean.size, self.std.size} - {1, layout.channels} or not self.std.all():
            raise OptionError(f"{port} needs a mean and a nonzero std, for all channels or for each")
        self.is_letterboxed = is_letterboxed(port, preparation)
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
        old, new = _describe(old_size, image.mode), _describe(size, mode)
        notes += [f"{old} picture" if new == old else f"{old} picture as {new}", self.explanation]
        if image.mode != mode or "transparency" in image.info:
            image = _convert(image, mode, notes)
        if old_size != size:
            image = self._resize(image, size, notes)
        if image.mode == mode:
            pixels = np.ndarray((size[1], size[0], channels), np.uint8, image.tobytes())
        else:  # 16-bit or float grey, which is repeated in each colour and is opaque
            grey, opaque = np.asarray(image), np.full(size[::-1], 255)
            pixels = np.dstack([grey, grey, grey, opaque][:channels])
        values = self._encode(pixels, notes)
        if axes == "CHW":
            values = values.transpose(2, 0, 1)
        if min(height, width) > 0 and values.size == self.port.size:
            return values.reshape(self.port.shape)
        return self.port.fit(values[..., 0] if axes == "HW" else values)

    def _resize(self, image: Image.Image, size: tuple[int, int], notes: list[str]) -> Image.Image:
        corner, inner = letterbox(image.size, size) if self.is_letterboxed else ((0, 0), size)
        image = image.resize(inner, Image.Resampling.BILINEAR)
        if inner == size:
            return image
        notes.append("letterboxed")
        frame = Image.new("L", size, LETTERBOX_GREY).convert(image.mode)
        frame.paste(image, corner)
        return frame

    def from_pixels(self, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
        """An array of 0..255 as the tensor. One of another size or layout is fitted as a picture is."""
        is_photo = self.layout.is_large or self.layout.channels == 3
        if is_photo and not self.port.fits(pixels.shape) and (image := _as_picture(pixels, self.port.size)):
            return self.from_picture(image, notes)
        pixels = self.port.fit(pixels)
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
        if self.port.dtype.kind != "f" and (self.gives_codes or not self.port.quantization):
            values = np.rint(values)
        # White often lies just past the highest code, as 1.0 does at scale 1/128, which needs no warning.
        return self.port.encode(values, notes, raw=self.gives_codes, slack=RANGE_SLACK)


def _describe(size: Shape, mode: str) -> str:
    return f"{size[0]}x{size[1]} {_WORDS.get(mode, mode)}"


def _as_picture(pixels: np.ndarray, input_size: int) -> Image.Image | None:
    """The picture in an array, or None if the array may be a table or a batch of flat samples."""
    if not (layout := find_layout(pixels.shape)) or not pixels.size:
        return None
    if layout.axes == "HW" and (pixels.dtype != np.uint8 or layout.width == input_size):
        return None
    height, width, channels, axes = layout
    pixels = np.moveaxis(pixels, -3, -1) if axes == "CHW" else pixels
    data = pixels.round().astype(np.uint8).tobytes()
    return Image.frombytes(_MODES[channels], (width, height), data)


def to_rgb(image: Image.Image) -> Image.Image:
    """A picture of any mode in 8-bit colour, converted as it is for an input."""
    return _convert(image, "RGB", []).convert("RGB")


def _convert(image: Image.Image, mode: str, notes: list[str]) -> Image.Image:
    """The picture in this mode. Grey of over 8 bits keeps its precision, as floats of 0..255."""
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
