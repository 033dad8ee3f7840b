"""Running subgraphs stage by stage. A stage is made when its sizes first occur, and kept for their return."""

import math
import weakref
import zlib
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from ..backends import Array, View
from ..backends.numpy.operands import assign
from ..ops import LOOP_COUNTS, Eager, NeedsValue
from .cache import StageCache
from .collector import collector_paused
from .policy import Policy
from .recording.graph import Given, Graph, Tensors
from .recording.recorder import Recorder
from .stage import Stage
from .timing import Stopwatch


class Session:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder, self.policy = recorder, Policy(recorder.settings)
        self.stages = StageCache(recorder.limits.memory_bytes)
        self.stopwatch: Stopwatch | None = None  # while a run is being timed
        self._newest: weakref.WeakValueDictionary[Hashable, Stage] = weakref.WeakValueDictionary()
        recorder.call = self.call

    def begin(self) -> None:
        """Start an allocation or an invocation, with its limits afresh."""
        self.recorder.begin()
        self.stages.invocation += 1
        if counts := self.recorder.resources.get(LOOP_COUNTS):
            counts.reset()

    def enter(self, subgraph: int, given: Given, outermost: bool = False) -> Stage:
        """A subgraph's first stage."""
        graph = self.recorder.graphs[subgraph]

        def build() -> Stage:
            sizes = [(i, _checksum(x.array()) if isinstance(x, View) else x) for i, x in given.items()]
            return self._new_stage(graph, graph.starting_tensors(given), 0, None, tuple(sizes), outermost)

        return self.stages.get((subgraph, outermost, *given.items()), build)

    def finish(self, stage: Stage) -> Stage:
        """Run a stage and those that follow it, and give the last."""
        self._run(stage)
        while stage.dynamic is not None:
            self.recorder.bytes_held = stage.nbytes
            if isinstance(stage.dynamic, NeedsValue):
                stage = self._with_value(stage, stage.dynamic.tensor.index)
            else:
                assert isinstance(stage.dynamic, Eager)
                stage = self._after_eager(stage, stage.dynamic)
            self._run(stage)
        return stage

    def call(self, subgraph: int, inputs: Sequence[Array | View]) -> list[Array]:
        """Run a subgraph for an operator that drives it from Python."""
        spec, taken = self.recorder.graphs[subgraph].spec, self.recorder.bytes_held
        given = dict(zip(spec.inputs, inputs, strict=True))
        stage = self.enter(subgraph, {i: x if isinstance(x, View) else x.shape for i, x in given.items()})
        for index, value in given.items():
            if not isinstance(value, View):
                stage.array(index)[...] = value
        last = self.finish(stage)
        self.recorder.bytes_held = taken
        outputs = [last.array(index) for index in spec.outputs]
        return [output.copy() if output.flags.writeable else output for output in outputs]

    @collector_paused()
    def _new_stage(
        self,
        graph: Graph,
        given: Tensors,
        start: int,
        parent: Stage | None,
        sizes: Hashable,
        outermost: bool = False,
    ) -> Stage:
        """`sizes` tell it from its stretch's other stages. As integers, they hash alike in any process."""
        recorder, taken = self.recorder, self.recorder.bytes_held
        stage = Stage(recorder, graph, recorder.record(graph, given, start, outermost), parent, outermost)
        stage.own_bytes += recorder.bytes_held - taken
        stage.identity = hash((parent.identity if parent else graph.index, outermost, sizes))
        stretch = graph.index, start, stage.number
        previous_runs = previous.executable.runs if (previous := self._newest.get(stretch)) else 0
        if not (
            self.policy.compiles(stage.identity, stretch, stage.steps, previous_runs) and stage.compile()
        ):
            stage.use_numpy()
            stage.runs_until_compiled = self.policy.runs_until_compiled(stage.steps)
        self._newest[stretch] = stage
        return stage

    def _run(self, stage: Stage) -> None:
        self.recorder.spend(stage.operations, f"subgraph {stage.graph.index}")
        if self.stopwatch:
            self.stopwatch.time_steps(stage.executable)
            return
        stage.executable.run()
        if stage.executable.runs >= stage.runs_until_compiled:
            stage.runs_until_compiled = math.inf
            if self.policy.promotes(stage.steps):
                stage.compile()

    def _with_value(self, stage: Stage, index: int) -> Stage:
        """The next stage, in which a tensor that decides some sizes is a constant."""
        graph, value = stage.graph, stage.array(index)

        def build() -> Stage:
            known = {index: graph.declared(index, View.of(value.copy()))}
            following = self._new_stage(graph, stage.live | known, stage.end, stage, _checksum(value))
            if stage.shape_guards is not None and not stage.operations and not value.dtype.hasobject:
                following.shape_guards = [*stage.shape_guards, (value, value.tobytes())]
            return following

        return self.stages.get(
            (stage, tuple(value.flat) if value.dtype.hasobject else value.tobytes()), build
        )

    def _after_eager(self, stage: Stage, eager: Eager) -> Stage:
        """Run an operator whose results alone tell their sizes, and give the stage that starts from them."""
        graph = stage.graph
        site, operator = graph.sites[stage.end], graph.spec.operators[stage.end]
        inputs = [None if index < 0 else _read_only(stage.array(index)) for index in operator.inputs]
        run = partial(eager.run, site, inputs)
        results = self.stopwatch.time_operator(site, run) if self.stopwatch else run()
        shapes = {index: np.shape(result) for index, result in zip(operator.outputs, results, strict=True)}
        sizes = tuple(shapes.values())
        following = self.stages.get(
            (stage, *sizes),
            lambda: self._new_stage(
                graph, stage.live | graph.starting_tensors(shapes), stage.end + 1, stage, sizes
            ),
        )
        outputs = [following.array(index) for index in operator.outputs]
        with np.errstate(all="ignore"):
            for output, result in zip(outputs, results, strict=True):
                assign(output, result)
        self.recorder.show(site, inputs, outputs)
        return following


def _checksum(values: Array) -> int:
    return zlib.crc32(repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes())


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
