"""Runs a model and its rewrite on the same inputs, and refuses any difference."""

import numpy as np

from ...schema import Model, ModelError, Tensor
from ..graph.runner import Runner

RUNS = 2  # the second starts from the state that the first left
# BLAS picks its order of summing by a matrix's shape, so a float stripe may differ here in its last bits.
# TFLite Micro's order is fixed, and its floats are identical.
FLOAT_ROUNDING = 1e-5


def verify(original: Model, rewritten: Model, rounding: float = 0) -> None:
    """Raise `ModelError` unless the outputs are equal; floats to within `rounding` of their largest."""
    graph = original.subgraphs[0]
    runners = [Runner(model, backend="numpy") for model in (original, rewritten)]
    generator = np.random.default_rng(0)
    for _ in range(RUNS):
        inputs = [_test_input(graph.tensors[index], generator) for index in graph.inputs]
        expected, actual = (runner(inputs) for runner in runners)
        for index, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
            if not _is_same(ours, theirs, rounding):
                name = graph.tensors[index].name
                raise ModelError(f"the shrunk model answers differently in tensor {index} '{name}'")


def _test_input(tensor: Tensor, generator: np.random.Generator) -> np.ndarray:
    if tensor.dtype.kind == "f":
        return np.asarray(generator.random(tensor.shape), tensor.dtype)
    if tensor.dtype.kind in "iu" and tensor.dtype.itemsize <= 2:
        limits = np.iinfo(tensor.dtype)
        return np.asarray(generator.integers(limits.min, limits.max + 1, tensor.shape), tensor.dtype)
    return np.asarray(generator.integers(0, 2, tensor.shape), tensor.dtype)  # may be indices


def _is_same(actual: np.ndarray, expected: np.ndarray, rounding: float) -> bool:
    if expected.dtype.kind not in "fc" or actual.shape != expected.shape:
        return np.array_equal(actual, expected)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=rounding * largest, equal_nan=True)
