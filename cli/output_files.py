"""A run's outputs as an .npz, an .npy or a picture."""

import io

import numpy as np

from ..analysis.data.arrays import npy_bytes, npz_bytes
from ..analysis.run import Output
from .printing import note


def encode_outputs(suffix: str, outputs: list[Output]) -> bytes:
    """The file that has this ending."""
    if suffix == ".npz":
        arrays: dict[str, np.ndarray] = {}
        for position, output in enumerate(outputs):
            is_usable = output.name and output.name.isprintable() and output.name not in arrays
            arrays[output.name if is_usable else f"output_{position}"] = output.values
        return npz_bytes(arrays)
    if suffix == ".npy":
        if len(outputs) != 1:
            raise ValueError(f"an .npy holds one array, and the model has {len(outputs)} outputs: use .npz")
        return npy_bytes(outputs[0].values)
    for output in outputs:
        if picture := _png_bytes(output):
            return picture
    raise ValueError(f"no output is shaped like a picture: {[list(each.values.shape) for each in outputs]}")


def _png_bytes(output: Output) -> bytes | None:
    """An output as a PNG, if it is shaped like a picture, or like a map of classes or of their scores."""
    from PIL import Image

    from ..analysis.data.pictures import find_layout

    codes, values, layout = output.values, output.real, find_layout(output.real.shape)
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
        note(f"output '{output.name}' drawn with a colour for each class")
        pixels = values % 256 * np.array([97, 151, 211]) % 256
    else:
        low, high = _shown_range(values)
        note(f"output '{output.name}' drawn with {low:.4g}..{high:.4g} as black to white")
        pixels = np.rint((values.astype(float) - low) * 255 / (high - low)).clip(0, 255)
    picture, pixels = io.BytesIO(), pixels.astype(np.uint8)
    Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(picture, "png")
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
