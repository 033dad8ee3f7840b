"""IF, WHILE, CALL_ONCE and STABLEHLO_COMPOSITE: operators that call subgraphs.

Prepare inlines the subgraphs, so its plan is a finished program. Where only a run can tell the sizes, the
operator is eager, and calls them from Python.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...backends import Array, Program, View
from ...backends.costs import operations
from ..core.node import Dynamic, Eager, Node
from ..core.registry import quantized, register
from ..core.tensor import Tensor
from ..numerics.common_scale import expect_same_codes
from .loop_limits import count_iterations, counter, has_fixed_condition, is_endless, overrun, refuse_early
from .tensor_list import list_writes

ANY = (0, None)


def prepare_composite(node: Node) -> Program:
    return _inline(node, node.options.decomposition_subgraph_index, first=0)


def prepare_if(node: Node) -> Program:
    condition, *arguments = node.inputs
    _check_flag(node, condition)
    branches = node.options.then_subgraph_index, node.options.else_subgraph_index
    if not condition.is_constant:
        with suppress(Dynamic):
            return _both_branches(node, condition, branches, arguments)
    return _inline(node, branches[0] if node.value(condition).item() else branches[1], first=1)


def prepare_call_once(node: Node) -> Program:
    subgraph = node.options.init_subgraph_index
    _check_call(node, subgraph, [], [])
    pending = node.context.state(("pending", subgraph), (), np.bool_, True)

    def run_once() -> list[Array]:
        if pending.array():
            node.context.call(subgraph, [])
            pending.array()[...] = False
        return []

    try:
        initializer, _ = node.context.trace(subgraph, [])
    except Dynamic:
        raise Eager(run_once) from None
    program = Program(node.site)
    with program.when(pending):
        program.extend(initializer)
        program.fill(pending, False)
    return program


def prepare_while(node: Node) -> Program:
    condition, body = node.options.cond_subgraph_index, node.options.body_subgraph_index
    _check_call(node, body, node.inputs, node.inputs)
    _check_call(node, body, node.inputs, node.outputs)
    _check_call(node, condition, node.inputs, None)
    graph = node.context.model.subgraphs[body]
    invariant = [before == after for before, after in zip(graph.inputs, graph.outputs, strict=True)]
    with suppress(Dynamic):
        return _loop(node, condition, body, invariant)
    if not has_fixed_condition(node, invariant):
        with suppress(Dynamic):
            return _unroll(node, condition, body)
    raise Eager(lambda *arrays: _iterate(node, condition, body, invariant, arrays))


@register("STABLEHLO_COMPOSITE", prepare_composite, inputs=ANY, outputs=ANY, stateful=True, role="composite")
@register("IF", prepare_if, inputs=(1, None), outputs=ANY, stateful=True, type_versions=quantized(1, 1))
@register("CALL_ONCE", prepare_call_once, inputs=0, outputs=0, stateful=True)
@register(
    "WHILE", prepare_while, inputs=ANY, outputs=ANY, stateful=True, role="loop", type_versions=quantized(1, 1)
)
def eval_inlined(node: Node, program: Program, inlined: Program) -> None:
    program.extend(inlined)


def _inline(node: Node, subgraph: int, first: int) -> Program:
    """Call a subgraph on the inputs from `first` on."""
    arguments = node.inputs[first:]
    _check_call(node, subgraph, arguments, node.outputs)
    try:
        program, results = node.context.trace(subgraph, arguments)
    except Dynamic:
        raise Eager(lambda *arrays: node.context.call(subgraph, _operands(node, arrays)[first:])) from None
    return _finish(node, program, results)


def _both_branches(
    node: Node, condition: Tensor, branches: Sequence[int], arguments: list[Tensor]
) -> Program:
    for branch in branches:
        _check_call(node, branch, arguments, node.outputs)
    traced = [node.context.trace(branch, arguments) for branch in branches]
    (_, first), (_, second) = traced
    _expect_same_shapes(first, second)
    outputs = [node.define(result.shape, output=position).view for position, result in enumerate(first)]
    program = Program(node.site)
    flags = program.copy(condition.view), program.map(lambda flag: ~flag, condition.view)
    for flag, (steps, results) in zip(flags, traced, strict=True):
        with program.when(flag):
            program.extend(steps)
            for result, output in zip(results, outputs, strict=True):
                program.copy(result.view, output)
    return program


def _loop(node: Node, condition: int, body: int, invariant: Sequence[bool]) -> Program:
    """A loop whose every iteration has the same shapes."""
    program = Program(node.site)
    carried = [
        tensor if fixed else tensor.with_view(program.copy(tensor.view))
        for tensor, fixed in zip(node.inputs, invariant, strict=True)
    ]
    test, flag = _trace_condition(node, condition, carried)
    stand_ins = list_writes(node.context.model, node.context.model.subgraphs[body])
    body_steps, results = node.context.trace(body, carried, stand_ins)
    _expect_same_shapes(carried, results)
    pairs = zip(*([x.view.reshape(x.size) for x in side] for side in (results, carried)), strict=True)
    moves = [(new, old) for new, old in pairs if new != old]  # flat, since size-1 axes have any stride
    overwritten = {target.buffer for _, target in moves}
    work = operations(test.steps + body_steps.steps)
    refuse_early(node, program, work)
    never_ends = flag.is_constant or has_fixed_condition(node, invariant)  # if its first iteration runs
    with program.loop() as go_on_if:
        program.extend(test)
        go_on_if(flag.view)
        count_iterations(node, program, node.context.limits.loop_iterations + 1 if never_ends else 1, work)
        program.extend(body_steps)
        # A result may be a view of a loop variable, as when two swap: save it before any is overwritten.
        saved = [program.copy(source) if source.buffer in overwritten else source for source, _ in moves]
        for source, (_, target) in zip(saved, moves, strict=True):
            program.copy(source, target)
    return _finish(node, program, carried)


def _unroll(node: Node, condition: int, body: int) -> Program:
    """A loop whose condition follows from constants, so that each iteration can have its own shapes."""
    program, values, iterations = Program(node.site), node.inputs, 0
    if is_endless(node, [tensor.view.array() if tensor.is_constant else None for tensor in values]):
        raise Dynamic
    while True:
        test, flag = _trace_condition(node, condition, values)
        program.extend(test)
        if not node.value(flag).item():
            break
        body_steps, values = node.context.trace(body, values)
        program.extend(body_steps)
        iterations += 1
    count_iterations(node, program, iterations)
    return _finish(node, program, values)


def _iterate(
    node: Node, condition: int, body: int, invariant: Sequence[bool], arrays: Sequence[Array]
) -> list[Array]:
    context, start = node.context, _operands(node, arrays)
    values = [first if fixed else array for first, array, fixed in zip(start, arrays, invariant, strict=True)]
    iterations, never_ends = counter(node).array(), has_fixed_condition(node, invariant)
    if is_endless(node, arrays):
        raise ValueError(overrun(node))
    while True:
        (flag,) = context.call(condition, values)
        node.require(flag.size == 1, "its condition must be one boolean")
        if not flag.item():
            return [value.array() if isinstance(value, View) else value for value in values]
        iterations[()] += 1
        if never_ends or iterations[()] > context.limits.loop_iterations:
            raise ValueError(overrun(node))
        results = context.call(body, values)
        values = [old if fixed else new for old, new, fixed in zip(values, results, invariant, strict=True)]


def _trace_condition(node: Node, condition: int, values: Sequence[Tensor]) -> tuple[Program, Tensor]:
    program, (flag,) = node.context.trace(condition, values)
    _check_flag(node, flag)
    return program, flag


def _operands(node: Node, arrays: Sequence[Array]) -> list[Any]:
    """An eager operator's inputs, with the constants as views, so that they stay constant when passed on."""
    return [x.view if x.is_constant else array for x, array in zip(node.inputs, arrays, strict=True)]


