"""What all the subgraphs of one interpreter share: settings, state, and the stages prepared so far."""

import importlib.util
import math
from collections import ChainMap, Counter
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ..backends import Array, Program, Shape, View
from ..ops import LOOP_COUNTS, REGISTRY, Dynamic, Limits, Registration, Site, State, Tensor
from ..schema import Model
from .cache import StageCache
from .graph import Given, Graph, Tensors
from .prepare import emit
from .stage import Stage

BACKENDS = ("auto", "numpy", "native")
EAGER_COMPILATIONS = 4  # of one stretch; shapes that keep changing must earn theirs
USUAL_STEPS = 32  # at most, for each of an operator's inputs and outputs
MOST_INLINED = 20_000  # operators that inlining and unrolling may add; further calls are made from Python

Hook: TypeAlias = Callable[[Site, list[Array | None], list[Array]], object]


class Settings(NamedTuple):
    backend: str = "numpy"
    threads: int = 1
    limits: Limits = Limits()
    operators: tuple[Registration, ...] = ()
    hook: Hook | None = None
    preserve_all_tensors: bool = False


class Session:
    """The `Context` of every operator."""

    def __init__(
        self, model: Model, settings: Settings | None = None, resources: dict[Hashable, State] | None = None
    ) -> None:
        self.model, self.settings, self.resources = model, settings or Settings(), resources or {}
        backend, self.limits = self.settings.backend, self.settings.limits
        if backend not in BACKENDS:
            raise ValueError(f"backend is {backend!r}, but must be one of {', '.join(BACKENDS)}")
        self.can_compile = backend != "numpy" and importlib.util.find_spec("llvmlite") is not None
        if backend == "native" and not self.can_compile:
            raise ValueError("the native back end needs llvmlite: install it, or choose the numpy back end")
        self.registrations = ChainMap(
            {registration.name: registration for registration in self.settings.operators}, REGISTRY
        )
        self.has_builtin_kernels = not any(
            registration.name in REGISTRY for registration in self.settings.operators
        )
        self.graphs = [Graph(self, index, self.registrations) for index in range(len(model.subgraphs))]
        self.operator_count = sum(len(graph.sites) for graph in self.graphs)
        self.stages = StageCache(self.limits.memory_bytes)
        self.has_run = False
        self.seconds: dict[Hashable, float] | None = None  # by step or site, while a run is being timed
        self.taken: int = 0  # bytes held by the stages that are running or being prepared
        self.state_bytes = sum(state.view.buffer.nbytes for state in self.resources.values())
        self._repeats = -self.operator_count  # operators prepared in this invocation, beyond once each
        self._operations = 0
        self._variants: Counter[Hashable] = Counter()
        self._compiled_steps = 0

    def begin(self) -> None:
        """Start an allocation or an invocation, with its limits afresh."""
        self.taken, self._operations, self._repeats = 0, 0, -self.operator_count
        self.stages.invocation += 1
        if counts := self.resources.get(LOOP_COUNTS):
            counts.reset()

    def enter(self, subgraph: int, given: Given, outermost: bool = False) -> Stage:
        """A subgraph's first stage."""
        graph = self.graphs[subgraph]
        key = subgraph, outermost, *given.items()
        return self.stages.get(key, lambda: Stage(self, graph, graph.unwritten(given), outermost=outermost))

    def compiles_at_once(self, stretch: Hashable, steps: int) -> bool:
        """Whether a new stage is compiled now, or only when it has kept recurring."""
        self._variants[stretch] += 1
        patient = self.settings.backend == "auto" and self.has_run
        if self._variants[stretch] > (1 if patient else EAGER_COMPILATIONS):
            return False
        self._compiled_steps += steps
        return self._compiled_steps <= self.limits.compiled_steps

    def prepare(
        self,
        graph: Graph,
        position: int,
        tensors: Tensors,
        program: Program,
        stand_in: Registration | None = None,
    ) -> None:
        """Add one operator's steps to `program`, and its outputs to `tensors`."""
        self._repeats += 1
        if self._repeats > self.limits.repeated_operators + self.operator_count:
            subject = f"{graph.sites[position]}: operators keep being prepared for new shapes or parts"
            raise self.limits.exceeded("repeated_operators", subject)
        registration, node = graph.node(position, tensors)
        hook, before = self.settings.hook, Program(node.site)
        # The operator may overwrite its state, and the hook is to see what went in.
        views = [tensor.view for tensor in node.operands if tensor] if hook else []
        views = [before.copy(view) if view.buffer.mutable else view for view in views]
        program.extend(before)
        steps = emit(stand_in or registration, node, program)
        # An operator of very many parts, such as a transposed convolution's phases, counts for as many.
        self._repeats += max(steps - USUAL_STEPS * (len(node.operands) + len(node.outputs)), 0)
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

    def reserve(self, nbytes: int, subject: object) -> None:
        self.limits.check_memory(self.taken + self.state_bytes + nbytes, f"with {subject}, the model")
        self.taken += nbytes

    def spend(self, operations: int, subject: object) -> None:
        self._operations += operations
        if self._operations > self.limits.operations:
            raise self.limits.exceeded(
                "operations", f"{subject} brings the work to {self._operations:,} operations"
            )

    def state(
        self, key: Hashable, shape: Shape, dtype: DTypeLike, initial: Any = 0, owner: int | None = None
    ) -> View:
        if key not in self.resources:
            nbytes = math.prod(shape) * np.dtype(dtype).itemsize
            self.limits.check_memory(self.taken + self.state_bytes + nbytes, "with its state, the model")
            self.state_bytes += nbytes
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
        self._repeats += 1  # even an empty subgraph takes time
        if self._repeats > min(MOST_INLINED, self.limits.repeated_operators // 2) + self.operator_count:
            raise Dynamic
        tensors = {i: graph.declared(i, x.view) for i, x in zip(graph.spec.inputs, inputs, strict=True)}
        if stand_ins is None or self.settings.hook or self.settings.operators:
            stand_ins = {}
        for position in range(len(graph.sites)):
            self.prepare(graph, position, tensors, program, stand_ins.get(position))
        return program, [graph.tensor(index, tensors) for index in graph.spec.outputs]

    def call(self, subgraph: int, inputs: Sequence[Array | View]) -> list[Array]:
        given = dict(zip(self.graphs[subgraph].spec.inputs, inputs, strict=True))
        taken = self.taken
        stage = self.enter(subgraph, {i: x if isinstance(x, View) else x.shape for i, x in given.items()})
        for index, value in given.items():
            if not isinstance(value, View):
                stage.array(index)[...] = value
        last = stage.finish()
        self.taken = taken
        outputs = [last.array(index) for index in stage.graph.spec.outputs]
        return [output.copy() if output.flags.writeable else output for output in outputs]
