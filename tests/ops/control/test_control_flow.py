import numpy as np
import pytest

from minirt import Builder, Interpreter, Limits, ModelError
from minirt.interpreter.recording import recorder
from oracles import assert_matches

X = np.float32([1, 2, 3])


def like(builder, values):
    return [builder.input(value.spec.shape_signature or value.shape, value.dtype) for value in values]


def loop(b, count, values, step):
    """Repeat `values = step(builder, turn, *values)`."""
    start = [b.constant(np.int32(0)), count, *values]
    condition, body = b.subgraph(), b.subgraph()
    condition.output(condition.less(*like(condition, start)[:2]))
    turn, limit, *carried = like(body, start)
    body.output(body.add(turn, 1), limit, *step(body, turn, *carried))
    return b.op("WHILE", *start, cond_subgraph_index=condition, body_subgraph_index=body)[2:]


def looping(step, count=None, shapes=([3],)):
    """A model of one loop. Without a `count`, that is its first input."""
    b = Builder()
    count = b.input([], np.int32) if count is None else b.constant(np.int32(count))
    b.output(*loop(b, count, [b.input(shape) for shape in shapes], step))
    return b.to_bytes()


def doubling(b, turn, x):
    return [b.add(x, x)]


def growing(b, turn, x):
    return [b.concatenation(x, b.reshape(b.cast(turn, dtype=np.float32), [1]), axis=0)]


def nested(b, turn, x):
    return loop(b, turn, [x], lambda inner, _, y: [inner.add(y, 1.0)])


def is_static(model):
    interpreter = Interpreter(model_content=model, backend="numpy")
    interpreter.allocate_tensors()
    return interpreter._main.first.dynamic is None


@pytest.mark.parametrize(("step", "shape"), [(doubling, [3]), (nested, [3]), (growing, [None])])
def test_loops_of_a_run_time_count(backend, step, shape):
    model = looping(step, shapes=[shape])
    for count in (0, 4):
        assert_matches(model, [np.int32(count), X], backend)
    assert is_static(model) == (step is not growing)


@pytest.mark.parametrize("most_inlined", [0, 1000])
def test_a_growing_loop_of_a_constant_count_is_unrolled_within_bounds(backend, monkeypatch, most_inlined):
    monkeypatch.setattr(recorder, "MOST_INLINED", most_inlined)
    model = looping(growing, 9, [[None]])
    assert_matches(model, [X], backend)
    assert is_static(model) == bool(most_inlined)


@pytest.mark.parametrize("most_inlined", [-100, 1000])
def test_loop_variables_may_swap_and_alias(backend, monkeypatch, most_inlined):
    monkeypatch.setattr(recorder, "MOST_INLINED", most_inlined)

    def step(b, turn, x, y, z, w):
        return [y, b.reshape(x, [3]), b.add(x, z), b.add(b.reverse_v2(w, [0]), y)]

    interpreter = Interpreter(model_content=looping(step, shapes=[[3]] * 4), backend=backend)
    x, y, z, w = inputs = X, 10 * X, 100 * X, -X
    for count in range(4):
        np.testing.assert_array_equal(interpreter(count, *inputs), [x, y, z, w])
        x, y, z, w = y, x, x + z, w[::-1] + y


def list_write(b, turn, items, x, gap=1):
    """`items[turn] = x`, as the converter writes it."""
    head = b.slice(items, [0, 0], b.concatenation(b.reshape(turn, [1]), [-1], axis=0))
    tail = b.slice(items, b.concatenation(b.reshape(b.add(turn, gap), [1]), [0], axis=0), [-1, -1])
    return [b.concatenation(head, b.reshape(x, [1, -1]), tail, axis=0), b.add(x, x)]


@pytest.mark.parametrize("gap", [1, 2])
def test_tensor_list_writes_keep_a_loop_static(backend, gap):
    model = looping(lambda *values: list_write(*values, gap), shapes=[[6, 3], [3]])
    items = np.arange(18, dtype=np.float32).reshape(6, 3)
    assert_matches(model, [np.int32(3), items, X], backend)
    assert is_static(model) == (gap == 1)
    interpreter = Interpreter(model_content=model, backend=backend)
    interpreter(2, items, X)
    np.testing.assert_array_equal(interpreter.get_tensor(1), items)
    with pytest.raises(ModelError, match="subgraph 2"):
        interpreter(7, items, X)


