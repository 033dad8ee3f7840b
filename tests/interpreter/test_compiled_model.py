"""The same scripts, run with LiteRT's CompiledModel and with ours."""

import inspect
import subprocess
import sys

import numpy as np
import pytest

import minirt
from minirt import Builder

litert = pytest.importorskip("ai_edge_litert.compiled_model")
X = np.float32([[1, -2, 3]])


def build(signatures=True):
    b = Builder()
    x, y = b.input([None, 3], name="z"), b.input([1], name="a")
    b.output(b.add(x, y), name="sum")
    b.output(b.greater(x, y), name="above")
    b.output(b.reduce_max(x, [0, 1]), name="largest")
    if signatures:
        b.signature("main")
        b.model.signature_defs[0].inputs.reverse()
        b.model.signature_defs[0].outputs[0].name = "total"
        other = b.subgraph()
        codes = other.input([2], np.int8, "codes", (0.5, 1))
        other.output(other.dequantize(codes), name="reals")
        other.signature("dequantize")
    return b.to_bytes()


MODEL = build()


def read(buffer):
    details = buffer.get_tensor_details()
    values = buffer.read(int(np.prod(details["shape"])), details["dtype"])
    return details, values.dtype, values.tolist()


def host(api, array):
    return api.TensorBuffer.create_from_host_memory(array)


def assert_same_story(script, backend, content=MODEL):
    ours = script(minirt, minirt.CompiledModel.from_buffer(content, backend=backend))
    theirs = script(litert, litert.CompiledModel.from_buffer(content))
    for mine, expected in zip(ours, theirs, strict=True):
        assert repr(mine) == repr(expected)


@pytest.mark.parametrize("name", ["CompiledModel", "TensorBuffer"])
def test_methods_take_literts_arguments_in_its_order(name):
    for method, theirs in inspect.getmembers(getattr(litert, name), inspect.isroutine):
        if not method.startswith("_"):
            ours = getattr(getattr(minirt, name), method)
            mine, expected = (
                [(x.name, x.default) for x in inspect.signature(f).parameters.values()]
                for f in (ours, theirs)
            )
            assert mine[: len(expected)] == expected


@pytest.mark.parametrize("signatures", [True, False])
def test_signatures_are_described_alike(signatures):
    def script(_, model):
        yield model.get_signature_list(), model.get_num_signatures(), model.is_non_cpu_fully_accelerated()
        yield model.get_signature_index(""), model.get_signature_index("absent")
        for index, key in enumerate(model.get_signature_list()):
            yield model.get_signature_by_index(index), model.get_signature_index(key)
            yield model.get_input_tensor_details(key), model.get_output_tensor_details(key)
            yield (
                model.get_input_buffer_requirements(0, index),
                model.get_output_buffer_requirements(0, index),
            )

    assert_same_story(script, "numpy", build(signatures))


def test_a_model_that_the_cpu_takes_whole_is_reported_alike():
    b = Builder()
    b.output(b.abs(b.add(b.input([2]), 1)))
    assert_same_story(
        lambda _, m: [m.get_delegation_metrics(), m.is_fully_accelerated()], "numpy", b.to_bytes()
    )


def test_running_and_resizing(backend):
    def script(api, model):
        for rows in (1, 4, 2):
            model.resize_input_tensor_by_name("main", "z", [rows, 3])
            inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
            inputs[0].write(np.arange(rows * 6, dtype="f")[::2])
            inputs[0].write(X[0, :2])
            inputs[1].write(np.float32([rows]))
            model.run_by_index(0, inputs, outputs)
            yield list(map(read, inputs + outputs))
        model.run_by_index(0, [host(api, X), inputs[1]], outputs)  # the buffer's shape resizes the input
        yield model.get_input_tensor_details("main"), outputs[0].read(3, np.float32)
        model.resize_input_tensor(0, [5], signature_index=1, strict=False)
        codes = model.create_input_buffer_by_name("dequantize", "codes")
        reals = model.create_output_buffer_by_name("dequantize", "reals")
        codes.write(np.int8([1, 2, 3, -4, 5]))
        model.run_by_name("dequantize", {"codes": codes}, {"reals": reals})
        yield read(reals), reals.read(20, np.uint8)

    assert_same_story(script, backend)


