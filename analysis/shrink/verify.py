"""Runs a model and its rewrite on the same inputs, and refuses any difference.

NumPy picks its order of summing by an array's shape, so a float32 stripe rounds differently from the whole
layer, and later layers may magnify that without bound. Both models therefore sum in float64 here, where the
order does not reach a float32's last bit, and their outputs must be equal.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Operand, Program, View
from ...interpreter import Interpreter
from ...ops.core.node import Node
from ...ops.core.registry import REGISTRY, Registration
from ...schema import Model, ModelError, Tensor

# About one float64 sum in 10**8 lies so near the middle of two float32 values that its order does matter.
# Other inputs avoid such a sum, while a wrong rewrite differs on them too.
FLOAT_ATTEMPTS = 3


def verify(original: Model, rewritten: Model) -> None:
    """Raise `ModelError` unless the two models' outputs are equal."""
    graph = original.subgraphs[0]
    has_floats = any(tensor.type == "FLOAT32" for tensor in graph.tensors)
    for seed in range(FLOAT_ATTEMPTS if has_floats else 1):
        if (index := _first_difference(original, rewritten, np.random.default_rng(seed))) is None:
            return
        message = f"the shrunk model answers differently in tensor {index} '{graph.tensors[index].name}'"
    raise ModelError(message)


def _first_difference(original: Model, rewritten: Model, generator: np.random.Generator) -> int | None:
    """The first output that differs in two runs, of which the second starts from the first one's state."""
    graph = original.subgraphs[0]
    operators = [replace(each, eval=partial(_eval_with_wide_sums, each)) for each in REGISTRY.values()]
    interpreters = [
        Interpreter(model_content=model, backend="numpy", operators=operators)
        for model in (original, rewritten)
    ]
    without_numbers = set(graph.outputs)
    for lowest in (0, -1):  # some models need positive inputs, and some faults show only on negative ones
        inputs = [_test_input(graph.tensors[index], lowest, generator) for index in graph.inputs]
        answers = [interpreter(*inputs) for interpreter in interpreters]
        results = [each if isinstance(each, tuple) else (each,) for each in answers]
        for index, expected, actual in zip(graph.outputs, *results, strict=True):
            is_float = expected.dtype.kind in "fc"
            if not np.array_equal(actual, expected, equal_nan=is_float):
                return int(index)
            if not (is_float and expected.size and np.isnan(expected).all()):
                without_numbers.discard(index)
    if without_numbers:
        raise ModelError(
            f"the shrunk model cannot be checked: tensor {min(without_numbers)} is NaN on test inputs"
        )
    return None


def _test_input(tensor: Tensor, lowest: int, generator: np.random.Generator) -> np.ndarray:
    if tensor.dtype.kind == "f":
        return np.asarray(generator.uniform(lowest, 1, tensor.shape), tensor.dtype)
    if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
        limits = np.iinfo(tensor.dtype)
        return np.asarray(generator.integers(limits.min, limits.max + 1, tensor.shape), tensor.dtype)
    return np.asarray(generator.integers(0, 2, tensor.shape), tensor.dtype)  # may be indices


def _eval_with_wide_sums(operator: Registration, node: Node, program: Program, plan: object) -> None:
    wide = _WideSums(program.origin)
    operator.eval(node, wide, plan)
    program.extend(wide)


class _WideSums(Program):
    """A program whose float32 sums are taken in float64, and rounded once."""

    def contract(self, a: Operand, b: Operand, axes: int, dtype: DTypeLike) -> View:
        if np.dtype(dtype) != np.float32:
            return super().contract(a, b, axes, dtype)
        return self._rounded(super().contract(a, b, axes, np.float64))

    def reduce(self, ufunc: np.ufunc, x: View, axes: Sequence[int], dtype: DTypeLike | None = None) -> View:
        if ufunc is not np.add or np.dtype(x.dtype if dtype is None else dtype) != np.float32:
            return super().reduce(ufunc, x, axes, dtype)
        return self._rounded(super().reduce(ufunc, x, axes, np.float64))

    def _rounded(self, sums: View) -> View:
        return self.copy(sums, View.scratch(sums.shape, np.float32))
