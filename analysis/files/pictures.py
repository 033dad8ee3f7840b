"""Decoding picture files."""

import io
import os
from typing import Any, NamedTuple

from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from .arrays import unreadable

SMALL_FILE_BYTES = 2**16
_READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_PNG_ENDING = 16  # the pixel chunk's checksum, and the empty chunk that ends the file


class _Recipe(NamedTuple):
    """How Pillow decodes the files that start with this header."""

    header: bytes
    canvas: Image.Image  # of their mode and size
    codec: str
    offset: int
    arguments: Any

    def fits(self, data: bytes) -> bool:
        if self.codec != "zip":
            return data.startswith(self.header)
        pixel_bytes = max(len(data) - self.offset - _PNG_ENDING, 0)  # a PNG must have just one chunk of them
        return data.startswith(self.header + pixel_bytes.to_bytes(4) + b"IDAT")


class ImageDecoder:
    """Opens pictures, upright.

    Pillow spends most of its time on a small picture in parsing the header. A data set's files mostly share
    theirs, byte for byte, so such a file goes straight to the decoder that Pillow chose for the last one.
    """

    def __init__(self) -> None:
        self.recipe: _Recipe | None = None

    def open(self, path: str) -> Image.Image:
        """The picture in a file, valid until the next call."""
        try:
            descriptor = os.open(path, _READ_BYTES)  # a file object would cost more than a small picture does
            try:
                data, recipe = os.read(descriptor, SMALL_FILE_BYTES), self.recipe
                if not (recipe and len(data) < SMALL_FILE_BYTES and recipe.fits(data)):
                    return self._parse(data + io.FileIO(descriptor, closefd=False).readall())
            finally:
                os.close(descriptor)
            recipe.canvas.frombytes(data[recipe.offset :], recipe.codec, recipe.arguments)
            return recipe.canvas
        except Exception as error:
            raise unreadable(path, error) from error

    def _parse(self, data: bytes) -> Image.Image:
        stream = io.BytesIO(data)
        try:
            image = Image.open(stream)
        except UnidentifiedImageError:
            raise ValueError("it is not a picture, nor named .npy, .npz, .csv, .txt, .bin or .wav") from None
        if image.format == "EPS":
            raise ValueError("PostScript is a program, which is never run")
        self.recipe = _find_recipe(image, data, stream.tell()) if len(data) < SMALL_FILE_BYTES else None
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _find_recipe(image: ImageFile.ImageFile, data: bytes, header_size: int) -> _Recipe | None:
    """The recipe for a picture whose decoded pixels need nothing more: no palette, transparency or turn."""
    if image.format not in ("PNG", "JPEG", "BMP", "PPM") or image.mode not in ("L", "RGB") or not image.tile:
        return None
    codec, _, offset, arguments = image.tile[0]
    is_special = image.info.keys() & {"transparency", "interlace", "bbox"}
    if is_special or codec not in ("zip", "jpeg", "raw") or ExifTags.Base.Orientation in image.getexif():
        return None
    header = data[: offset - 8 if codec == "zip" else max(offset, header_size)]
    return _Recipe(header, Image.new(image.mode, image.size), codec, offset, arguments)
