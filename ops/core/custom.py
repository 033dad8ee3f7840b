"""Operators written as plain NumPy functions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from ...backends import Array, Program
from ...schema import ModelError
from .node import Eager, Node
from .registry import REGISTRY, Registration, options_table

Evaluate: TypeAlias = Callable[..., Any]
Prepare: TypeAlias = Callable[[Node], object]


def custom_operator(name: str, evaluate: Evaluate, prepare: Prepare | None = None) -> Registration:
    """An operator for `Interpreter(operators=[...])` or `register_operator`. `name` may be a builtin's.

    `evaluate(node, *inputs)` gives an array, or a tuple with one for each output. `prepare(node)` sizes the
    outputs with `node.define`; without it, they take the sizes of each run's results.
    """
    own_prepare, own_eval = partial(_prepare, evaluate, prepare), partial(_eval, evaluate)
    # A builtin's replacement keeps the facts declared about it, but takes any inputs and outputs.
    known = REGISTRY.get(name) or Registration(name, own_prepare, own_eval, options=options_table(name))
    known = replace(known, name=name, inputs=(0, None), outputs=(0, None))
    # It is stateful, since nothing says that the function gives the same answer twice.
    return replace(known, prepare=own_prepare, eval=own_eval, stateful=True)


def register_operator(operator: Registration) -> None:
    """Give an operator to all interpreters and builders of this process."""
    REGISTRY.override(operator.name, operator)


def _prepare(evaluate: Evaluate, prepare: Prepare | None, node: Node) -> None:
    if prepare is None:
        raise Eager(partial(_results, evaluate, node))
    try:
        prepare(node)
    except ModelError:
        raise
    except ValueError as error:
        raise ModelError(str(error)) from error


def _eval(evaluate: Evaluate, node: Node, program: Program, _: None) -> None:
    def run(*present: Array) -> list[Array]:
        return _results(evaluate, node, *node.spread(present))

    inputs = [tensor.view for tensor in node.operands if tensor]
    program.host(run, inputs, [tensor.view for tensor in node.outputs])


def _results(evaluate: Evaluate, node: Node, *inputs: Array | None) -> list[Array]:
    given = evaluate(node, *inputs)
    results = list(given) if isinstance(given, tuple | list) else [] if given is None else [given]
    node.require(
        len(results) == len(node.outputs),
        f"Eval gave {len(results)} results, but the operator has {len(node.outputs)} outputs",
    )
    return results
