"""An output tensor as a picture."""

import io

import numpy as np
from PIL import Image

from ..analysis.graph.ports import Port
from ..analysis.inputs.images import find_layout


def png_bytes(codes: np.ndarray, port: Port, notes: list[str]) -> bytes | None:
    """An output as a PNG, if it is shaped like a picture, or like a map of classes or of their scores."""
    values, layout = port.decode(codes), find_layout(codes.shape)
    if layout is None and codes.ndim == 4 and codes.shape[0] == 1 and codes.size:
        values = values.argmax(axis=3)
        layout = find_layout(values.shape)
    if layout is None or not codes.size or codes.dtype.kind not in "biuf":
        return None
    height, width, channels, axes = layout
    if axes == "CHW":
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
