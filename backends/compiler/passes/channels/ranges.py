"""The least and the greatest value that each channel of an integer tensor can take, for any input."""

import math
from typing import NamedTuple

import numpy as np

from ....scalars import INT32_MAX, INT32_MIN, Value, requantize
from ....steps import Contract, Map, Reduce
from ....view import Array, Buffer, DType, View
from ...ir.tracer import Trace, Tracer, UntraceableError
from .layers import Layer


class Range(NamedTuple):
    """Bounds for each channel, or one pair for all. They are float64, which holds a layer's sums exactly."""

    low: Array
    high: Array

    @staticmethod
    def whole(dtype: DType) -> "Range":
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        return Range(*np.array([[limits.min], [limits.max]] if limits else [[-np.inf], [np.inf]], float))

    def within(self, dtype: DType) -> "Range":
        """Where values may wrap, nothing is known of them."""
        whole = Range.whole(dtype)
        is_exact = dtype.kind in "iu" and dtype.itemsize < 8  # float64 would round the bounds of an int64
        fits = is_exact & (whole.low <= self.low) & (self.high <= whole.high)
        return Range(np.where(fits, self.low, whole.low), np.where(fits, self.high, whole.high))


class Ranges:
    """Takes the layers in order. A buffer's range covers all that has been written to it."""

    def __init__(self) -> None:
        self._known: dict[Buffer, Range] = {}

    def of(self, view: View, axis: int) -> Range:
        if not view.is_constant:
            return self._known.get(view.buffer) or Range.whole(view.dtype)
        values = _by_channel(view, axis).astype(float)
        return Range(values.min(1), values.max(1))

    def add(self, layer: Layer) -> None:
        step, (out,) = layer.step, layer.step.outputs
        if isinstance(step, Map):
            found = self._mapped(step, layer.axis)
        elif isinstance(step, Contract):
            found = self._summed(layer)
        elif isinstance(step, Reduce) and step.ufunc in (np.add, np.minimum, np.maximum):
            low, high = self.of(step.inputs[0], layer.axis).within(out.dtype)
            times = math.prod(step.inputs[0].shape[out.ndim :]) if step.ufunc is np.add else 1
            found = Range(low * times, high * times)
        else:
            found = Range.whole(out.dtype)
        low, high = found.within(out.dtype)
        earlier = self._known.get(out.buffer, Range(low, high))
        self._known[out.buffer] = Range(np.minimum(low, earlier.low), np.maximum(high, earlier.high))

    def _summed(self, layer: Layer) -> Range:
        weights, (low, high) = channel_weights(layer).astype(float), self.of(*layer.tensors()[1])
        shape = (1, 1, -1) if layer.mixes else (-1, 1, 1)
        middle = (weights * (high + low).reshape(shape)).sum((1, 2)) / 2
        spread = (np.abs(weights) * (high - low).reshape(shape)).sum((1, 2)) / 2
        return Range(middle - spread, middle + spread)

    def _mapped(self, step: Map, axis: int) -> Range:
        if step.formula is None:
            return self.of(step.inputs[0], axis)
        trace = Trace(step.outputs[0].shape, {"requantize": _as_one_instruction})
        try:
            result = trace.lift(step.formula(*map(trace.operand, step.inputs)), step.outputs[0].dtype)
        except UntraceableError:
            return Range.whole(step.outputs[0].dtype)
        values: list[Range] = []
        for op, dtype, args, detail in trace.instructions:
            operands, value = [values[arg] for arg in args], Range.whole(dtype)
            if op == "load":
                value = self.of(detail, axis)
            elif op == "constant":
                value = Range(*[np.frombuffer(detail, dtype).astype(float)] * 2)
            elif op == "cast":
                value = operands[0]
            elif op == "add":
                value = Range(*map(np.add, *operands))
            elif op == "requantize":
                value = _requantized(operands[0], operands[1], operands[2], detail)
            values.append(value.within(dtype))
        return values[result.position]


def channel_weights(layer: Layer) -> Array:
    """A contraction's weights, as [output channel, tap, cell of the last axis]."""
    assert isinstance(layer.step, Contract)
    weights = layer.step.inputs[1]
    of_one_pixel: Array = weights.array()[(0,) * layer.axis]
    return of_one_pixel.reshape(weights.shape[layer.axis], -1, weights.shape[-1])


def _by_channel(constant: View, axis: int) -> Array:
    values = np.moveaxis(constant.compact().array(), axis, 0)
    return values.reshape(len(values), -1)


def _as_one_instruction(x: Value, multiplier: Value, shift: Value, *codes: int, **options: int) -> Value:
    """Traces `requantize` as one instruction. `codes` are its zero point and the bounds of its clamp."""
    if options or not isinstance(x, Tracer):
        raise UntraceableError
    return x.astype(np.int32).apply("requantize", multiplier, shift, detail=codes)


def _requantized(x: Range, multiplier: Range, shift: Range, codes: tuple[int, ...]) -> Range:
    """A fixed positive factor keeps values in order, unless its left shift overflows."""
    is_fixed = (multiplier.low == multiplier.high) & (shift.low == shift.high) & (multiplier.low >= 0)
    keeps_order = is_fixed & (np.maximum(-x.low, x.high) * 2 ** np.clip(shift.low, 0, 32) < INT32_MAX)
    factor = multiplier.low.astype(np.int32), shift.low.astype(np.int32)
    low, high = (requantize(end.astype(np.int32), *factor, *codes).astype(float) for end in x)
    return Range(np.where(keeps_order, low, INT32_MIN), np.where(keeps_order, high, INT32_MAX))
