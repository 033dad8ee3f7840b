"""What all the subgraphs of one interpreter share: settings, state, and the stages prepared so far."""

import importlib.util
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ..backends import Array, OperatorError, Program, Shape
from ..ops import REGISTRY, Kernel, Limits, Node, Tensor
from ..schema import Model, plain
from .graph import Graph
from .prepare import emit
from .stage import Stage, unwritten

BACKENDS = ("auto", "numpy", "native")
EAGER_COMPILATIONS = 4  # of one stretch under backend="native"; shapes that keep changing must earn theirs


class StageCache:
    """The stages used last, bounded in number and in memory."""

    MOST_STAGES = 512
    MOST_BYTES = 128 << 20

    def __init__(self) -> None:
        self._stages: OrderedDict[Hashable, tuple[Stage, int]] = OrderedDict()
        self._nbytes = 0

    def get(self, key: Hashable, build: Callable[[], Stage]) -> Stage:
        if key in self._stages:
            self._stages.move_to_end(key)
            return self._stages[key][0]
        stage = build()
        while self._stages and (len(self._stages) >= self.MOST_STAGES or self._nbytes > self.MOST_BYTES):
            self._nbytes -= self._stages.popitem(last=False)[1][1]
        size = stage.nbytes - (stage.parent.nbytes if stage.parent else 0)
        self._stages[key] = stage, size
        self._nbytes += size
        return stage


class Session:
    """The `Context` of every operator."""

    def __init__(
        self,
        model: Model,
        backend: str = "numpy",
        threads: int = 1,
        limits: Limits | None = None,
        kernels: Mapping[str, Kernel] = REGISTRY,
        preserve_all_tensors: bool = False,
    ) -> None:
        if backend not in BACKENDS:
            raise ValueError(f"backend is {backend!r}, but must be one of {', '.join(BACKENDS)}")
        self.can_compile = backend != "numpy" and importlib.util.find_spec("llvmlite") is not None
        if backend == "native" and not self.can_compile:
            raise ValueError("the native back end needs llvmlite: install it, or choose the numpy back end")
        self.model, self.backend, self.threads, self.limits = model, backend, threads, limits or Limits()
        self.kernels, self.preserve_all_tensors = kernels, preserve_all_tensors
        self.resources: dict[Hashable, Any] = {}
        self.graphs = [Graph(self, index, kernels) for index in range(len(model.subgraphs))]
        self.stages = StageCache()
        self.has_run = False
        self._variants: Counter[tuple[int, int]] = Counter()

    def check_support(self) -> None:
        missing = {site.name for graph in self.graphs for site in graph.sites} - self.kernels.keys()
        if missing:
            raise OperatorError(f"minirt lacks these operators: {plain(', '.join(sorted(missing)))}")

    def enter(self, subgraph: int, shapes: Sequence[Shape]) -> Stage:
        """A subgraph's first stage, for inputs of these shapes."""
        graph = self.graphs[subgraph]
        return self.stages.get(
            (subgraph, *shapes), lambda: Stage(self, graph, unwritten(graph, graph.spec.inputs, shapes))
        )

    def compiles_at_once(self, graph: Graph, start: int) -> bool:
        """Whether a new stage is compiled now, or only when it has kept recurring."""
        self._variants[graph.index, start] += 1
        early = self._variants[graph.index, start] <= EAGER_COMPILATIONS
        return self.can_compile and early and (self.backend == "native" or not self.has_run)

    def watch(self, node: Node, program: Program) -> None:
        """Called after each operator's steps."""

    def trace(self, subgraph: int, inputs: Sequence[Tensor]) -> tuple[Program, list[Tensor]]:
        graph, program = self.graphs[subgraph], Program()
        tensors = {i: graph.declared(i, x.view) for i, x in zip(graph.spec.inputs, inputs, strict=True)}
        for position in range(len(graph.sites)):
            kernel, node = graph.node(position, tensors)
            emit(kernel, node, program)
            tensors.update((tensor.index, tensor) for tensor in node.outputs)
            self.watch(node, program)
        return program, [graph.tensor(index, tensors) for index in graph.spec.outputs]

    def call(self, subgraph: int, inputs: Sequence[Array]) -> list[Array]:
        stage = self.enter(subgraph, [np.shape(array) for array in inputs])
        stage.feed(stage.graph.spec.inputs, inputs)
        return [output.copy() for output in stage.finish().outputs()]
