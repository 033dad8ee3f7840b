import importlib.util

import numpy as np
import pytest

from minirt import Builder
from minirt.analysis import diff_runtime
from twins import SAMPLE, residual


def test_micro_agrees_on_every_layer():
    pytest.importorskip("tflite_micro")
    result = diff_runtime(residual("edges"), "micro", [SAMPLE, SAMPLE / 2])
    assert (result.first, len(result.layers), result.layers[0].values) == (None, 7, 2 * SAMPLE.size)


def test_the_first_layer_that_litert_rounds_differently_is_named():
    pytest.importorskip("ai_edge_litert")
    b = Builder()
    y = b.quantize(b.abs(b.input((64,), np.float32)), dtype=np.int8, quantization=(1.0, 0))
    b.output(b.dequantize(y, dtype=np.float32))
    first = diff_runtime(b.build(), "litert", [np.arange(64) + 0.5]).first  # it rounds ties to even
    assert (first.operator, first.differing, first.max_error) == ("QUANTIZE", 32, 1)


def test_a_runtime_that_aborts_gives_an_error():
    pytest.importorskip("tflite_micro")
    b = Builder()
    b.output(b.softmax(b.input((1, 1024), np.int8, quantization=(0.1, 0))))
    with pytest.raises(RuntimeError, match="TFLite Micro crashed"):
        diff_runtime(b.build(), "micro", [np.zeros(1024, np.int8)])


def test_a_refusal_gives_its_reason():
    pytest.importorskip("tflite_micro")
    b = Builder()
    b.output(b.tile(b.input((2,), np.float32), [2]))
    with pytest.raises(RuntimeError, match="has no such operator"):
        diff_runtime(b.build(), "micro")


def test_a_missing_runtime_names_its_package(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match="pip install ai-edge-litert"):
        diff_runtime(residual(), "litert")


def test_a_set_for_an_open_batch_is_compared_a_sample_at_a_time():
    pytest.importorskip("tflite_micro")
    b, start = Builder(), np.zeros((1, 3), np.float32)
    first, handle = b.subgraph(), b.var_handle(shared_name="total")
    first.assign_variable(first.var_handle(shared_name="total"), start)
    b.call_once(init_subgraph_index=first)
    b.assign_variable(handle, total := b.add(b.read_variable(handle), b.input([None, 3])))
    b.output(total)
    result = diff_runtime(b.build(), "micro", [np.arange(120.0).reshape(40, 3)])
    assert (result.samples, result.layers[-1].values, result.first) == (40, 120, None)
