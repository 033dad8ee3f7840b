"""Run a model in minirt and in the runtimes that it must agree with.

A model is bytes or a `Builder`; inputs and outputs are lists of arrays, in the model's order.
An oracle that is not installed skips the test.
"""

import numpy as np
import pytest

import minirt
from minirt import schema

MICRO_ARENA_BYTES = 32 * 2**20


def minirt_runner(model, backend):
    """Each runner is a function from inputs to outputs, and keeps the model's state between calls."""
    return _runner(minirt.Interpreter(model_content=_to_bytes(model), backend=backend))


def litert_runner(model, resolver="BUILTIN_REF"):
    """LiteRT, by default with its reference kernels."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = litert.OpResolverType[resolver]
    return _runner(litert.Interpreter(model_content=_to_bytes(model), experimental_op_resolver_type=kernels))


def micro_runner(model):
    """TFLite Micro, which takes every shape from the file."""
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    data = _to_bytes(model)
    interpreter = micro.Interpreter.from_bytes(data, arena_size=MICRO_ARENA_BYTES)
    count = len(schema.load(data).subgraphs[0].outputs)

    def run(inputs):
        for position, values in enumerate(inputs):
            interpreter.set_input(np.asarray(values, order="C"), position)
        interpreter.invoke()
        return [np.array(interpreter.get_output(position)) for position in range(count)]

    return run


def run_minirt(model, inputs, backend):
    return minirt_runner(model, backend)(inputs)


def run_litert(model, inputs, resolver="BUILTIN_REF"):
    return litert_runner(model, resolver)(inputs)


def run_micro(model, inputs):
    return micro_runner(model)(inputs)


def random_array(rng, shape, dtype):
    """Integers over their type's whole range, normal floats, or fair booleans."""
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values, dtype)


def assert_same(actual, expected, terms=None):
    """Integers must be equal, and floats within 1e-4 of the largest finite magnitude.

    `terms` gives the size of each float's own terms. It must then be within 1e-4 of that too.
    """
    assert (actual.shape, actual.dtype.kind in "OS") == (expected.shape, expected.dtype.kind in "OS")
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(actual, expected, strict=expected.dtype.kind not in "OS")
        return
    finite = np.isfinite(expected)
    largest = float(np.abs(expected[finite]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * largest, strict=True)
    if terms is not None:
        errors, allowed = np.abs(actual[finite] - expected[finite]), 1e-4 * terms[finite]
        wrong = errors > allowed + np.finfo(expected.dtype).tiny
        assert not wrong.any(), f"{actual[finite][wrong]} should be {expected[finite][wrong]}"


def term_sizes(run, inputs, outputs):
    """For each float of the outputs, its own magnitude plus that of the terms which it is a sum of.

    They are measured by nudging every float input by a small share of itself, up or down at random.
    """
    rng, nudge = np.random.default_rng(0), 2**-8
    sizes = [np.abs(y).astype(float) if y.dtype.kind in "fc" else None for y in outputs]
    inputs = [np.asarray(x) for x in inputs]
    for _ in range(3):
        signs = [rng.choice([-nudge, nudge], x.shape) for x in inputs]
        for way in (1, -1):
            pairs = zip(inputs, signs, strict=True)
            nudged = [np.asarray(x * (1 + way * s), x.dtype) if x.dtype.kind in "fc" else x for x, s in pairs]
            for size, y, moved in zip(sizes, outputs, run(nudged), strict=True):
                if size is not None and moved.shape == y.shape:
                    size[...] = np.fmax(size, np.abs(y) + np.abs(moved - y) / nudge)
    return sizes


def assert_matches(model, inputs, backend, oracle=run_litert):
    """Check every output against the oracle's, element by element, and return minirt's."""
    data = _to_bytes(model)
    expected = oracle(data, inputs)
    actual = run_minirt(data, inputs, backend)
    try:  # most floats are close for their own size, which saves measuring their terms
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, np.abs(theirs) if theirs.dtype.kind in "fc" else None)
    except AssertionError:
        with np.errstate(all="ignore"):
            terms = term_sizes(lambda nudged: oracle(data, nudged), inputs, expected)
        for ours, theirs, sizes in zip(actual, expected, terms, strict=True):
            assert_same(ours, theirs, sizes)
    return actual


def assert_streams_match(model, runs, backend, oracle_runner):
    """Check a model with state. `runs` has the inputs of each invocation."""
    ours, theirs = minirt_runner(model, backend), oracle_runner(model)
    for inputs in runs:
        for actual, expected in zip(ours(inputs), theirs(inputs), strict=True):
            assert_same(actual, expected)


def _to_bytes(model):
    return model if isinstance(model, bytes) else model.to_bytes()


def _runner(interpreter):
    is_allocated = False

    def run(inputs):
        nonlocal is_allocated
        details = interpreter.get_input_details()
        for detail, values in zip(details, inputs, strict=True):
            if tuple(detail["shape"]) != np.shape(values):
                interpreter.resize_tensor_input(detail["index"], np.shape(values))
                is_allocated = False
        if not is_allocated:
            interpreter.allocate_tensors()
            is_allocated = True
        for detail, values in zip(details, inputs, strict=True):
            interpreter.set_tensor(detail["index"], np.asarray(values))
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run
