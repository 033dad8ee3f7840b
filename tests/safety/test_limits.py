"""Small files that ask for too much, and runs that the user stops."""

import contextlib
import signal
import tracemalloc

import numpy as np
import pytest

from minirt import Builder, Interpreter, Limits, ModelError

ONE = np.ones(1, np.float32)
HUGE = Limits(loop_iterations=10**15, operations=10**20)


def model(make, *shapes):
    b = Builder()
    b.output(make(b, *map(b.input, shapes)))
    return b.to_bytes()


def counting(test="LESS", step=1, size=1, eager=False):
    """A loop that counts from its first input while `test` holds against the second."""
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()
    start, given, (turn, end, x) = (
        [part.input([], np.int32), part.input([], np.int32), part.input([size])]
        for part in (b, condition, body)
    )
    condition.output(condition.op(test, *given[:2]))
    x = body.gather_nd(x, body.where(x), shape=[size]) if eager else body.neg(x)
    body.output(body.add(turn, step), end, x)
    b.output(b.op("WHILE", *start, cond_subgraph_index=condition, body_subgraph_index=body)[0])
    return b.to_bytes()


def pooling(side):
    def make(b, x):
        return b.max_pool_2d(b.broadcast_to(x, [1, side, side, 1]), filter=side, padding="SAME")

    return model(make, [1])


def convolution(side):
    def make(b, x):
        image = b.broadcast_to(x, [1, side, side, 1])
        return b.conv_2d(image, image, padding="SAME")

    return model(make, [1])