def _finish(node: Node, program: Program, results: Sequence[Tensor]) -> Program:
    program.origin = node.site
    for position, result in enumerate(results):
        node.define(result.shape, output=position).assign(program, result.view)
    return program


def _expect_same_shapes(first: Sequence[Tensor], second: Sequence[Tensor]) -> None:
    if [tensor.shape for tensor in first] != [tensor.shape for tensor in second]:
        raise Dynamic


def _check_flag(node: Node, flag: Tensor) -> None:
    node.require(flag.dtype == np.bool_ and flag.size == 1, f"its condition, {flag}, must be one boolean")


def _check_call(
    node: Node, subgraph: int, arguments: Sequence[Tensor], results: Sequence[Tensor] | None
) -> None:
    """Check that a subgraph takes and gives these types. With no `results`, it gives one boolean."""
    node.require(subgraph != node.site.subgraph, f"it calls its own subgraph, {subgraph}")
    graph = node.context.model.subgraphs[subgraph]
    for verb, indices, tensors in (("takes", graph.inputs, arguments), ("gives", graph.outputs, results)):
        found = [graph.tensors[index].dtype.name for index in indices]
        wanted = ["bool"] if tensors is None else [tensor.dtype.name for tensor in tensors]
        node.require(found == wanted, f"subgraph {subgraph} {verb} the types {found}, not {wanted}")
        for index, tensor in zip(indices, tensors or (), strict=False):
            expect_same_codes(tensor, Tensor.declared(graph.tensors[index], index))
