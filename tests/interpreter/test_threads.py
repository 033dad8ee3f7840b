"""Threads that share an interpreter get their own answers, or a RuntimeError."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from minirt import Builder, Interpreter


def adder(backend, size=3, **options):
    b = Builder()
    b.output(b.add(b.input([size]), b.input([size])))
    interpreter = Interpreter(model_content=b.to_bytes(), backend=backend, **options)
    interpreter.allocate_tensors()
    return interpreter


def full(value, size=3):
    return np.full(size, value, np.float32)


@pytest.fixture
def elsewhere():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *args: pool.submit(function, *args).result()


def test_every_call_is_refused_during_another_thread_s_run(backend, elsewhere):
    refused = []

    def hook(*_):
        for name, *args in (
            ("invoke",), ("__call__", full(0), full(0)), ("set_tensor", 0, full(0)), ("get_tensor", 0),
            ("resize_tensor_input", 0, [5]), ("allocate_tensors",), ("reset_state",), ("timings",),
        ):  # fmt: skip
            with pytest.raises(RuntimeError, match="running already"):
                elsewhere(getattr(interpreter, name), *args)
            refused.append(name)

    interpreter = adder(backend, hook=hook)
    assert interpreter(full(1), full(2)).tolist() == [3] * 3 and len(refused) == 8


@pytest.mark.parametrize("invoked", [False, True])
def test_a_thread_whose_input_was_replaced_is_told(invoked, backend, elsewhere):
    interpreter = adder(backend)
    interpreter.set_tensor(0, full(1))
    if invoked:
        interpreter.invoke()
    elsewhere(interpreter.set_tensor, 0, full(5))
    with pytest.raises(RuntimeError, match="replaced the inputs"):
        interpreter.get_tensor(2) if invoked else interpreter.invoke()


def test_threads_may_take_turns(backend, elsewhere):
    interpreter, turns = adder(backend), [elsewhere, lambda function, *args: function(*args)]
    for value in range(8):
        setter, invoker, getter = (turns[value >> bit & 1] for bit in range(3))
        setter(interpreter.set_tensor, 0, full(value))
        setter(interpreter.set_tensor, 1, full(1))
        invoker(interpreter.invoke)
        assert getter(interpreter.get_tensor, 2)[0] == value + 1


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_race_gives_no_wrong_answer(size, backend):
    interpreter, usual = adder(backend, size), sys.getswitchinterval()

    def ask(x, in_one_call):
        if in_one_call:
            return interpreter(x, x)
        interpreter.set_tensor(0, x)
        interpreter.set_tensor(1, x)
        interpreter.invoke()
        return interpreter.get_tensor(2)

    def race(thread):
        wrong = 0
        for turn in range(300):
            try:
                wrong += (ask(full(thread, size), turn % 3 == 0) != 2 * thread).any()
            except RuntimeError:
                continue
        return wrong

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(race, range(3))) == [0, 0, 0]
    finally:
        sys.setswitchinterval(usual)
