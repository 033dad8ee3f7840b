"""Limits on WHILE loops, enforced by counting at run time, or in advance where a forecast can tell."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...backends import Array, Program, View
from ...schema import BUILTIN_CODES
from ..core.limits import LOOP_COUNTS
from ..core.node import Node
from ..core.registry import REGISTRY
from .forecast import Forecast

ITERATIONS, WORK = COUNTED = "loop_iterations", "operations"
NEVER = 2**61  # a greater limit would overflow the counters


def counter(node: Node, limit: str = ITERATIONS) -> View:
    """How much of a limit the invocation's loops have used."""
    return node.context.state(LOOP_COUNTS, (len(COUNTED),), np.int64)[COUNTED.index(limit)]


def overrun(node: Node, limit: str = ITERATIONS) -> str:
    return str(node.context.limits.exceeded(limit, "this invocation's loops keep running"))


def count_iterations(node: Node, program: Program, iterations: int, work: int = 0) -> None:
    """Count iterations of `work` operations each. The work is checked only if it could reach its limit."""
    _count(node, program, ITERATIONS, iterations)
    if _is_heavy(node, work):
        _count(node, program, WORK, work)


def refuse_early(node: Node, program: Program, work: int) -> None:
    """Fail before the first iteration, if the loop's counters show that it will pass a limit."""
    limits = node.context.limits
    limit, iterations = ITERATIONS, limits.loop_iterations
    if _is_heavy(node, work):
        limit, iterations = WORK, limits.operations // work
    if forecast := _forecast(node, iterations):
        starts = [node.input(position).view.reshape() for position in forecast.positions]
        if not all(start.is_constant for start in starts):
            program.check(forecast.may_end, *starts, message=overrun(node, limit))
        elif not forecast.may_end(*(start.array() for start in starts)):
            program.check(lambda ends: ends, np.False_, message=overrun(node, limit))


def is_endless(node: Node, values: Sequence[Array | None]) -> bool:
    """Whether a loop is sure to exceed the limit on iterations. `None` marks an unknown first value."""
    if forecast := _forecast(node, node.context.limits.loop_iterations):
        starts = [values[position] for position in forecast.positions]
        return all(start is not None for start in starts) and not forecast.may_end(*starts)
    return False


def has_fixed_condition(node: Node, invariant: Sequence[bool]) -> bool:
    """Whether a loop's condition reads nothing that changes, so that the loop never ends once it starts."""
    model = node.context.model
    graph = model.subgraphs[node.options.cond_subgraph_index]
    read = {*graph.outputs, *(index for operator in graph.operators for index in operator.inputs)}
    names = [model.operator_name(operator) for operator in graph.operators]
    return (
        node.context.has_builtin_kernels
        and all(name in BUILTIN_CODES and name in REGISTRY and not REGISTRY[name].stateful for name in names)
        and not any(tensor.is_variable for tensor in graph.tensors)
        and all(fixed for index, fixed in zip(graph.inputs, invariant, strict=True) if index in read)
    )


def _is_heavy(node: Node, work: int) -> bool:
    """Whether iterations of this much work reach the limit on operations before that on iterations."""
    return work * node.context.limits.loop_iterations > node.context.limits.operations


def _count(node: Node, program: Program, limit: str, amount: int) -> None:
    used, most = counter(node, limit), int(min(getattr(node.context.limits, limit), NEVER))
    program.map(lambda done: done + min(amount, most + 1), used, out=used)
    program.check(lambda done: done <= most, used, message=overrun(node, limit))


def _forecast(node: Node, iterations: int) -> Forecast | None:
    model, options = node.context.model, node.options
    if node.context.has_builtin_kernels:
        with suppress(LookupError):
            condition = model.subgraphs[options.cond_subgraph_index]
            body = model.subgraphs[options.body_subgraph_index]
            forecast = Forecast(model, condition, body, int(min(iterations, NEVER)))
            if all(node.input(position).size == 1 for position in forecast.positions):
                return forecast
    return None
