"""What the interpreter promises beyond LiteRT."""

import gc
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minirt
from minirt import Builder, Interpreter, Limits, ModelError

X = np.float32([[1, -2, 3]])


def chain():
    """x -> 2x -> 4x -> 8x, in tensors 0 to 3."""
    b = Builder()
    x = b.input([None, 3])
    for _ in range(3):
        x = b.add(x, x)
    b.output(x)
    return b.to_bytes()


def padded():
    """The size of the output follows the second input's values."""
    b = Builder()
    x = b.input([1, 3])
    y = b.pad(b.add(x, x), b.input([2, 2], np.int32))
    b.output(b.add(y, y))
    return b.to_bytes()


def delay():
    b = Builder()
    x = b.input([1, 1, 1, 1], np.int8, quantization=(1.0, 0))
    b.output(b.op("CIRCULAR_BUFFER", x, shape=(1, 2, 1, 1), cycles_max=1))
    return b.to_bytes()


def test_a_call_resizes_and_converts_without_loss(backend):
    interpreter = Interpreter(model_content=chain(), backend=backend)
    np.testing.assert_array_equal(interpreter(X), 8 * X, strict=True)
    np.testing.assert_array_equal(interpreter([[1, 2, 3], [0.5, 0, 0]]), [[8, 16, 24], [4, 0, 0]])
    with pytest.raises(ValueError, match="takes 1 inputs, but got 2"):
        interpreter(X, X)
    quantized = Interpreter(model_content=delay(), backend="numpy")
    with pytest.raises(ValueError, match="quantize it"):
        quantized([[[[0.5]]]])
    with pytest.raises(ValueError, match="do not fit"):
        quantized([[[[200]]]])


def test_once_warm_the_call_path_still_checks_and_copies(backend):
    interpreter = Interpreter(model_content=chain(), backend=backend)
    x = np.float32([[1, 2, 3], [4, 5, 6]])
    results = [interpreter(value) for value in (x, -x, np.asfortranarray(x), x[::-1], np.ma.array(x))]
    np.testing.assert_array_equal(results, 8 * np.array([x, -x, x, x[::-1], x]), strict=True)
    for wrong in (
        x.view(np.int32),
        x.astype(">f4"),
        x.reshape(3, 2),
        x[:1],
        x[..., None],
        x[0, 0],
        None,
        b"",
    ):
        with pytest.raises(ValueError, match="Cannot set"):
            interpreter.set_tensor(0, wrong)

    tracemalloc.start()
    for _ in range(2000):
        interpreter(x)
    leaked, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert leaked < 2000


def test_once_warm_a_change_to_any_input_that_sizes_is_noticed(backend):
    b = Builder()
    b.output(b.slice(b.input([3]), b.input([1], np.int32), b.input([1], np.int32)))
    interpreter = Interpreter(model_content=b.to_bytes(), backend=backend)
    for turn, (begin, size) in enumerate([(1, -1), (1, -1), (0, -1), (0, -1), (0, 2), (1, 2), (1, -1)]):
        x = [turn, 8, 9]
        assert interpreter(x, [begin], [size]).tolist() == x[begin:][: None if size < 0 else size]


def test_an_intermediate_is_true_or_refused(backend):
    interpreter = Interpreter(model_content=chain(), backend=backend)
    interpreter(X)
    np.testing.assert_array_equal(interpreter.get_tensor(0), X)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(1)

    interpreter = Interpreter(None, padded(), experimental_preserve_all_tensors=True, backend=backend)
    interpreter.allocate_tensors()
    with pytest.raises(ValueError, match="no value until invoke"):
        interpreter.get_tensor(1)
    for after in (1, 2, 1):
        interpreter(after * X, [[0, 0], [0, after]])
        np.testing.assert_array_equal(interpreter.get_tensor(1), 2 * after * X)
        np.testing.assert_array_equal(interpreter.get_tensor(3), np.pad(2 * after * X, [[0, 0], [0, after]]))
        assert interpreter.get_output_details()[0]["shape"].tolist() == [1, 3 + after]


def test_an_output_that_only_reshapes_an_input_keeps_its_value(backend):
    b = Builder()
    b.output(b.reshape(b.input([1, 3]), [3]))
    interpreter = Interpreter(model_content=b.to_bytes(), backend=backend)
    interpreter(X)
    interpreter.set_tensor(0, -X)
    np.testing.assert_array_equal(interpreter.get_tensor(b.graph.outputs[0]), X[0])


def test_a_failed_run_leaves_no_outputs_and_the_next_one_works(backend):
    b = Builder()
    b.output(b.gather(np.float32([5, 6]), b.input([1], np.int32)))
    interpreter = Interpreter(model_content=b.to_bytes(), backend=backend)
    assert interpreter([1]) == 6
    interpreter.set_tensor(0, np.int32([2]))
    with pytest.raises(RuntimeError, match="GATHER"):
        interpreter.invoke()
    with pytest.raises(ValueError, match="no value"):
        interpreter.get_tensor(b.graph.outputs[0])
    assert interpreter([0]) == 5


def test_an_array_outlives_its_allocation_and_its_interpreter(backend):
    interpreter = Interpreter(model_content=chain(), backend=backend)
    interpreter(X)
    old = interpreter.tensor(3)()
    interpreter(np.zeros((5, 3)))
    del interpreter
    gc.collect()
    np.testing.assert_array_equal(old, 8 * X)


