"""An operator between integer tensors uses no floats, which a small processor would have to emulate."""

import numpy as np
import pytest

from micro_cases import RECIPES, Case
from minirt import Builder, ModelError, schema
from minirt.backends import View
from minirt.interpreter.recording.recorder import Recorder
from quantized_cases import CASES
from quantized_draw import Draw

pytest.importorskip("llvmlite")
from minirt.backends.compiler.ir import recipes
from minirt.backends.compiler.ir.nest import Nest
from minirt.backends.compiler.passes.lowering import lower_simple


@pytest.fixture(autouse=True)
def plain_division(monkeypatch):
    """The host divides integers as floats, for speed. That is the compiler's choice, not an operator's."""
    monkeypatch.setattr(recipes, "_quotient", lambda x, y: x.apply("quotient", y))


def uses_floats(builder):
    """False too if the model has a float tensor of its own."""
    model = schema.load(builder.to_bytes())
    if any(tensor.dtype.kind not in "biu" for graph in model.subgraphs for tensor in graph.tensors):
        return False
    recorder = Recorder(model)
    graph, tensors = recorder.graphs[0], model.subgraphs[0].tensors
    given = {
        i: graph.declared(i, View.scratch(tensors[i].shape, tensors[i].dtype)) for i in graph.spec.inputs
    }
    with np.errstate(all="ignore"):
        steps = [part for step in recorder.record(graph, given).steps for part in lower_simple(step)]
    values = [value for step in steps for value in (step.code if isinstance(step, Nest) else step.views())]
    return any(value.dtype.kind == "f" for value in values)


@pytest.mark.parametrize("operator", CASES)
def test_quantized_operators(operator):
    build, types = CASES[operator]
    for dtype in types:
        for seed in range(2):
            with np.errstate(all="ignore"):
                build(draw := Draw(operator, dtype, seed, extreme=seed % 2))
            if (operator, dtype) != ("RESIZE_BILINEAR", "uint8"):
                assert not uses_floats(draw.builder), (dtype, seed)


@pytest.mark.parametrize("operator", RECIPES)
def test_operators_of_tflite_micro(operator):
    for kind in ("int8 codes", "int16 codes", "int16", "int32", "int64", "uint32"):
        for seed in range(2):
            try:
                case = Case(operator, kind, seed)
            except ModelError:
                continue
            assert not uses_floats(case.b), (kind, seed)


def test_the_integer_front_end():
    b = Builder()
    samples, bits = b.op("SignalFftAutoScale", b.input([64], np.int16))
    spectrum = b.op("SignalRfft", samples, T=7, fft_length=64)
    energies = b.op("SignalEnergy", spectrum, start_index=0, end_index=33)
    tables = [np.int16(row) for row in ([5] * 8, [3] * 8, [0, 4], [0, 4], [4, 4])]
    roots = b.op(
        "SignalFilterBankSquareRoot", b.op("SignalFilterBank", energies, *tables, num_channels=1), bits
    )
    cleaned, noise = b.op("SignalFilterBankSpectralSubtraction", roots, num_channels=1)
    b.output(b.op("SignalFilterBankLog", b.op("SignalPCAN", cleaned, noise, np.ones(125, np.int16))))
    assert not uses_floats(b)


@pytest.mark.parametrize(("size", "floats"), [(8, False), (7, True)])
def test_uint8_images_need_floats_only_where_they_decide_the_rounding(size, floats):
    b = Builder()
    b.output(
        b.resize_bilinear(b.input([1, 4, 4, 1], np.uint8, quantization=(1.0, 0)), np.int32([size, size]))
    )
    assert uses_floats(b) == floats