@pytest.mark.parametrize("api", [minirt, litert])
def test_options_and_environments(api, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(MODEL)
    options = api.Options(cpu_options=api.CpuOptions(kernel_mode=api.CpuKernelMode.BUILTIN))
    options.cpu_options.num_threads, options.gpu_options.enforce_f32 = 2, True
    with (
        api.Environment.create(api.EnvironmentOptions(compiler_cache_dir="")) as environment,
        api.CompiledModel.from_file(str(path), environment=environment, options=options) as model,
    ):
        assert model.environment is environment
        outputs = model.create_output_buffers(1)
        model.run_by_index(1, [host(api, np.int8([3, 5]))], outputs)
    assert outputs[0].read(2, np.float32).tolist() == [1, 2]


MISTAKES = {
    "no file": (RuntimeError, lambda api, m, i, o: api.CompiledModel.from_file("absent.tflite")),
    "no model": (RuntimeError, lambda api, m, i, o: api.CompiledModel.from_buffer(b"not a model")),
    "two options": (ValueError, lambda api, m, i, o: m.from_buffer(MODEL, 1, options=api.Options())),
    "signature key": (RuntimeError, lambda api, m, i, o: m.get_input_tensor_details("absent")),
    "signature index": (RuntimeError, lambda api, m, i, o: m.run_by_index(2, i, o)),
    "input name": (RuntimeError, lambda api, m, i, o: m.create_input_buffer_by_name("main", "absent")),
    "input index": (RuntimeError, lambda api, m, i, o: m.resize_input_tensor(2, [1])),
    "resize name": (ValueError, lambda api, m, i, o: m.resize_input_tensor_by_name("main", "absent", [1])),
    "strict": (RuntimeError, lambda api, m, i, o: m.resize_input_tensor(0, [1, 4])),
    "few inputs": (RuntimeError, lambda api, m, i, o: m.run_by_index(0, i[:1], o)),
    "few outputs": (RuntimeError, lambda api, m, i, o: m.run_by_name("main", {}, {"total": o[0]})),
    "input shape": (RuntimeError, lambda api, m, i, o: m.run_by_index(0, [host(api, X[0]), i[1]], o)),
    "small output": (RuntimeError, lambda api, m, i, o: m.run_by_index(0, [host(api, X[[0] * 99]), i[1]], o)),
    "long write": (RuntimeError, lambda api, m, i, o: i[0].write(np.ones(4, "f"))),
    "long read": (RuntimeError, lambda api, m, i, o: i[0].read(4, np.float32)),
    "list": (ValueError, lambda api, m, i, o: i[0].write([1.0])),
    "float64": (ValueError, lambda api, m, i, o: i[0].write(np.ones(3))),
    "strided host": (ValueError, lambda api, m, i, o: host(api, X[0, ::2])),
    "destroyed": (RuntimeError, lambda api, m, i, o: (i[0].destroy(), i[0].read(1, np.float32))),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_the_same_errors(name):
    error, mistake = MISTAKES[name]
    for api, keywords in ((minirt, {"backend": "numpy"}), (litert, {})):
        model = api.CompiledModel.from_buffer(MODEL, **keywords)
        buffers = model.create_input_buffers(0), model.create_output_buffers(0)
        with pytest.raises(error):
            mistake(api, model, *buffers)


def test_what_litert_answers_wrongly_or_cannot_fall_back_from_is_refused():
    cpu, gpu = minirt.HardwareAccelerator.CPU, minirt.HardwareAccelerator.GPU
    with pytest.raises(RuntimeError, match="runs on the CPU"):
        minirt.CompiledModel.from_buffer(MODEL, gpu)
    with minirt.CompiledModel.from_buffer(MODEL, gpu | cpu) as model:
        with pytest.raises(ValueError, match="holds float32, not uint8"):
            model.create_input_buffers(0)[0].write(np.uint8([1, 2, 3]))
        with pytest.raises(RuntimeError, match=r"has the inputs \(z, a\), not 'x'"):
            model.run_by_name("main", {"x": host(minirt, X)}, {})
    with pytest.raises(RuntimeError, match="closed"):
        model.create_input_buffers(0)


def test_host_memory_is_shared_and_an_input_that_is_left_out_keeps_its_value(backend):
    model = minirt.CompiledModel.from_buffer(MODEL, backend=backend)
    x, total = X.copy(), np.zeros(3, "f")
    outputs = dict(zip(["total", "above", "largest"], model.create_output_buffers(0), strict=True))
    outputs["total"], z = host(minirt, total), host(minirt, x)
    model.run_by_name("main", {"a": host(minirt, np.float32([10])), "z": z}, outputs)
    x *= 2
    model.run_by_name("main", {"z": z}, outputs)
    assert total.tolist() == [12, 6, 16]


def test_the_interpreter_does_not_import_it():
    script = (
        "import sys; from minirt import Interpreter; assert 'compiled_model' not in str(list(sys.modules))"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
