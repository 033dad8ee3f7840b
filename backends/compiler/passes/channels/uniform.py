"""Multiplying only once the channels that are the same in every pixel.

Networks such as DeepLab and PointNet repeat a global feature, and join it to every pixel's own.
"""

from collections.abc import Sequence

import numpy as np

from ....program import Program
from ....steps import Contract, Jump, Label, Map, Step
from ....view import Buffer, View
from ..aliasing import overlap
from .layers import as_layer

# Uniform channels are worth a step of their own only from so many products, and this share of the channels.
FEWEST_PRODUCTS = 1 << 16
LEAST_SHARE = 1 / 4


def hoist_uniform(steps: Sequence[Step]) -> list[Step]:
    result: list[Step] = []
    uniform: dict[Buffer, View] = {}  # a part of the buffer, as [pixel, channel], whose pixels are all equal
    for step in steps:
        part = uniform.get(step.inputs[0].buffer) if isinstance(step, Contract) else None
        result += _split(step, part) if part else [step]
        if isinstance(step, Jump | Label):
            uniform.clear()
        for out in step.outputs:
            if out.buffer in uniform and overlap(out, uniform[out.buffer]):
                del uniform[out.buffer]
        if isinstance(step, Map) and (part := _uniform_part(step, uniform)):
            uniform[part.buffer] = part
    return result


def _uniform_part(step: Map, uniform: dict[Buffer, View]) -> View | None:
    """The map's output, if it gives the same channels to every pixel of its buffer."""
    (out,) = step.outputs
    if out.ndim < 2 or out.size == out.shape[-1] or out.shifts or out.strides[-1] != out.dtype.itemsize:
        return None
    axes = [axis for axis in range(out.ndim - 1) if out.shape[axis] > 1]
    for x in step.inputs:
        # An input must be broadcast over the pixels, or step by whole pixels of a buffer that is all uniform.
        part = uniform.get(x.buffer)
        period = part.strides[0] if part and part.is_contiguous and not x.shifts else 0
        if any(x.varies(axis) and not (period and x.strides[axis] % period == 0) for axis in axes):
            return None
    pixels, pixel = out.size // out.shape[-1], out.strides[axes[-1]]
    if pixels * pixel != out.buffer.nbytes or not all(map(out.merges, axes, axes[1:])):
        return None
    return out.reshape(pixels, out.shape[-1])


def _split(step: Step, part: View) -> list[Step]:
    """A layer as the sum of two, if the uniform channels are the first or the last of its input."""
    if (layer := as_layer(step)) is None:
        return [step]
    (out,), (a, b) = step.outputs, step.inputs
    depth, count, first = a.shape[-1], part.shape[1], part.offset // a.dtype.itemsize
    is_aligned = layer.mixes and a.dtype == part.dtype and depth * a.dtype.itemsize == part.strides[0]
    if not is_aligned or count == depth or first not in (0, depth - count):
        return [step]
    if count < LEAST_SHARE * depth or a.size // depth * count < FEWEST_PRODUCTS:
        return [step]
    shared, own = slice(first, first + count), slice(first) if first else slice(count, None)
    program, axes, one_pixel = Program(step.origins[0]), a.ndim - out.ndim, (0,) * layer.axis
    once = program.contract(a[one_pixel][..., shared], b[one_pixel][..., shared], axes, out.dtype)
    program.map(np.add, program.contract(a[..., own], b[..., own], axes, out.dtype), once, out=out)
    return program.steps
