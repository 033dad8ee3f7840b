"""Turning a graph into a Program. Nothing here allocates an arena or chooses a back end."""

import math
from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array, Program, Shape, Step, View
from ...backends.costs import operations
from ...ops import LOOP_COUNTS, REGISTRY, Dynamic, Registration, Site, State, Tensor
from ...schema import Model
from ..settings import Settings
from .budget import Budget
from .graph import Graph, Tensors
from .prepare import emit

USUAL_STEPS = 32  # at most, for each of an operator's inputs and outputs
MOST_INLINED = 20_000  # operators that inlining and unrolling may add; further calls are made from Python


class Recording(NamedTuple):
    """The steps of a graph's operators, as far as their sizes are known."""

    steps: list[Step]
    given: list[int]  # the indices of the tensors that it starts from
    tensors: Tensors  # those, and all that it writes
    end: int  # the position of the first operator that is left out
    dynamic: Dynamic | None  # what that operator waits for, if any is left out


class Recorder(Budget):
    """The `Context` of every operator: it prepares subgraphs, and holds the state that they share."""

    call: Callable[[int, Sequence[Array | View]], list[Array]]  # supplied by a session, which can run them

    def __init__(
        self, model: Model, settings: Settings | None = None, resources: dict[Hashable, State] | None = None
    ) -> None:
        self.model, self.settings, self.resources = model, settings or Settings(), resources or {}
        super().__init__(self.settings.limits, sum(len(graph.operators) for graph in model.subgraphs))
        self.state_bytes = sum(state.view.buffer.nbytes for state in self.resources.values())
        own = {registration.name: registration for registration in self.settings.operators}
        self.registrations = ChainMap(own, REGISTRY)
        self.has_builtin_kernels = not any(name in REGISTRY for name in own)
        self.graphs = [Graph(self, index, self.registrations) for index in range(len(model.subgraphs))]

    def record(self, graph: Graph, given: Tensors, start: int = 0, outermost: bool = False) -> Recording:
        """Prepare operators from `start` until one can only be sized by a run."""
        program, tensors, end, dynamic = Program(), dict(given), start, None
        try:
            while end < len(graph.sites):
                self.prepare(graph, end, tensors, program)
                end += 1
        except Dynamic as signal:
            signal.__context__ = None  # a traceback would keep every frame's arrays alive
            dynamic = signal.with_traceback(None)
        if (work := operations(program.steps)) > self.limits.operations:
            heaviest = max(program.steps, key=lambda step: operations([step]))
            raise heaviest.error(str(self.limits.exceeded("operations", f"a run takes {work:,} operations")))
        if outermost and (counts := self.resources.get(LOOP_COUNTS)):
            program, rest = Program(), program  # an invocation of a static model is this program and no more
            program.fill(counts.view, 0)
            program.extend(rest)
        return Recording(program.steps, list(given), tensors, end, dynamic)

    def prepare(
        self,
        graph: Graph,
        position: int,
        tensors: Tensors,
        program: Program,
        stand_in: Registration | None = None,
    ) -> None:
        """Add one operator's steps to `program`, and its outputs to `tensors`."""
        self.count_prepare(graph.sites[position])
        registration, node = graph.node(position, tensors)
        hook, before = self.settings.hook, Program(node.site)
        # The operator may overwrite its state, and the hook is to see what went in.
        views = [tensor.view for tensor in node.operands if tensor] if hook else []
        views = [before.copy(view) if view.buffer.mutable else view for view in views]
        program.extend(before)
        steps = emit(stand_in or registration, node, program)
        # An operator of very many parts, such as a transposed convolution's phases, counts for as many.
        self.extra_prepares += max(steps - USUAL_STEPS * (len(node.operands) + len(node.outputs)), 0)
        tensors.update((tensor.index, tensor) for tensor in node.outputs)
        if hook:

            def watch(*arrays: Array) -> None:
                self.show(node.site, node.spread(arrays[: len(views)]), arrays[len(views) :])

            program.origin = node.site
            program.host(watch, [*views, *(tensor.view for tensor in node.outputs)], [])

    def show(self, site: Site, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> None:
        """Give the hook copies, which it may keep."""
        if hook := self.settings.hook:
            hook(site, [x if x is None else x.copy() for x in inputs], [y.copy() for y in outputs])

    def state(
        self, key: Hashable, shape: Shape, dtype: DTypeLike, initial: Any = 0, owner: int | None = None
    ) -> View:
        if key not in self.resources:
            self.reserve_state(math.prod(shape) * np.dtype(dtype).itemsize)
            self.resources[key] = State(View.state(np.full(shape, initial, dtype)), initial, owner)
        return self.resources[key].view

    def reset_variables(self, subgraphs: Container[int | None]) -> None:
        for state in self.resources.values():
            if state.owner in subgraphs:
                state.reset()

    def trace(
        self, subgraph: int, inputs: Sequence[Tensor], stand_ins: Mapping[int, Registration] | None = None
    ) -> tuple[Program, list[Tensor]]:
        graph, program = self.graphs[subgraph], Program()
        self.extra_prepares += 1  # even an empty subgraph takes time
        if self.extra_prepares > min(MOST_INLINED, self.limits.repeated_operators // 2) + self.operator_count:
            raise Dynamic
        tensors = {i: graph.declared(i, x.view) for i, x in zip(graph.spec.inputs, inputs, strict=True)}
        if stand_ins is None or self.settings.hook or self.settings.operators:
            stand_ins = {}
        for position in range(len(graph.sites)):
            self.prepare(graph, position, tensors, program, stand_ins.get(position))
        return program, [graph.tensor(index, tensors) for index in graph.spec.outputs]
