"""Recognizing channels in steps, which know only strides."""

from typing import NamedTuple

from ....steps import Contract, Map, Reduce, Step
from ....view import View


class Layer(NamedTuple):
    """A step whose every tensor is made of whole pixels: runs of channels, laid end to end."""

    step: Step
    axis: int  # of the output's channels
    mixes: bool  # whether it sums over its input's channels, which then lie along the last axis

    def tensors(self) -> list[tuple[View, int]]:
        """The output and the inputs that are not constant, each with the axis of its channels."""
        inputs = [(x, x.ndim - 1 if self.mixes else self.axis) for x in self.step.inputs if not x.is_constant]
        return [(self.step.outputs[0], self.axis), *inputs]


def as_layer(step: Step) -> Layer | None:
    if not isinstance(step, Map | Reduce | Contract):
        return None
    (out,), data = step.outputs, step.inputs[0]
    axis = next((axis for axis in reversed(range(out.ndim)) if out.shape[axis] > 1), None)
    if axis is None:
        return None
    if isinstance(step, Contract):
        weights = step.inputs[1]
        has_own_weights = weights.is_constant and not any(map(weights.varies, range(axis)))
        if data.is_constant or data.ndim == out.ndim or not has_own_weights:
            return None
    layer = Layer(step, axis, isinstance(step, Contract) and not data.varies(axis))
    return layer if all(_has_whole_pixels(*tensor) for tensor in layer.tensors()) else None


def _has_whole_pixels(view: View, axis: int) -> bool:
    if view.shifts or view.shape[axis] < 2 or view.strides[axis] != view.dtype.itemsize:
        return False
    steps = [view.strides[other] for other in range(view.ndim) if other != axis and view.shape[other] > 1]
    pixel = view.shape[axis] * view.dtype.itemsize
    return not any(distance % pixel for distance in (*steps, view.offset, view.buffer.nbytes))
