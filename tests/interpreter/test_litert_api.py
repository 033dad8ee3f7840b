"""The same scripts, run with LiteRT's Interpreter and with ours."""

import inspect

import numpy as np
import pytest

import minirt
from minirt import Builder

litert = pytest.importorskip("ai_edge_litert.interpreter")
X, Y = np.float32([[1, -2, 3]]), np.float32([[4, 5, -6]])
INPUT, OTHER, CONSTANT, HIDDEN, OUTPUT = 0, 1, 3, 2, 4


def model():
    b = Builder()
    x, y = b.input([None, 3], name="x"), b.input([1, 3], name="a")
    b.output(b.mul(b.add(x, y), np.float32([1, 2, 3])), name="product")
    weights = b.constant(np.ones((2, 3), np.int8), quantization=([0.5, 0.25], [0, 0], 0))
    codes = b.quantize(x, dtype=np.int8, quantization=(0.1, -3))
    b.output(b.fully_connected(codes, weights, None, quantization=(0.5, 1)), name="codes")
    b.output(b.sum(y, [0, 1]), name="total")
    b.signature()
    return b.to_bytes()


MODEL = model()


def both(content=MODEL, backend="numpy"):
    kernels = litert.OpResolverType.BUILTIN_REF
    return (
        minirt.Interpreter(None, content, None, 1, kernels, backend=backend),
        litert.Interpreter(None, content, None, 1, kernels),
    )


