"""A tensor as operators see it: a type, a shape, a quantization and, once written, a view."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from ... import schema
from ...backends import Array, DType, Program, Shape, View
from ...schema import ModelError, escape_controls

FLOATS = (np.float32, np.float16, np.float64)
CODES = (np.int8, np.uint8, np.int16)  # the types of quantized activations
INTEGERS = (*CODES, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
NUMBERS = (*FLOATS, *INTEGERS)
COMPLEX = (np.complex64, np.complex128)


@dataclass(eq=False, slots=True)
class Tensor:
    spec: schema.Tensor  # as the file declares it
    index: int
    dtype: DType
    shape: Shape
    inferred: bool = False  # the builder lets Prepare choose the type, which a file must state
    bound: View | None = None  # its data, once it has any

    @staticmethod
    def declared(spec: schema.Tensor, index: int, view: View | None = None) -> Tensor:
        return Tensor(spec, index, spec.dtype, spec.shape if view is None else view.shape, bound=view)

    def with_view(self, view: View) -> Tensor:
        """The same tensor of the model, holding other data."""
        return dataclasses.replace(self, shape=view.shape, bound=view)

    def __str__(self) -> str:
        name = escape_controls(self.spec.name)
        return f"tensor {self.index} '{name}'" if name else f"tensor {self.index}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def view(self) -> View:
        """Its contiguous elements: what Eval reads of an input, and writes for an output."""
        if self.bound is None:
            self.bound = View.scratch(self.shape, self.dtype)
        return self.bound

    @property
    def is_constant(self) -> bool:
        return self.bound is not None and self.bound.is_constant

    def assign(self, program: Program, source: View) -> None:
        """Take the elements of `source`, in order: by sharing its storage if possible, else by a copy."""
        is_state = source.buffer.mutable or self.spec.is_variable
        if source.is_contiguous and source.dtype == self.dtype and not is_state:
            self.bound = source.reshape(*self.shape)
        else:
            program.copy(source, self.view.reshape(*source.shape))

    @property
    def is_quantized(self) -> bool:
        quantization = self.spec.quantization
        return self.dtype.kind in "iu" and quantization is not None and quantization.scale.size > 0

    @property
    def holds_codes(self) -> bool:
        """Whether arithmetic on it is quantized. Wider integers are plain, whatever scale they carry."""
        return self.is_quantized and self.dtype in CODES

    @property
    def scales(self) -> Array:
        """One float32 scale for the whole tensor, or one for each channel."""
        if self.spec.quantization is None or not self.is_quantized:
            raise ModelError(f"{self} ({self.dtype}) has no scale; convert the model with its quantization")
        return self.spec.quantization.scale

    @property
    def scale(self) -> float:
        """The scale of a tensor that has just one, widened to float64."""
        if self.scales.size != 1:
            raise ModelError(f"{self} has {self.scales.size} scales, where one is needed")
        return float(self.scales[0])

    @property
    def zero_points(self) -> Array:
        """As `scales`; a single 0 for a tensor that is not quantized."""
        quantization = self.spec.quantization
        if quantization is None or not self.is_quantized or not quantization.zero_point.size:
            return np.zeros(1, np.int64)
        return quantization.zero_point

    @property
    def zero_point(self) -> int:
        """The code that stands for a real 0."""
        if self.zero_points.size > 1 and self.zero_points.min() != self.zero_points.max():
            raise ModelError(f"{self} has several zero points, where one is needed")
        return int(self.zero_points[0])
