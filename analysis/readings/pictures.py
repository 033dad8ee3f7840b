"""Tensors that are pictures in their own right."""

import numpy as np
from PIL import Image

from ..data.pixels import PictureLayout


def tensor_picture(values: np.ndarray, layout: PictureLayout) -> tuple[Image.Image, str]:
    """The picture in a tensor, and how its values were scaled."""
    values = np.nan_to_num(np.moveaxis(values, -3, -1) if layout.axes == "CHW" else values)
    low, high = _shown_range(values)
    pixels = np.rint((values.astype(float) - low) * 255 / (high - low)).clip(0, 255).astype(np.uint8)
    pixels = pixels.reshape(layout[:2] if layout.channels == 1 else layout[:3])
    return Image.fromarray(pixels), f"{low:.4g}..{high:.4g} as black to white"


def _shown_range(values: np.ndarray) -> tuple[float, float]:
    """The first usual pixel range that about holds these values, or else their own."""
    if values.dtype in (np.int8, np.uint8):
        return np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    least, most = float(values.min()), float(values.max())
    for low, high in ((0, 1), (-1, 1), (0, 255)):
        if low - 0.02 * high <= least and most <= 1.02 * high and (high == 1 or most > 16):
            return low, high
    return least, most if most > least else least + max(1, abs(least))