@pytest.mark.parametrize(("model", "inputs"), [(chain, [X]), (padded, [X, [[0, 0], [1, 1]]])])
def test_dropping_an_interpreter_frees_its_arena_at_once(backend, model, inputs):
    interpreter = Interpreter(model_content=model(), backend=backend)
    interpreter(*inputs)
    arena = weakref.ref(interpreter.tensor(0)().base)
    gc.disable()
    try:
        del interpreter
        assert arena() is None
    finally:
        gc.enable()


def test_a_pickle_carries_state_and_inputs_and_shares_nothing(backend):
    interpreter = Interpreter(model_content=delay(), backend=backend)
    interpreter([[[[7]]]])
    twin = pickle.loads(pickle.dumps(interpreter))
    twin.invoke()
    assert twin.get_tensor(1).ravel().tolist() == [7, 7]
    twin([[[[1]]]])
    assert interpreter([[[[9]]]]).ravel().tolist() == [7, 9]


def test_a_pickle_does_not_write_to_the_buffers_that_it_is_lent(backend):
    interpreter, buffers = Interpreter(model_content=delay(), backend=backend), []
    interpreter([[[[7]]]])
    data = pickle.dumps(interpreter, 5, buffer_callback=lambda buffer: buffers.append(bytes(buffer)))
    for value in (1, 2):
        assert pickle.loads(data, buffers=buffers)([[[[value]]]]).ravel().tolist() == [7, value]


def test_resizing_one_input_leaves_the_others_their_values(backend):
    b = Builder()
    b.output(b.mul(b.input([None, 3]), b.input([1])))
    interpreter = Interpreter(model_content=b.to_bytes(), backend=backend)
    for factor, rows in ((2, 2), (3, 1)):  # the second returns to a shape that is remembered
        interpreter(np.ones((3 - rows, 3)), [factor])
        interpreter.resize_tensor_input(0, [rows, 3])
        interpreter.allocate_tensors()
        assert interpreter.get_tensor(1).tolist() == [factor]


def test_interpreters_run_side_by_side_in_threads(backend):
    model = minirt.load(chain())

    def work(seed):
        interpreter = Interpreter(model_content=model, backend=backend)
        return all(np.array_equal(interpreter(X + seed + n), 8 * (X + seed + n)) for n in range(200))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_timings_name_every_operator_across_stages(backend):
    interpreter = Interpreter(model_content=padded(), backend=backend)
    expected = interpreter(X, [[0, 0], [1, 1]])
    timings = interpreter.timings()
    assert {site.position for timing in timings for site in timing.sites} == {0, 1, 2}
    np.testing.assert_array_equal(interpreter.get_tensor(4), expected)


def test_one_error_lists_all_that_is_missing():
    b = Builder()
    x = b.pad(b.input([3]), b.input([1, 2], np.int32))
    for name in ("FlexErf", "FlexErf", "edgetpu-custom-op", "Mine\x1b"):
        x = b.op(name, x, shape=[3])
    branch = b.subgraph()
    branch.output(branch.op("ethos-u", branch.input([3]), shape=[3]))
    b.output(b.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=branch, shape=[3]))
    b.output(b.softmax(b.input([3], np.bool_), shape=[3]))
    interpreter = Interpreter(model_content=b.to_bytes())
    with pytest.raises(ModelError) as caught:
        interpreter.allocate_tensors()
    _, flex, tpu, mine, softmax, ethos = str(caught.value).splitlines()
    assert "SELECT_TF_OPS (and 1 more" in flex
    assert "edgetpu_compiler" in tpu
    assert "Mine\\x1b" in mine and "custom_operator" in mine
    assert "SOFTMAX" in softmax and "bool" in softmax
    assert "subgraph 1" in ethos and "Vela" in ethos


def test_a_vela_model_is_refused_by_name_though_nothing_writes_its_scratch():
    b = Builder()
    b.output(b.op("ethos-u", b.input([64], np.uint8), b.input([3], np.int8), shape=[3]))
    graph = b.model.subgraphs[0]
    graph.inputs = graph.inputs[1:]
    with pytest.raises(ModelError, match=r"Ethos-U.*before Vela"):
        Interpreter(model_content=b.model).allocate_tensors()


def test_what_is_unsupported_past_a_dynamic_operator_is_refused_at_allocation():
    b = Builder()
    b.output(b.softmax(b.pad(b.input([3], np.bool_), b.input([1, 2], np.int32)), shape=[3]))
    with pytest.raises(ModelError, match="SOFTMAX"):
        Interpreter(model_content=b.to_bytes(), backend="numpy").allocate_tensors()


def test_folded_constants_count_towards_the_memory_limit():
    b = Builder()
    b.output(*[b.fill([1000], np.float32(value)) for value in range(3)])
    with pytest.raises(ModelError, match=r"FILL \(operator 2\).*memory_bytes"):
        Interpreter(model_content=b.to_bytes(), limits=Limits(memory_bytes=10_000)).allocate_tensors()
    interpreter = Interpreter(model_content=chain(), backend="numpy")
    interpreter.resize_tensor_input(0, [2**30, 3])
    with pytest.raises(RuntimeError, match="memory_bytes"):
        interpreter.allocate_tensors()
    np.testing.assert_array_equal(interpreter(X), 8 * X)