@contextlib.contextmanager
def memory_below(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize(
    ("test", "step", "end"), [("LESS", 1, 2**30), ("GREATER", -3, -(2**30)), ("LESS", 0, 1)]
)
def test_a_counted_loop_is_refused_before_its_first_turn(backend, test, step, end, eager):
    seen = []
    interpreter = Interpreter(
        None, counting(test, step, eager=eager), backend=backend, hook=lambda *x: seen.append(x)
    )
    with pytest.raises(ModelError, match=r"WHILE.*loop_iterations"):
        interpreter(0, end, ONE)
    assert not seen
    assert interpreter(end, end, ONE) == end


@pytest.mark.parametrize("grows", [False, True])
def test_a_condition_that_cannot_change_is_refused_at_once(backend, grows):
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()
    start, (flag, _), (same, x) = (
        [part.input([], bool), part.input([None])] for part in (b, condition, body)
    )
    condition.output(condition.logical_not(flag))
    body.output(same, body.pad(x, [[0, int(grows)]]))
    b.output(b.op("WHILE", *start, cond_subgraph_index=condition, body_subgraph_index=body)[1])
    interpreter = Interpreter(None, b.to_bytes(), backend=backend, limits=HUGE)
    with pytest.raises(ModelError, match="loop_iterations"):
        interpreter(False, ONE)
    assert interpreter(True, ONE) == ONE


@pytest.mark.parametrize("eager", [False, True])
def test_the_forecast_refuses_only_what_counting_would(backend, eager):
    limits, top = Limits(loop_iterations=10), 2**31 - 1
    interpreter = Interpreter(None, counting("LESS_EQUAL", 2, eager=eager), backend=backend, limits=limits)
    assert interpreter(0, 19, ONE) == 20
    assert interpreter(top - 4, top - 1, ONE) == top  # ten turns would wrap around
    with pytest.raises(ModelError, match="loop_iterations"):
        interpreter(0, 20, ONE)


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.parametrize("test", ["LESS", "NOT_EQUAL"])
def test_a_loop_counts_the_work_of_every_turn(backend, test, eager):
    limits, x = Limits(operations=10**6), np.ones(10_000, np.float32)
    interpreter = Interpreter(None, counting(test, size=x.size, eager=eager), backend=backend, limits=limits)
    with pytest.raises(ModelError, match="operations="):
        interpreter(0, 200, x)
    assert [interpreter(0, 10, x) for _ in range(20)] == [10] * 20


@pytest.mark.parametrize("make", [pooling, convolution])
def test_absurd_work_is_refused_at_allocation(backend, make):
    interpreter = Interpreter(model_content=make(4000), backend=backend)
    with memory_below(1 << 20), pytest.raises(ModelError, match=r"_2D \(operator 1\).*operations="):
        interpreter.allocate_tensors()


def test_folding_constants_counts_as_work():
    data = model(lambda b: b.max_pool_2d(b.fill([1, 40, 40, 1], 1.0), filter=40, padding="SAME"))
    with pytest.raises(ModelError, match=r"MAX_POOL_2D.*operations="):
        Interpreter(model_content=data, limits=Limits(operations=10**6)).allocate_tensors()


def test_an_operator_of_many_parts_counts_for_many():
    weights = np.ones((1, 1, 1, 1), np.float32)
    data = model(lambda b, x: b.neg(b.transpose_conv([1, 20, 20, 1], weights, x, stride=20)), [1, 1, 1, 1])
    with pytest.raises(ModelError, match="repeated_operators"):
        Interpreter(model_content=data, limits=Limits(repeated_operators=100)).allocate_tensors()


def test_memory_is_refused_before_it_is_taken(backend):
    data = model(lambda b, x: [b.neg(b.broadcast_to(x, [2**28])) for _ in range(3)], [1])
    interpreter = Interpreter(model_content=data, backend=backend)
    with contextlib.suppress(ModelError):
        interpreter.allocate_tensors()  # which imports the back end
    with memory_below(4 << 20), pytest.raises(ModelError, match="memory_bytes"):
        interpreter.allocate_tensors()


def test_tables_that_prepare_makes_count_as_memory(backend):
    data = model(lambda b, x: [b.arg_max(x, 0) for _ in range(40)], [10_000])  # each has a table of positions
    with pytest.raises(ModelError, match=r"ARG_MAX.*memory_bytes"):
        Interpreter(
            model_content=data, backend=backend, limits=Limits(memory_bytes=500_000)
        ).allocate_tensors()


def test_weights_that_would_unfold_past_the_limit_are_not_packed(backend):
    image = np.ones((1, 100, 100, 1), np.float32)  # 40 kB, whose windows take 26 MB
    data = model(lambda b, x: b.conv_2d(image, x, padding="VALID"), [1, 50, 50, 1])
    interpreter = Interpreter(model_content=data, backend=backend, limits=Limits(memory_bytes=1 << 20))
    with memory_below(20 << 20):
        assert (interpreter(np.ones((1, 50, 50, 1), np.float32)) == 2500).all()


def test_layers_that_share_weights_share_their_conversion(backend):
    b = Builder()
    x = b.input([1, 300], np.int8, quantization=(1, 0))
    weights = b.constant(np.eye(300, dtype=np.int8), quantization=(1, 0))
    for _ in range(50):
        x = b.fully_connected(x, weights, None)
    b.output(x)
    data = b.to_bytes()
    Interpreter(model_content=data, backend=backend).allocate_tensors()  # which imports the back end
    with memory_below(8 << 20):
        assert (Interpreter(model_content=data, backend=backend)(np.full((1, 300), 7, np.int8)) == 7).all()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.parametrize(
    ("data", "inputs"),
    [
        (lambda: counting("NOT_EQUAL", 0), [0, 1, ONE]),
        (lambda: counting("NOT_EQUAL", 0, eager=True), [0, 1, ONE]),
        (lambda: pooling(1500), [ONE]),
        (lambda: convolution(1500), [ONE]),
    ],
    ids=["loop", "eager loop", "pool", "convolution"],
)
def test_ctrl_c_stops_a_run_of_hours(backend, data, inputs):
    interpreter = Interpreter(model_content=data(), backend=backend, limits=HUGE, num_threads=2)
    interpreter.allocate_tensors()
    usual = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            interpreter(*inputs)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
    if len(inputs) == 3:
        assert interpreter(5, 5, ONE) == 5
