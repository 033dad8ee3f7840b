"""Predicting from a loop's first values that it will exceed the limit, so that it need not be run."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from ...backends import Value
from ...schema import Model, SubGraph, fused_activation

Values: TypeAlias = Mapping[int, Value]
"""A loop's variables as it starts, by position."""
Term: TypeAlias = Callable[[Values], tuple[Value, Value, Value]]
"""An integer at the first iteration and at the last, and whether it gets there without wrapping around."""

ORDERS = {
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
}


class Forecast:
    """For loops whose condition compares counters that each move by a constant.

    If such a comparison holds at the first and the last iteration, it holds at all those between.

    Raises LookupError for any other loop.
    """

    def __init__(self, model: Model, condition: SubGraph, body: SubGraph, iterations: int) -> None:
        self._model, self._condition, self._body, self._iterations = model, condition, body, iterations
        self.positions: list[int] = []  # of the variables that it needs
        name, operands = _writer(model, condition, condition.outputs[0])
        tests = [(name, operands)]
        if name == "LOGICAL_AND":
            tests = [_writer(model, condition, x) for x in operands]
        self._tests = [(ORDERS[name], self._term(a), self._term(b)) for name, (a, b) in tests]

    def may_end(self, *values: Value) -> Value:
        """A formula of the variables at `positions`: false if the condition holds to the last iteration."""
        start, ends = dict(zip(self.positions, values, strict=True)), np.False_
        for order, left, right in self._tests:
            (a, last_a, exact_a), (b, last_b, exact_b) = left(start), right(start)
            ends = ends | ~(order(a, b) & order(last_a, last_b) & exact_a & exact_b)
        return ends

    def _term(self, index: int) -> Term:
        dtype = _plain_integer(self._condition, index)
        if index not in self._condition.inputs:
            bound = dtype.type(self._constant(self._condition, index))
            return lambda _: (bound, bound, np.True_)
        position = self._condition.inputs.index(index)
        change, limits = self._step(position) * self._iterations, np.iinfo(dtype)
        if abs(change) > limits.max or self._condition.inputs.count(index) > 1:
            raise LookupError
        self.positions.append(position)
        low, high = limits.min - min(change, 0), limits.max - max(change, 0)
        return lambda start: (x := start[position], x + change, (x >= low) & (x <= high))

    def _step(self, position: int) -> int:
        before, after = self._body.inputs[position], self._body.outputs[position]
        if self._body.inputs.count(before) > 1:
            raise LookupError
        if before == after:
            return 0
        _plain_integer(self._body, after)
        name, (a, b) = _writer(self._model, self._body, after)
        signs = {("ADD", a, b): 1, ("ADD", b, a): 1, ("SUB", a, b): -1}
        other = b if a == before else a
        return signs[name, before, other] * self._constant(self._body, other)

    def _constant(self, graph: SubGraph, index: int) -> int:
        _plain_integer(graph, index)
        tensor = graph.tensors[index]
        values = self._model.constant(tensor)
        may_change = tensor.is_variable or index in graph.inputs
        if values is None or values.size != 1 or tensor.sparsity or may_change:
            raise LookupError
        return int(values.item())


def _plain_integer(graph: SubGraph, index: int) -> np.dtype:
    tensor = graph.tensors[index]
    if tensor.type not in ("INT32", "INT64") or (tensor.quantization and tensor.quantization.scale.size):
        raise LookupError
    return tensor.dtype


def _writer(model: Model, graph: SubGraph, index: int) -> tuple[str, tuple[int, int]]:
    """The name and inputs of the binary operator that writes a tensor, if it has no fused activation."""
    for operator in graph.operators:
        is_binary = len(operator.inputs) == 2 and min(operator.inputs) >= 0
        if operator.outputs == (index,) and is_binary and fused_activation(operator.options) == "NONE":
            return model.operator_name(operator), (operator.inputs[0], operator.inputs[1])
    raise LookupError
