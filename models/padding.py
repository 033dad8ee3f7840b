"""Explicit padding, which the file format lacks: a PAD in front of a VALID window stands for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends import Shape
from ..ops import Registration
from ..ops.numerics.layout import Paddings
from ..ops.numerics.window import Window
from ..schema import ModelError, Options
from .values import TensorRef


def window_size(operator: Registration, options: Options, shapes: Sequence[Shape]) -> Shape | None:
    """The size of a convolution's or a pool's window, given its inputs' shapes. None if it has no window."""
    if not operator.window_padding or not shapes:
        return None
    if not operator.weights:
        return options.filter_height, options.filter_width
    layout, position = operator.weights.layout, operator.weights.input
    if position >= len(shapes) or len(shapes[position]) != len(layout):
        return None
    return tuple(shapes[position][axis] for axis in layout[1:-1])


def pad_operator(operator: Registration, dtype: np.dtype) -> tuple[str, list[np.ndarray]]:
    """The operator that pads a window's input as the window itself would, and its fill value, if any."""
    if operator.window_padding != "lowest":
        return "PAD", []
    return "PADV2", [np.array(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min, dtype)]


def explicit_padding(
    operator: Registration, inputs: Sequence[TensorRef | None], options: Options, amounts: Paddings
) -> tuple[str, list[Any]]:
    """The padding that the operator should state, and the name and inputs of a PAD to put before it."""
    size = window_size(operator, options, [value.shape if value else () for value in inputs])
    if size is None or not (x := inputs[0]):
        raise ModelError(f"the padding of {operator.name} must be SAME or VALID")
    window = Window.from_options(options, size, amounts)
    equivalents = {window.builtin_padding(tensor.shape[1:-1]) for tensor in x.trials}
    if equivalents == {"VALID"}:
        return "VALID", []
    if operator.window_padding != "uncounted":
        name, fill = pad_operator(operator, x.dtype)
        return "VALID", [name, x, [(0, 0), *window.explicit, (0, 0)], *fill]
    # Under a longer stride, what SAME means changes with the size of an open dimension.
    varies = max(window.strides) > 1 and -1 in x.spec.shape_signature[1:-1]
    if equivalents != {"SAME"} or varies:
        raise ModelError(
            f"{operator.name} cannot have the padding {amounts}, which is neither SAME nor VALID: "
            "an average leaves padding out of its count, so no PAD can stand for it"
        )
    return "SAME", []
