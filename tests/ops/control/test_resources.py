import pickle

import numpy as np
import pytest

from minirt import Builder, Interpreter, ModelError
from oracles import assert_matches

X = np.float32([1, 2])


def handle(b):
    return b.var_handle(shared_name="total", dtype="RESOURCE")


def with_variable(update, shape):
    """Starts a variable at [10, 20], and gives `update` of it and the input. Signature "peek" reads it."""
    b = Builder()
    start, peek = b.subgraph(), b.subgraph()
    start.assign_variable(handle(start), np.float32([10, 20]))
    for graph in (b, peek):
        graph.call_once(init_subgraph_index=start)
    old = b.read_variable(handle(b), dtype=np.float32, shape=shape)
    b.assign_variable(handle(b), update(b, old, b.input([2], name="x")))
    b.output(old, name="old")
    b.signature("step")
    peek.output(peek.read_variable(handle(peek), dtype=np.float32, shape=shape), name="value")
    peek.signature("peek")
    return b.to_bytes()


def test_a_variable_is_shared_kept_pickled_and_reset(backend):
    interpreter = Interpreter(
        model_content=with_variable(lambda b, old, x: b.add(old, x), [2]), backend=backend
    )
    peek = interpreter.get_signature_runner("peek")
    assert [interpreter(X).tolist() for _ in range(2)] == [[10, 20], [11, 22]]
    assert interpreter._main.first.dynamic is None
    interpreter.reset_all_variables()
    assert peek()["value"].tolist() == [12, 24]
    twin = pickle.loads(pickle.dumps(peek))
    interpreter.reset_state()
    assert (peek()["value"].tolist(), twin()["value"].tolist()) == ([10, 20], [12, 24])


def test_a_variable_may_change_its_shape(backend):
    model = with_variable(lambda b, old, x: b.concatenation(old, x, axis=0), [None])
    interpreter = Interpreter(model_content=model, backend=backend)
    assert [interpreter(n * X).tolist() for n in (1, 3, 5)] == [
        [10, 20],
        [10, 20, 1, 2],
        [10, 20, 1, 2, 3, 6],
    ]
    interpreter.reset_state()
    assert interpreter(X).tolist() == [10, 20]


@pytest.mark.parametrize("shape", [[2], [None]])
def test_reading_an_unassigned_variable_is_an_error(backend, shape):
    b = Builder()
    b.output(b.read_variable(handle(b), dtype=np.float32, shape=shape))
    with pytest.raises(ModelError, match=r"READ_VARIABLE.*assigned"):
        Interpreter(model_content=b.to_bytes(), backend=backend)()


@pytest.mark.parametrize("flipped", [False, True])
def test_hash_tables_match_litert(backend, flipped):
    words, numbers = np.array([b"a", b"b", b"a", b"?"], object), np.int64([1, 2, 1, -1])
    keys, values = (numbers, words) if flipped else (words, numbers)
    key_type, value_type = ("INT64", "STRING") if flipped else ("STRING", "INT64")
    b = Builder()
    table = b.hashtable(table_id=3, key_dtype=key_type, value_dtype=value_type, dtype="RESOURCE")
    b.hashtable_import(table, b.constant(keys[:3], key_type), b.constant(values[1:], value_type))
    b.hashtable_import(table, b.constant(keys, key_type), b.constant(values, value_type))
    found = b.hashtable_find(
        table, b.input([2, 2], key_type), b.constant(values[:1], value_type), dtype=value_type
    )
    b.output(found, b.hashtable_size(table))
    assert_matches(b, [keys.reshape(2, 2)], backend)


def test_lookup_in_sorted_keys(backend):
    b = Builder()
    wanted = b.input([6], np.int32)
    for rows in (np.float32([[1, 2], [3, 4], [5, 6]]), np.array([b"a", b"bc", b"d"], object)):
        for output in b.hashtable_lookup(wanted, np.int32([-3, 4, 9]), rows):
            b.output(output)
    assert_matches(b, [np.int32([9, -7, 4, 5, -3, 12])], backend)


def test_a_variable_keeps_its_real_values_across_scales(backend):
    b = Builder()
    b.assign_variable(handle(b), b.input([3], np.int8, quantization=(0.5, 10)))
    for quantization in ((0.25, 0), (1, -5)):
        b.output(b.read_variable(handle(b), dtype=np.int8, shape=[3], quantization=quantization))
    fine, coarse = Interpreter(model_content=b.build(), backend=backend)(np.int8([10, 14, 0]))
    assert (fine.tolist(), coarse.tolist()) == ([0, 8, -20], [-5, -3, -10])
