"""EXPLICIT padding, which the file format lacks: a PAD in front of a VALID window stands for it."""

from typing import TYPE_CHECKING

import numpy as np

from ..ops.numerics.layout import Paddings
from ..ops.numerics.window import Window
from ..schema import ModelError, Options
from .values import Value

if TYPE_CHECKING:
    from .builder import Builder

# Where each convolution's weights have their spatial axes.
_KERNEL_AXES = {"CONV_2D": slice(1, 3), "DEPTHWISE_CONV_2D": slice(1, 3), "CONV_3D": slice(0, 3)}
_AVERAGES = ("AVERAGE_POOL_2D", "L2_POOL_2D")


def pad_explicitly(
    builder: "Builder", name: str, inputs: list[Value | None], options: Options, amounts: Paddings
) -> tuple[Value, str]:
    """The input that the operator should read, and the padding that it should state."""
    x, weights = [*inputs, None, None][:2]
    if x and weights and name in _KERNEL_AXES:
        size = weights.shape[_KERNEL_AXES[name]]
    elif x and name in ("MAX_POOL_2D", *_AVERAGES):
        size = (options.filter_height, options.filter_width)
    else:
        raise ModelError(f"the padding of {name} must be SAME or VALID")
    window = Window.from_options(options, size, amounts)
    equivalents = {window.builtin_padding(tensor.shape[1:-1]) for tensor in x.trials}
    if equivalents == {"VALID"}:
        return x, "VALID"
    if name in _AVERAGES:
        # Under a longer stride, what SAME means changes with the size of an open dimension.
        varies = max(window.strides) > 1 and -1 in x.spec.shape_signature[1:-1]
        if equivalents != {"SAME"} or varies:
            raise ModelError(
                f"{name} cannot have the padding {amounts}, which is neither SAME nor VALID: "
                "an average leaves padding out of its count, so no PAD can stand for it"
            )
        return x, "SAME"
    paddings = [(0, 0), *window.explicit, (0, 0)]
    if name in _KERNEL_AXES:
        return builder.op("PAD", x, paddings), "VALID"
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return builder.op("PADV2", x, paddings, lowest), "VALID"
