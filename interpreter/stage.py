"""Stages: stretches of a subgraph in which every size is known, each one program on one arena.

A static subgraph is a single stage. An operator that only a run can size ends its stage, and the next is
prepared when the sizes arrive, then remembered for when they recur.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..backends import Array, Executable, Memory, OperatorError, Program, Shape, Step, View
from ..backends.numpy import Replay
from ..ops import Dynamic, Eager, NeedsValue
from . import arena
from .graph import Graph, Tensors
from .prepare import emit

if TYPE_CHECKING:
    from .session import Session

SECONDS_TO_COMPILE_A_STEP = 0.004


class Stage:
    def __init__(
        self, session: Session, graph: Graph, tensors: Tensors, start: int = 0, parent: Stage | None = None
    ) -> None:
        self.session, self.graph, self.tensors, self.parent = session, graph, tensors, parent
        self.nbytes = 0
        self.dynamic: Dynamic | None = None
        self.program = Program()
        self.given = {index: tensor.view for index, tensor in tensors.items()}
        self.end = self._prepare(start)
        if self.dynamic is None:
            self._separate_outputs()
        self.live = {i: tensor for i, tensor in tensors.items() if graph.last_reader.get(i, -1) >= self.end}
        kept = tensors if session.preserve_all_tensors else self.live
        views = [*self.given.values(), *(tensor.view for tensor in kept.values())]
        self._kept = dict.fromkeys(view.buffer for view in views)
        self._seconds_on_numpy = 0.0
        self.executable: Executable
        self.run: Callable[[], None]
        if session.compiles_at_once(graph, start):
            self.compile()
        else:
            self.executable = Replay(self.program.steps, self._place(self.program.steps))
            self.run = self._run_until_hot if session.can_compile else self.executable.run

    def compile(self) -> None:
        from ..backends.native import Compiled

        self.executable = Compiled(self.program.steps, self._kept, self._place, self.session.threads)
        self.run = self.executable.run

    def holds(self, index: int) -> bool:
        """Whether a tensor's memory is its own even after the stage has run."""
        if index not in self.tensors:
            return False
        buffer = self.tensors[index].view.buffer
        return buffer.constant or buffer in self._kept

    def finish(self) -> Stage:
        """Run this stage and those that follow it; gives the last."""
        stage = self
        stage.run()
        while stage.dynamic is not None:
            stage = stage._successor()
            stage.run()
        return stage

    def outputs(self) -> list[Array]:
        return [self.graph.tensor(index, self.tensors).view.array() for index in self.graph.spec.outputs]

    def _prepare(self, start: int) -> int:
        for position in range(start, len(self.graph.sites)):
            kernel, node = self.graph.node(position, self.tensors)
            try:
                emit(kernel, node, self.program)
            except Dynamic as dynamic:
                self.dynamic = dynamic.with_traceback(None)
                return position
            self.tensors.update((tensor.index, tensor) for tensor in node.outputs)
            self.session.watch(node, self.program)
        return len(self.graph.sites)

    def _separate_outputs(self) -> None:
        """An output that is a view of an input would change when that input is next set."""
        inputs = {view.buffer for view in self.given.values() if not view.is_constant}
        for index in self.graph.spec.outputs:
            tensor = self.graph.tensor(index, self.tensors)
            if index in self.graph.writer and tensor.view.buffer in inputs:
                self.program.origin = self.graph.writer[index]
                self.tensors[index] = tensor.with_view(self.program.copy(tensor.view))

    def _place(self, steps: Sequence[Step]) -> Memory:
        taken = self.parent.nbytes if self.parent else 0
        memory, size = arena.place(steps, self._kept, self.session.limits, taken)
        self.nbytes = taken + size
        return memory

    def _run_until_hot(self) -> None:
        """Compile once NumPy has taken as long as compiling will: at worst, that doubles the time."""
        start = time.perf_counter()
        self.executable.run()
        self._seconds_on_numpy += time.perf_counter() - start
        if self._seconds_on_numpy > SECONDS_TO_COMPILE_A_STEP * (len(self.program.steps) + 5):
            self.compile()

    def _successor(self) -> Stage:
        graph, carried = self.graph, self.tensors if self.session.preserve_all_tensors else self.live
        if isinstance(self.dynamic, NeedsValue):
            tensor = self.dynamic.tensor
            value = tensor.view.array()

            def with_value() -> Stage:
                known = {tensor.index: tensor.with_view(View.of(value.copy()))}
                return Stage(self.session, graph, carried | known, self.end, self)

            contents = tuple(value.flat) if value.dtype.hasobject else value.tobytes()
            return self.session.stages.get((self, contents), with_value)

        results = self._run_eagerly()
        indices = graph.spec.operators[self.end].outputs
        shapes = tuple(np.shape(result) for result in results)

        def with_shapes() -> Stage:
            return Stage(self.session, graph, carried | unwritten(graph, indices, shapes), self.end + 1, self)

        stage = self.session.stages.get((self, shapes), with_shapes)
        stage.feed(indices, results)
        return stage

    def feed(self, indices: Sequence[int], arrays: Sequence[Array]) -> None:
        for index, array in zip(indices, arrays, strict=True):
            self.given[index].array()[...] = array

    def _run_eagerly(self) -> Sequence[Array]:
        assert isinstance(self.dynamic, Eager)
        operands = self.graph.spec.operators[self.end].inputs
        inputs = [None if i < 0 else self.graph.tensor(i, self.tensors).view.array() for i in operands]
        try:
            with np.errstate(all="ignore"):
                return self.dynamic.function(*inputs)
        except OperatorError:
            raise
        except ValueError as error:
            raise OperatorError(f"{self.graph.sites[self.end]}: {error}") from error


def unwritten(graph: Graph, indices: Sequence[int], shapes: Sequence[Shape]) -> Tensors:
    """Tensors that a stage is fed with."""
    tensors = {}
    for index, shape in zip(indices, shapes, strict=True):
        tensors[index] = tensor = graph.declared(index)
        tensor.shape = tuple(shape)
        graph.context.limits.check_memory(tensor.size * tensor.dtype.itemsize, tensor)
    return tensors
