"""`TensorBuffer`: memory that a script owns, and lends to a model for a run."""

from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array


class TensorBuffer:
    """A typed array that is read and written from its start, whatever the shape of the data."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> Self:
        """A buffer that shares an array's memory, so each sees what is written to the other."""
        if not (isinstance(data_array, np.ndarray) and data_array.flags.c_contiguous):
            raise ValueError("data_array must be a C-contiguous NumPy array")
        return cls(np.asarray(data_array))

    @property
    def array(self) -> Array:
        """The elements in place."""
        if self._array is None:
            raise RuntimeError("This TensorBuffer has been destroyed")
        return self._array

    def write(self, data_array: Array) -> None:
        """Copy values in. Elements past their end stay as they are."""
        if not isinstance(data_array, np.ndarray):
            raise ValueError("data_array must be a NumPy array")
        self._start(data_array)[...] = data_array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        """A flat copy of the first elements."""
        values = np.empty(num_elements, output_dtype)
        values[...] = self._start(values)
        return values

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}

    def destroy(self) -> None:
        self._array = None

    def _start(self, like: Array) -> Array:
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
                " after resizing an input, create the buffers again"
            )
        return array.ravel()[: like.size].reshape(like.shape)
