"""Stages: stretches of a subgraph in which every size is known, each one program on one arena.

A static subgraph is a single stage. An operator that only a run can size ends its stage, and the next is
prepared when the sizes arrive, then remembered for when they recur.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..backends import Array, Buffer, Executable, Memory, Program, Step, View
from ..backends.costs import compilation, operations, weight_copies
from ..backends.numpy import Replay
from ..backends.numpy.operands import assign
from ..ops import LOOP_COUNTS, Dynamic, Eager, Limits, NeedsValue
from ..schema import ModelError
from . import arena
from .graph import Graph, Tensors

if TYPE_CHECKING:
    from ..backends.native import Compiled
    from .session import Session

SECONDS_TO_COMPILE_A_STEP = 0.004
STEPS_OF_OVERHEAD = 20  # what any compilation costs, however short
BYTES_OF_A_STEP = 8 << 10  # its Python objects and its code, roughly
BYTES_OF_A_LIBRARY = 1 << 20


class Stage:
    def __init__(
        self,
        session: Session,
        graph: Graph,
        tensors: Tensors,
        start: int = 0,
        parent: Stage | None = None,
        outermost: bool = False,
    ) -> None:
        self.session, self.graph, self.tensors, self.parent = session, graph, tensors, parent
        self.number: int = parent.number + 1 if parent else 0
        self.dynamic: Dynamic | None = None
        self.last_used = 0
        # If the stages before it only looked at values: those arrays, and the bytes that led here.
        self.premises: list[tuple[Array, bytes]] | None = None if parent else []
        self._arrays: dict[int, Array] = {}
        given, taken = list(tensors), session.taken
        self._inputs: set[Buffer] = parent._inputs if parent else {x.view.buffer for x in tensors.values()}

        program = Program()
        self.end = self._prepare(start, program)
        preserve = session.settings.preserve_all_tensors
        self._separate(list(tensors) if preserve else graph.spec.outputs, program)
        if outermost and (counts := session.resources.get(LOOP_COUNTS)):
            program, rest = Program(), program  # a static model's invocation is nothing but this program
            program.fill(counts.view, 0)
            program.extend(rest)
        self.steps, self._operations = program.steps, operations(program.steps)
        if self._operations > session.limits.operations:
            raise _too_much_work(self.steps, session.limits)

        self.live = {i: x for i, x in tensors.items() if preserve or graph.last_reader.get(i, -1) >= self.end}
        self._readable = {*given, *self.live}
        self._kept = dict.fromkeys(tensors[index].view.buffer for index in [*given, *self.live])
        self.nbytes = session.taken  # with the stages before it and around it
        self.footprint = self.nbytes - taken + _bytes_to_bind(self.steps)  # what dropping it would free

        self.executable: Executable
        self.compiled: Compiled | None = None
        cost = compilation(self.steps) if session.can_compile else 0
        self.may_compile = 0 < cost <= session.limits.compiled_steps
        self._seconds_on_numpy = 0.0
        if self.may_compile and session.compiles_at_once(
            (graph.index, start, self.number), cost + STEPS_OF_OVERHEAD
        ):
            self._compile()
        if self.compiled is None:
            self.executable = Replay(self.steps, self._place(weight_copies(self.steps), self.steps))

    def holds(self, index: int) -> bool:
        """Whether a tensor keeps its value after the stage has run."""
        return index in self._readable or (index in self.tensors and self.tensors[index].is_constant)

    def array(self, index: int) -> Array:
        """The elements of a tensor that it holds, in place; read-only if they are constant."""
        if (array := self._arrays.get(index)) is None:
            tensor = self.graph.tensor(index, self.tensors)
            array = self._arrays[index] = tensor.view.array()
            if tensor.is_constant:
                array.flags.writeable = False
        return array

    def finish(self) -> Stage:
        """Run this stage and those that follow it; gives the last."""
        stage = self
        stage._run()
        while stage.dynamic is not None:
            stage = stage._successor()
            stage._run()
        return stage

    def _prepare(self, start: int, program: Program) -> int:
        for position in range(start, len(self.graph.sites)):
            try:
                self.session.prepare(self.graph, position, self.tensors, program)
            except Dynamic as dynamic:
                dynamic.__context__ = None
                self.dynamic = dynamic.with_traceback(None)
                return position
        return len(self.graph.sites)

    def _separate(self, results: Sequence[int], program: Program) -> None:
        """Copy the results that are views of an input, which would change when that input is next set."""
        for index in results:
            tensor = self.tensors.get(index)
            written = tensor and index in self.graph.writer and not tensor.is_constant
            if tensor and written and tensor.view.buffer in self._inputs:
                program.origin = self.graph.writer[index]
                self.tensors[index] = tensor.with_view(program.copy(tensor.view))

    def _place(self, weights: int, steps: Sequence[Step]) -> Memory:
        taken = self.nbytes + self.session.state_bytes + weights
        memory, size = arena.place(steps, self._kept, self.session.limits, taken)
        self.nbytes += size + weights
        self.footprint += size
        return memory

    def _compile(self) -> None:
        """Change to native code, unless its weights and temporaries would pass the memory limit."""
        from ..backends.native import Compiled

        self.may_compile = False
        session, weights = self.session, weight_copies(self.steps, native=True)
        with suppress(ModelError):
            session.limits.check_memory(self.nbytes + weights, "native code")
            place = partial(self._place, weights)
            self.executable = self.compiled = Compiled(
                self.steps, self._kept, place, session.settings.threads
            )
            self.footprint += BYTES_OF_A_LIBRARY
            self.steps = []  # and with them the constants that were made only to be packed

    def _run(self) -> None:
        self.session.spend(self._operations, f"subgraph {self.graph.index}")
        if (seconds := self.session.seconds) is not None:
            for step, spent in self.executable.timings():
                seconds[step] = seconds.get(step, 0.0) + spent
        elif self.may_compile:
            self._run_until_hot()
        else:
            self.executable.run()

    def _run_until_hot(self) -> None:
        """Compile once NumPy has taken as long as compiling will: at worst, that doubles the time."""
        start = time.perf_counter()
        self.executable.run()
        self._seconds_on_numpy += time.perf_counter() - start
        if self._seconds_on_numpy > SECONDS_TO_COMPILE_A_STEP * (len(self.steps) + STEPS_OF_OVERHEAD):
            self._compile()

    def _successor(self) -> Stage:
        self.session.taken = self.nbytes
        if isinstance(self.dynamic, NeedsValue):
            return self._with_value(self.dynamic.tensor.index)
        assert isinstance(self.dynamic, Eager)
        return self._after_eager(self.dynamic)

    def _with_value(self, index: int) -> Stage:
        value = self.array(index)

        def build() -> Stage:
            known = {index: self.graph.declared(index, View.of(value.copy()))}
            stage = Stage(self.session, self.graph, self.live | known, self.end, self)
            if self.premises is not None and not self._operations and not value.dtype.hasobject:
                stage.premises = [*self.premises, (value, value.tobytes())]
            return stage

        contents = tuple(value.flat) if value.dtype.hasobject else value.tobytes()
        return self.session.stages.get((self, contents), build)

    def _after_eager(self, eager: Eager) -> Stage:
        session, graph = self.session, self.graph
        site, operator = graph.sites[self.end], graph.spec.operators[self.end]
        inputs = [None if index < 0 else _read_only(self.array(index)) for index in operator.inputs]
        seconds = session.seconds
        start = time.perf_counter() - sum(seconds.values()) if seconds is not None else 0.0
        results = eager.run(site, inputs)
        if seconds is not None:  # without the steps of the subgraphs that it called
            seconds[site] = seconds.get(site, 0.0) + time.perf_counter() - sum(seconds.values()) - start
        shapes = {index: np.shape(result) for index, result in zip(operator.outputs, results, strict=True)}
        stage = session.stages.get(
            (self, *shapes.values()),
            lambda: Stage(session, graph, self.live | graph.unwritten(shapes), self.end + 1, self),
        )
        outputs = [stage.array(index) for index in operator.outputs]
        with np.errstate(all="ignore"):
            for output, result in zip(outputs, results, strict=True):
                assign(output, result)
        session.show(site, inputs, outputs)
        return stage


def _too_much_work(steps: Sequence[Step], limits: Limits) -> ModelError:
    heaviest = max(steps, key=lambda step: operations([step]))
    subject = f"a run takes {operations(steps):,} operations"
    return heaviest.error(str(limits.exceeded("operations", subject)))


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _bytes_to_bind(steps: Sequence[Step]) -> int:
    """An estimate of what a back end keeps for these steps, with its own copy of their constants."""
    constants = {view.buffer for step in steps for view in step.inputs if view.buffer.constant}
    return len(steps) * BYTES_OF_A_STEP + sum(buffer.nbytes for buffer in constants)
