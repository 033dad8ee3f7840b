"""Runs a model and its rewrite on the same inputs, and refuses any difference.

NumPy picks its order of summing by an array's shape, so a float32 stripe rounds differently from the whole
layer, and later layers may magnify that without bound. Both models therefore sum in float64 here, where the
order does not reach a float32's last bit, and their outputs must be equal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ... import ops
from ...backends import Array, Operand, OperatorError, Program, View
from ...interpreter import Interpreter
from ...models import expose
from ...ops.core.node import Node
from ...ops.core.registry import REGISTRY, Registration
from ...schema import Model, ModelError, SubGraph, Tensor, escape_controls

# About one float64 sum in 10**8 lies so near the middle of two float32 values that its order does matter.
# Other inputs avoid such a sum, while a wrong rewrite differs on them too.
FLOAT_ATTEMPTS = 3


def verify(original: Model, rewritten: Model, tolerance: float = 0, inner: bool = False) -> None:
    """Raise `ModelError` unless the two models' outputs are equal.

    Floats may differ by a `tolerance`, as a share of their tensor's largest. Since later layers could hide
    a fault, `inner` also compares the results that have kept their names.
    """
    outputs = len(original.subgraphs[0].outputs)
    if inner:
        shared = sorted(_named_results(original) & _named_results(rewritten))
        original, rewritten = (expose(each, *shared) for each in (original, rewritten))
    graph = original.subgraphs[0]
    has_floats = any(tensor.type == "FLOAT32" for tensor in graph.tensors)
    for seed in range(FLOAT_ATTEMPTS if has_floats else 1):
        results = list(_results(original, rewritten, np.random.default_rng(seed)))
        if not (wrong := [index for index, old, new in results if not _agree(old, new, tolerance)]):
            break
    else:
        raise ModelError(f"the rewritten model answers differently in {_describe(graph, wrong[0])}")
    with_numbers = {index for index, expected, _ in results if not _is_all_nan(expected)}
    for index in set(graph.outputs[:outputs]) - with_numbers:
        reason = f"{_describe(graph, index)} is NaN on" if results else "the model refuses all the"
        raise ModelError(f"the rewritten model cannot be checked: {reason} test inputs")


def _named_results(model: Model) -> set[str]:
    """The unique names among those of the numeric results inside the main graph."""
    graph = model.subgraphs[0]
    counts = Counter(tensor.name for tensor in graph.tensors)
    indices = {index for operator in graph.operators for index in operator.outputs} - {*graph.outputs}
    results = (graph.tensors[index] for index in indices)
    return {x.name for x in results if counts[x.name] == 1 and not x.dtype.hasobject}


def _results(
    original: Model, rewritten: Model, generator: np.random.Generator
) -> Iterator[tuple[int, Array, Array]]:
    """Each output's index and both its values, in a few runs. Each starts from the last one's state."""
    graph = original.subgraphs[0]
    operators = [replace(each, eval=partial(_eval_with_wide_sums, each)) for each in REGISTRY.values()]
    interpreters = [
        Interpreter(model_content=model, backend="numpy", operators=operators)
        for model in (original, rewritten)
    ]
    # Some faults show only on negative inputs, while some models refuse those, or any index but 0.
    for lowest, highest in ((0, 1), (-1, 1), (0, 0)):
        inputs = [_test_input(graph.tensors[index], lowest, highest, generator) for index in graph.inputs]
        try:
            answers = [interpreters[0](*inputs)]
        except OperatorError:
            for interpreter in interpreters:
                interpreter.reset_state()
            continue
        answers.append(interpreters[1](*inputs))
        results = [each if isinstance(each, tuple) else (each,) for each in answers]
        yield from zip(graph.outputs, *results, strict=True)


def _agree(expected: Array, actual: Array, tolerance: float) -> bool:
    if expected.dtype.kind not in "fc" or expected.shape != actual.shape:
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, 0, tolerance * largest, equal_nan=True)


def _is_all_nan(values: Array) -> bool:
    return values.dtype.kind in "fc" and values.size > 0 and bool(np.isnan(values).all())


def _describe(graph: SubGraph, index: int) -> str:
    return f"tensor {index} '{escape_controls(graph.tensors[index].name)}'"


def _test_input(tensor: Tensor, lowest: int, highest: int, generator: np.random.Generator) -> Array:
    """Floats between the bounds. For codes, -1 stands for the type's lowest and 1 for its highest."""
    if tensor.dtype.kind == "f":
        return np.asarray(generator.uniform(lowest, highest, tensor.shape), tensor.dtype)
    if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
        limits, zero = np.iinfo(tensor.dtype), int(ops.Tensor.declared(tensor, 0).zero_points[0])
        least = limits.min if lowest else min(zero + highest, limits.max)
        most = limits.max if highest else zero
        return np.asarray(generator.integers(least, most + 1, tensor.shape), tensor.dtype)
    indices = np.asarray(generator.integers(0, highest + 1, tensor.shape))
    return indices.astype(bytes if tensor.type == "STRING" else tensor.dtype)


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
