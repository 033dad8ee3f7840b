"""Values on their way into and out of tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..backends import Array, Executable
from ..ops import Tensor

NUMPY_VALUES = np.ndarray, np.generic


def bind_writer(array: Array, executable: Executable) -> Callable[[Any], bool]:
    """A function that copies a value into `array` if it plainly fits, and says whether it did."""
    if transfers := executable.transfers(array):
        return transfers[0]
    dtype, shape = None if array.dtype.hasobject else array.dtype, array.shape

    def write(value: Any) -> bool:
        fits = isinstance(value, NUMPY_VALUES) and value.dtype is dtype and value.shape == shape
        if fits:
            array[()] = value
        return fits

    return write


def bind_reader(array: Array, executable: Executable | None) -> Callable[[], Any]:
    """A function that gives a copy of `array`; of a number without axes, a NumPy scalar as in LiteRT."""
    if executable and (transfers := executable.transfers(array)):
        return transfers[1]
    return array.copy if array.ndim or array.dtype.hasobject else partial(array.__getitem__, ())


def as_input(value: Any, tensor: Tensor, convert: bool = False) -> Array:
    """`value` as an array of the tensor's type.

    With `convert`, a float tensor also takes any other numbers, and an integer one any integers that fit.
    """
    if tensor.dtype.hasobject:
        return _as_strings(value, tensor)
    array, dtype = np.asarray(value), tensor.dtype
    if array.dtype == dtype:
        return array
    if convert and dtype.kind in "fc" and np.can_cast(array.dtype, dtype, "same_kind"):
        return array.astype(dtype)
    if convert and array.dtype.kind in "biu" and np.array_equal(converted := array.astype(dtype), array):
        return converted
    advice = f"convert it with .astype(np.{dtype})"
    if tensor.is_quantized and array.dtype.kind == "f":
        advice = "quantize it with the scale and zero point in its details"
    elif convert and array.dtype.kind in "iu":
        advice = "some of its values do not fit"
    raise ValueError(
        f"Cannot set tensor: got a value of type {array.dtype}, but {tensor} is {dtype}; {advice}"
    )


def _as_strings(value: Any, tensor: Tensor) -> Array:
    array = np.array(value, object)
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise ValueError(f"Cannot set tensor: {tensor} takes str or bytes")
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
    return np.array(encoded, object).reshape(array.shape)