def assert_identical(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_identical(*pair)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    else:
        assert ours == theirs


def test_methods_take_literts_arguments_in_its_order():
    for name, method in inspect.getmembers(litert.Interpreter, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            theirs = list(inspect.signature(method).parameters)
            ours = list(inspect.signature(getattr(minirt.Interpreter, name)).parameters)
            assert ours[: len(theirs)] == theirs
    assert [(x.name, x.value) for x in minirt.OpResolverType] == [
        (x.name, x.value) for x in litert.OpResolverType
    ]


def test_a_whole_script_sees_the_same_values_of_the_same_types(backend):
    def script(it):
        yield it.get_input_details(), it.get_output_details(), it.get_tensor_details(), it._get_ops_details()
        yield it.get_signature_list(), it._get_full_signature_list(), it.num_subgraphs()
        yield it.get_tensor(CONSTANT)
        it.resize_tensor_input(INPUT, [2, 3], strict=True)
        it.resize_tensor_input(OUTPUT, [2, 3])
        yield it.get_input_details()
        it.allocate_tensors()
        yield it.get_output_details(), it.tensor(OUTPUT)().shape
        it.tensor(INPUT)()[...] = X
        it.set_tensor(np.int32(OTHER), np.float32([[4, 0, 5, 0, -6, 0]])[:, ::2])
        it.allocate_tensors()
        for _ in range(2):
            it.invoke()
            yield [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
        runner = it.get_signature_runner()
        yield runner(x=np.tile(X, (4, 1)), a=Y), runner(a=X, x=Y)
        yield runner.get_input_details(), runner.get_output_details()

    ours, theirs = both(backend=backend)
    assert_identical(list(script(ours)), list(script(theirs)))


def test_an_index_may_be_a_0d_array_and_a_path_may_be_bytes(backend, tmp_path):
    def script(it):
        first, output = np.array(0), np.array(OUTPUT, np.int32)
        it.resize_tensor_input(first, [2, 3])
        it.allocate_tensors()
        it.set_tensor(OTHER, Y)
        for x in (X, Y):
            it.set_tensor(first, np.tile(x, (2, 1)))
            it.invoke()
            yield it.get_tensor(output), it.get_tensor(output, first), it.tensor(output)().copy()
        yield it.get_tensor_details(first)[0], it._get_tensor_details(output, first)
        yield it.get_signature_runner()._subgraph_index

    (path := tmp_path / "modèle.tflite").write_bytes(MODEL)
    ours = minirt.Interpreter(bytes(path), backend=backend)
    theirs = litert.Interpreter(bytes(path), None, None, 1, litert.OpResolverType.BUILTIN_REF)
    assert_identical(list(script(ours)), list(script(theirs)))


def test_strings_come_back_as_bytes(backend):
    def script(it):
        it.allocate_tensors()
        for words in (np.array(["a", "bc"]), np.array([b"d", b""]), np.array([b"\0e", b"f"], object)):
            it.set_tensor(0, words)
            it.invoke()
            yield it.get_tensor(it.get_output_details()[0]["index"]), it.get_input_details()

    b = Builder()
    b.output(b.gather(b.input([2], "STRING"), [1, 0]))
    ours, theirs = both(b.to_bytes(), backend)
    assert_identical(list(script(ours)), list(script(theirs)))


MISTAKES = {
    "invoke first": (False, RuntimeError, lambda it: it.invoke()),
    "set first": (False, ValueError, lambda it: it.set_tensor(INPUT, X)),
    "get first": (False, ValueError, lambda it: it.get_tensor(OUTPUT)),
    "view first": (False, ValueError, lambda it: it.tensor(INPUT)()),
    "type": (True, ValueError, lambda it: it.set_tensor(INPUT, X.astype(float))),
    "list": (True, ValueError, lambda it: it.set_tensor(INPUT, X.tolist())),
    "rank": (True, ValueError, lambda it: it.set_tensor(INPUT, X[0])),
    "shape": (True, ValueError, lambda it: it.set_tensor(INPUT, X[:, :1])),
    "set index": (True, ValueError, lambda it: it.set_tensor(99, X)),
    "get index": (True, ValueError, lambda it: it.get_tensor(-1)),
    "subgraph": (True, ValueError, lambda it: it.get_tensor_details(1)),
    "operator": (False, ValueError, lambda it: it._get_op_details(99)),
    "resize index": (True, RuntimeError, lambda it: it.resize_tensor_input(99, [1])),
    "resize constant": (True, RuntimeError, lambda it: it.resize_tensor_input(CONSTANT, [9])),
    "resize by a matrix": (True, ValueError, lambda it: it.resize_tensor_input(INPUT, [[1, 3]])),
    "strict size": (True, RuntimeError, lambda it: it.resize_tensor_input(INPUT, [1, 4], strict=True)),
    "strict rank": (True, RuntimeError, lambda it: it.resize_tensor_input(INPUT, [3], strict=True)),
    "not allocated again": (True, RuntimeError, lambda it: (it.resize_tensor_input(0, [2, 3]), it.invoke())),
    "misfit": (True, RuntimeError, lambda it: (it.resize_tensor_input(0, [1, 4]), it.allocate_tensors())),
    "signature": (True, ValueError, lambda it: it.get_signature_runner("other")),
    "keyword missing": (True, ValueError, lambda it: it.get_signature_runner()(x=X)),
    "keyword unknown": (True, ValueError, lambda it: it.get_signature_runner()(x=X, b=Y)),
    "keyword type": (True, ValueError, lambda it: it.get_signature_runner()(x=X, a=Y.astype(float))),
    "no key": (True, ValueError, lambda it: type(it.get_signature_runner())(it)),
    "index of text": (True, TypeError, lambda it: it.resize_tensor_input("0", [2, 3])),
    "index in a list": (True, TypeError, lambda it: it.set_tensor([INPUT], X)),
    "no model": (False, ValueError, lambda it: type(it)()),
    "two models": (False, ValueError, lambda it: type(it)("model.tflite", MODEL)),
    "no file": (False, ValueError, lambda it: type(it)("absent.tflite")),
    "threads": (False, ValueError, lambda it: type(it)(model_content=MODEL, num_threads=0)),
    "resolver": (False, ValueError, lambda it: type(it)(None, MODEL, experimental_op_resolver_type=7)),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise_the_same_errors(name):
    allocated, error, mistake = MISTAKES[name]
    for interpreter in both():
        if allocated:
            interpreter.allocate_tensors()
        with pytest.raises(error):
            mistake(interpreter)


def test_delegates_are_refused_with_the_error_that_scripts_catch():
    for error in (ValueError, OSError):
        with pytest.raises(error, match="leave the delegate out"):
            minirt.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="leave the delegate out"):
        minirt.Interpreter(model_content=MODEL, experimental_delegates=[object()])
