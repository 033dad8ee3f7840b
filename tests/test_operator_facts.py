"""What is known of an operator lives with it, so that adding one touches one file."""

import ast
from pathlib import Path

import numpy as np
import pytest

import minirt
from minirt.analysis import inspect_model, memory_report, shrink_model
from minirt.ops import ALL_INPUTS, REGISTRY, Weights, register
from minirt.ops.numerics.window import Window, slide
from minirt.schema import BUILTIN_CODES
from oracles import assert_same, random_array, run_minirt

ROOT = Path(__file__).parents[1]
SHARED = [
    source
    for folder in ("models", "analysis", "cli", "interpreter", "backends")
    for source in (ROOT / folder).rglob("*.py")
    if "micro" not in source.relative_to(ROOT).parts
]
# The calls that name an operator in order to write one.
BUILDS_BY_NAME = {"op", "add", "StripeOperator", "make_operator", "_added_state"}


def operator_names_in(tree):
    """The strings that name operators, other than those that are returned or passed on to build one."""
    names = (REGISTRY.keys() | BUILTIN_CODES.keys()) - {"CUSTOM"}
    building = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in BUILDS_BY_NAME:
            building += node.args[:1]
        elif isinstance(node, ast.keyword) and node.arg == "activation":
            building.append(node.value)
        elif isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple):
            building += node.value.elts[:1]
    strings = [x for x in ast.walk(tree) if isinstance(x, ast.Constant) and isinstance(x.value, str)]
    return [x.value for x in strings if x not in building and {*x.value.split()} <= names and x.value.strip()]


def test_no_shared_code_tests_an_operators_name():
    assert operator_names_in(ast.parse('name == "ADD" or name in "MUL SUB".split() or b.op("PAD")'))[1:]
    found = {source.name: operator_names_in(ast.parse(source.read_text("utf-8"))) for source in SHARED}
    found["header.py"] = {*found["header.py"]} - {"RANK", "SHAPE"}  # these end the names of C macros
    assert not {file: names for file, names in found.items() if names}


def prepare_filter(node):
    """One kernel of [width, height] slides over every channel."""
    x, kernel = node.input(0), node.input(1)
    spans = Window.from_options(node.options, kernel.shape[2:0:-1]).spans(x.shape[1:3])
    node.define([x.shape[0], *(span.windows for span in spans), x.shape[3]], x.dtype)
    return spans


def eval_filter(node, program, spans):
    windows = slide(program, node.input(0).view, spans, np.float32(0))
    kernel = node.input(1).view[0, :, :, 0].transpose(1, 0)
    program.copy(program.contract(windows, kernel, 2, np.float32), node.output.view)


def prepare_hypot(node):
    node.same_type(*node.inputs)
    node.define(np.broadcast_shapes(*(x.shape for x in node.inputs)), node.input(0).dtype)


def eval_hypot(node, program, _):
    program.map(lambda a, b: np.sqrt(a * a + b * b), *(x.view for x in node.inputs), out=node.output.view)


def prepare_crop(node):
    node.define(node.integers(node.input(1)), node.input(0).dtype)


def eval_crop(node, program, _):
    program.copy(node.input(0).view[tuple(map(slice, node.output.shape))], node.output.view)


@pytest.fixture(autouse=True)
def new_operators():
    weights = Weights((0, 2, 1, 3))
    register("Filter", prepare_filter, 2, options="Conv2DOptions", weights=weights, window_padding="zero")(
        eval_filter
    )
    register("Hypot", prepare_hypot, 2, data=ALL_INPUTS)(eval_hypot)
    register("Crop", prepare_crop, 2, size_input=1)(eval_crop)
    yield
    for name in ("Filter", "Hypot", "Crop"):
        del REGISTRY[name]


def network():
    b = minirt.Builder()
    kernel = random_array(np.random.default_rng(0), (1, 3, 5, 1), "f")
    x = b.input((1, 64, 16, 1))
    x = b.hypot(b.filter(b.mul(x, [1.0, 2.0] * 8), kernel), 2)
    x = b.filter(x, kernel, stride=4, padding=((2, 2), (1, 1)))
    b.output(b.crop(x, [1, 8, 2, 3]))
    return b.build()


def test_inspect_and_memory_know_a_new_operator():
    operators = inspect_model(network()).operators
    assert [each.multiply_accumulates for each in operators if each.name == "Filter"] == [
        64 * 16 * 16 * 15,
        16 * 4 * 16 * 15,
    ]
    assert memory_report(network()).dynamic_tensors == []
    b = minirt.Builder()
    b.output(b.crop(b.input((4, 4)), b.input((2,), np.int32), shape=(2, 2), name="corner"))
    assert memory_report(b.build()).dynamic_tensors == ["corner"]


def test_the_batch_size_and_stripes_pass_through_a_new_operator(backend):
    images = random_array(np.random.default_rng(1), (3, 64, 16, 1), "f")
    model = network()
    expected = np.concatenate([run_minirt(minirt.schema.dump(model), [x[None]], backend)[0] for x in images])
    batched = minirt.schema.dump(minirt.with_batch_size(model, 3))
    assert_same(run_minirt(batched, [images], backend)[0], expected)

    shrunk = shrink_model(model)
    names = [each.name for each in inspect_model(shrunk.data).operators]
    assert min(names.count("Filter") // 2, names.count("Hypot")) > 1
    assert_same(run_minirt(shrunk.data, [images[:1]], backend)[0], expected[:1])