def test_a_list_with_an_axis_of_size_one_is_written_in_place_too():
    def steps(width):
        model = looping(list_write, count=4, shapes=[[6, width], [width]])
        interpreter = Interpreter(model_content=model, backend="numpy")
        interpreter.allocate_tensors()
        return len(interpreter.timings())

    assert steps(1) == steps(3)


@pytest.mark.parametrize("other", [doubling, lambda b, _, x: [b.tile(x, [2])]])
def test_if_takes_either_branch(backend, other):
    b = Builder()
    then, otherwise = b.subgraph(), b.subgraph()
    then.output(then.neg(then.input([3])))
    otherwise.output(other(otherwise, None, otherwise.input([3])))
    flag, x = b.input([1], np.bool_), b.input([3])
    b.output(b.neg(b.op("IF", flag, x, then_subgraph_index=then, else_subgraph_index=otherwise)))
    for taken in (True, False):
        assert_matches(b, [np.array([taken]), X], backend)
    assert is_static(b.to_bytes()) == (other is doubling)


@pytest.mark.parametrize(
    ("step", "shape", "fits"), [(doubling, [3], 10), (nested, [3], 4), (growing, [None], 10)]
)
def test_the_iteration_limit_covers_all_loops_of_one_invocation(backend, step, shape, fits):
    model = looping(step, shapes=[shape])
    interpreter = Interpreter(model_content=model, backend=backend, limits=Limits(loop_iterations=10))
    expected = interpreter(fits, X)
    np.testing.assert_array_equal(interpreter(fits, X), expected)
    with pytest.raises(ModelError, match=r"WHILE.*loop_iterations"):
        interpreter(fits + 1, X)
    np.testing.assert_array_equal(interpreter(fits, X), expected)


def test_unrolled_and_ever_changing_loops_are_limited_too():
    with pytest.raises(ModelError, match="loop_iterations"):
        Interpreter(None, looping(growing, 11, [[None]]), backend="numpy", limits=Limits(loop_iterations=10))(
            X
        )
    limits = Limits(repeated_operators=100)
    with pytest.raises(ModelError, match="repeated_operators"):
        Interpreter(None, looping(growing, shapes=[[None]]), backend="numpy", limits=limits)(1000, X)


def test_a_loop_that_cannot_end_fails_at_once(backend):
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()
    condition.input([3])
    condition.output(np.bool_(True))
    body.output(body.neg(body.input([3])))
    b.output(b.op("WHILE", b.input([3]), cond_subgraph_index=condition, body_subgraph_index=body))
    with pytest.raises(ModelError, match="loop_iterations"):
        Interpreter(None, b.to_bytes(), backend=backend, limits=Limits(loop_iterations=10**15))(X)


def calls(depth, width):
    """Each subgraph calls the next `width` times, and the last negates."""
    b = Builder()
    graphs = [b, *(b.subgraph() for _ in range(depth))]
    for graph in reversed(graphs):
        x = graph.input([3])
        for _ in range(width if graph.index < depth else 0):
            x = graph.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=graph.index + 1, shape=[3])
        graph.output(x if graph.index < depth else graph.neg(x))
    return b.to_bytes()


def test_calls_are_limited_in_depth_and_number(backend, monkeypatch):
    np.testing.assert_array_equal(Interpreter(None, calls(64, 1), backend=backend)(X), -X)
    with pytest.raises(ModelError, match="call_depth"):
        Interpreter(None, calls(65, 1), backend=backend).allocate_tensors()
    with monkeypatch.context() as patch:
        patch.setattr(recorder, "MOST_INLINED", -1000)  # or the builder would inline at every level
        exponential = calls(40, 2)
    with pytest.raises(ModelError, match="repeated_operators"):
        Interpreter(None, exponential, backend=backend).allocate_tensors()


def test_a_subgraph_must_fit_its_call():
    b = Builder()
    callee = b.subgraph()
    callee.output(callee.input([3], np.int32))
    b.output(b.op("STABLEHLO_COMPOSITE", b.input([3]), decomposition_subgraph_index=callee, shape=[3]))
    with pytest.raises(ModelError, match=r"subgraph 1 takes the types \['int32'\], not \['float32'\]"):
        Interpreter(None, b.to_bytes()).allocate_tensors()
