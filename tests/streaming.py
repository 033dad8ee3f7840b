"""Checking a stateful model over several invocations."""

import numpy as np
import pytest

import minirt
from oracles import MICRO_ARENA_BYTES, assert_same


def minirt_runner(data, backend):
    return _runner(minirt.Interpreter(model_content=data, backend=backend))


def litert(data):
    module = pytest.importorskip("ai_edge_litert.interpreter")
    kernels = module.OpResolverType.BUILTIN_REF
    return _runner(module.Interpreter(model_content=data, experimental_op_resolver_type=kernels))


def micro(data):
    module = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = module.Interpreter.from_bytes(data, arena_size=MICRO_ARENA_BYTES)
    count = len(minirt.schema.load(data).subgraphs[0].outputs)

    def run(inputs):
        for position, values in enumerate(inputs):
            interpreter.set_input(np.asarray(values), position)
        interpreter.invoke()
        return [np.array(interpreter.get_output(position)) for position in range(count)]

    return run


def assert_streams_match(builder, runs, backend, oracle):
    """`runs` has the inputs of each invocation."""
    data = builder.to_bytes()
    ours, theirs = minirt_runner(data, backend), oracle(data)
    for inputs in runs:
        for actual, expected in zip(ours(inputs), theirs(inputs), strict=True):
            assert_same(actual, expected)


def _runner(interpreter):
    interpreter.allocate_tensors()

    def run(inputs):
        for detail, values in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(detail["index"], values)
        interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]

    return run
