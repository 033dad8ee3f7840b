"""A run's outputs as an .npz, an .npy or a picture."""

import io

import numpy as np

from ..analysis.data.arrays import npy_bytes, npz_bytes
from ..analysis.data.pixels import Layout, find_layout
from ..analysis.run import Output, RunResult
from .printing import note

SMALLEST_SIDE = 16  # of an output that is a picture in its own right, whatever the inputs are


def encode_outputs(suffix: str, result: RunResult) -> bytes:
    """The file that has this ending."""
    outputs = result.outputs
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
    sources = [layout for shape in result.input_shapes if (layout := find_layout(shape))]
    for output in outputs:
        if (values := _picture(output.real, sources)) is not None:
            return _png_bytes(output, np.nan_to_num(values))
    raise ValueError(
        f"no output is shaped like a picture or a segmentation: {[list(x.values.shape) for x in outputs]}; "
        "boxes and keypoints are not drawn, so save them as .npz"
    )


def _picture(values: np.ndarray, sources: list[Layout]) -> np.ndarray | None:
    """An output as rows, columns and channels, if it is a picture or a map of one of the input pictures."""

    def covers_a_source(height: int, width: int) -> bool:
        return any(
            4 * height >= x.height and abs(height * x.width - width * x.height) <= x.height for x in sources
        )

    if not values.size or values.dtype.kind not in "biuf":
        return None
    layout = find_layout(values.shape)
    if layout and (layout.channels < 4 or all(source.channels == 4 for source in sources)):
        height, width, channels, axes = layout
        shorter, longer = sorted((height, width))
        has_channel_axis = axes != "HW" or values.ndim > 3 or not sources
        if covers_a_source(height, width) or (has_channel_axis and shorter >= max(SMALLEST_SIDE, longer / 4)):
            return (np.moveaxis(values, -3, -1) if axes == "CHW" else values).reshape(height, width, channels)
    for axis in (3, 1) if values.ndim == 4 and len(values) == 1 else ():  # the axis of the classes' scores
        classes: np.ndarray = values.argmax(axis)[0]
        if values.shape[axis] > 1 and covers_a_source(*classes.shape):
            return classes[..., None]
    return None


def _png_bytes(output: Output, values: np.ndarray) -> bytes:
    from PIL import Image

    if values.dtype.kind in "iu" and values.itemsize > 1 and values.shape[2] == 1:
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
