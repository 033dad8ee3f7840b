"""Custom operators and the hook."""

import pickle

import numpy as np
import pytest

import minirt
from minirt import Builder, Interpreter, ModelError, custom_operator
from minirt.ops import REGISTRY

X = np.float32([1, -2, 3])


def around(name, **options):
    """2 * name(2 * x)"""
    b = Builder()
    x = b.input([3])
    y = b.op(name, b.add(x, x), shape=[None], **options)
    b.output(b.add(y, y))
    return b.to_bytes()


def same_shape(node):
    node.define(node.input(0).shape)


def power(node, x):
    return x ** node.attributes["exponent"]


@pytest.mark.python_steps
def test_a_custom_operator_serves_one_interpreter_and_pickles(backend):
    model, operators = around("Power", exponent=2), [custom_operator("Power", power, same_shape)]
    interpreter = pickle.loads(pickle.dumps(Interpreter(None, model, operators=operators, backend=backend)))
    np.testing.assert_array_equal(interpreter(X), 8 * X**2, strict=True)
    with pytest.raises(ModelError, match="Power"):
        Interpreter(None, model)(X)


def test_a_registered_operator_without_prepare_is_sized_by_its_results(backend, monkeypatch):
    monkeypatch.setitem(REGISTRY, "Positive", REGISTRY["NEG"])  # so that it is removed afterwards
    minirt.register_operator(custom_operator("Positive", lambda node, x: x[x > 0]))
    interpreter = Interpreter(None, around("Positive"), backend=backend)
    assert [interpreter(x).tolist() for x in (X, -X, 0 * X)] == [[4, 12], [8], []]


@pytest.mark.python_steps
def test_a_builtin_can_be_replaced_and_keeps_its_options(backend):
    shifted = custom_operator("LEAKY_RELU", lambda node, x: x + node.options.alpha, same_shape)
    interpreter = Interpreter(None, around("LEAKY_RELU", alpha=0.5), operators=[shifted], backend=backend)
    np.testing.assert_array_equal(interpreter(X), 4 * X + 1)


@pytest.mark.parametrize(
    ("evaluate", "prepare", "message"),
    [
        (lambda node, x: x[:2], same_shape, "shapes"),
        (lambda node, x: (x, x), None, "2 results"),
        (lambda node, x: None, same_shape, "0 results"),
        (lambda node, x: x.fill(0), same_shape, "read-only"),
        (lambda node, x: x.fill(0), None, "read-only"),
    ],
)
def test_a_faulty_operator_is_named(evaluate, prepare, message):
    operators = [custom_operator("Mine", evaluate, prepare)]
    with pytest.raises(ModelError, match=rf"Mine \(operator 1\).*{message}"):
        Interpreter(None, around("Mine"), operators=operators, backend="numpy")(X)


def test_the_hook_sees_folded_inner_and_eager_operators_on_every_run(backend):
    b = Builder()
    inner = b.subgraph()
    inner.output(inner.neg(inner.input([3])))
    x = b.add(b.input([3]), b.neg(np.float32([1, 1, 1])))
    y = b.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=inner)
    b.output(b.where(b.greater(y, 0.0), dtype=np.int64))
    seen = []

    def hook(site, inputs, outputs):
        seen.append((site.subgraph, site.name, inputs[0].tolist(), outputs[0].tolist()))

    interpreter = Interpreter(None, b.to_bytes(), hook=hook, backend=backend)
    interpreter(X)
    interpreter(X)
    assert seen == 2 * [
        (0, "NEG", [1, 1, 1], [-1, -1, -1]),
        (0, "ADD", [1, -2, 3], [0, -3, 2]),
        (1, "NEG", [0, -3, 2], [0, 3, -2]),
        (0, "STABLEHLO_COMPOSITE", [0, -3, 2], [0, 3, -2]),
        (0, "GREATER", [0, 3, -2], [False, True, False]),
        (0, "WHERE", [False, True, False], [[1]]),
    ]


def test_a_hook_that_asks_for_an_unfinished_output_does_not_spoil_it(backend):
    def hook(site, inputs, outputs):
        with pytest.raises(ValueError, match="no value until"):
            interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    interpreter = Interpreter(None, around("NEG"), hook=hook, backend=backend)
    np.testing.assert_array_equal(interpreter(X), -4 * X)
