"""Padding a view and cutting it into pieces, which operators of many families need."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ...backends import DType, Operand, Program, Shape, View
from ..core.tensor import Tensor

Paddings: TypeAlias = Sequence[tuple[int, int]]
"""For each axis, the cells added before and after."""


def padded_shape(shape: Shape, paddings: Paddings) -> Shape:
    return tuple(before + size + after for size, (before, after) in zip(shape, paddings, strict=True))


def interior(shape: Shape, paddings: Paddings) -> tuple[slice, ...]:
    """Where the data lies in a padded tensor of `shape`."""
    return tuple(slice(before, size - after) for size, (before, after) in zip(shape, paddings, strict=True))


def pad(program: Program, x: View, paddings: Paddings, value: Operand, out: View | None = None) -> View:
    """Pad `x` with a scalar, writing each element once."""
    if out is None:
        if not any(map(any, paddings)):
            return x
        out = View.scratch(padded_shape(x.shape, paddings), x.dtype)
    inside = interior(out.shape, paddings)
    program.copy(x, out[inside])
    for axis, cells in reversed(list(enumerate(inside))):  # so that a pixel's own cells are written together
        for border in (slice(cells.start), slice(cells.stop, None)):
            program.copy(value, out[(*inside[:axis], border)])
    return out


def zero(tensor: Tensor) -> View:
    """A real zero in the tensor's terms: its zero point, or the empty string."""
    return View.of(tensor.zero_point, tensor.dtype) if tensor.is_quantized else blank(tensor.dtype)


def blank(dtype: DType) -> View:
    """The code 0, whatever the zero point, or the empty string."""
    return View.of(b"", dtype) if dtype.hasobject else View.of(np.zeros((), dtype))


def split_view(x: View, axis: int, sizes: Sequence[int]) -> list[View]:
    """Consecutive pieces of `x` along an axis."""
    bounds = itertools.accumulate(sizes, initial=0)
    return [x.along(axis, slice(*pair)) for pair in itertools.pairwise(bounds)]


def complex_parts(x: View) -> View:
    """Complex values as floats, with a new last axis for the real and the imaginary part."""
    real = x.bitcast(np.finfo(x.dtype).dtype)[..., None].broadcast_to((*x.shape, 2))
    return dataclasses.replace(real, strides=(*x.strides, real.dtype.itemsize))
