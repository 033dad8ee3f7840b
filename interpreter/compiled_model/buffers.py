"""`TensorBuffer`: memory that a script owns, and lends to a model for a run."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array
from ..values import NUMPY_VALUES


class TensorBuffer:
    """A typed array that is read and written from its start, whatever the shape of the data."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """A buffer that shares an array's memory, so each sees what is written to the other."""
        if not (isinstance(data_array, np.ndarray) and data_array.flags.c_contiguous):
            raise ValueError("data_array must be a C-contiguous NumPy array")
        return cls(np.asarray(data_array))

    def write(self, data_array: Array) -> None:
        """Copy values in. Elements past their end stay as they are."""
        if not isinstance(data_array, NUMPY_VALUES):
            raise ValueError("data_array must be a NumPy array")
        array = self.array
        if data_array.dtype is not array.dtype or data_array.shape != array.shape:
            array = self._start(data_array)
        array[...] = data_array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        """A flat copy of the first elements."""
        if output_dtype is self.array.dtype.type and num_elements == self.array.size:
            return self.array.flatten()
        values = np.empty(num_elements, output_dtype)
        values[...] = self._start(values)
        return values

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}

    def destroy(self) -> None:
        """Release the memory. With no elements left, the buffer is too small for any later use."""
        self.array = np.empty(0, self.array.dtype)

    def _start(self, like: Array | np.generic) -> Array:
        """The buffer's first elements, in the shape and type of another array."""
        array = self.array
        if like.dtype != array.dtype:
            # LiteRT takes the bytes for any type, which turns a forgotten conversion into a wrong answer.
            if not (like.itemsize == 1 < array.itemsize and like.size == array.nbytes):
                raise ValueError(f"This TensorBuffer holds {array.dtype}, not {like.dtype}")
            array = array.reshape(-1).view(like.dtype)
        if like.shape == array.shape:
            return array
        if like.size > array.size:
            raise RuntimeError(
                f"A TensorBuffer of shape {list(array.shape)} is too small for {list(like.shape)};"
                " when a shape changes, create the buffers again"
            )
        return array.ravel()[: like.size].reshape(like.shape)
