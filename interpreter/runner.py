"""A subgraph that the user runs: its input shapes, its arrays, and what can be read from it just now."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from threading import get_ident
from typing import Any

from ..backends import Array, OperatorError, Shape
from ..ops import MAX_RANK, Eager, Site
from ..schema import ModelError
from .details import Details, tensor_details
from .guard import Guard
from .session import Session
from .stage import Stage
from .support import record_checked
from .timing import Stopwatch, Timing, sites_of
from .values import as_input, bind_reader, bind_writer


class Runner:
    def __init__(self, session: Session, guard: Guard, subgraph: int) -> None:
        self.session, self.graph, self._guard = session, session.recorder.graphs[subgraph], guard
        self._model = session.recorder.model
        self.shapes = {index: self.graph.spec.tensors[index].shape for index in self.graph.spec.inputs}
        self.first: Stage | None = None  # once allocated
        self.last: Stage | None = None  # after a run that succeeded
        self._inputs: dict[int, Array] = {}  # of the last allocation
        self._has_started = self._checked = False
        # A static model's whole call path: these three are bound once, and dropped when they go stale.
        self.writers: dict[int, Callable[[Any], bool]] = {}
        self.readers: dict[int, Callable[[], Any]] = {}
        self.run: Callable[[], object] = self._run_stages

    def resize(self, index: int, shape: Shape, strict: bool = False) -> None:
        if not 0 <= index < len(self.graph.spec.tensors):
            raise RuntimeError(f"Cannot resize tensor {index}: there are {len(self.graph.spec.tensors)}")
        tensor = self.graph.declared(index)
        if not all(0 <= size < 2**31 for size in shape) or len(shape) > MAX_RANK:
            raise RuntimeError(f"Cannot resize {tensor} to {list(shape)}")
        allowed = tensor.spec.shape_signature or self.shape(index)
        fits = len(shape) == len(allowed) and all(a in (-1, b) for a, b in zip(allowed, shape, strict=True))
        if strict and not fits:
            raise RuntimeError(f"Cannot resize {tensor} to {list(shape)}: strict allows only {list(allowed)}")
        if index in self.graph.writer or shape == self.shape(index):
            return  # what an operator writes gets its shape from that operator
        if index not in self.shapes and not tensor.spec.is_variable:
            raise RuntimeError(f"Cannot resize {tensor}, which is a constant")
        self.shapes[index], self.first = shape, None
        self.writers.clear()
        self.invalidate()
        self.session.recorder.reset_variables([self.graph.index])

    def allocate(self) -> None:
        if self.first is not None:
            return
        self.session.begin()
        try:
            enter = partial(self.session.enter, self.graph.index, self.shapes, outermost=True)
            stage = (
                enter()
                if self._checked
                else record_checked(self.session.recorder, self.graph.index, self.shapes, enter)
            )
        except OperatorError:
            raise
        except ModelError as error:
            raise OperatorError(str(error)) from None
        self.first, self._checked, self._has_started = stage, True, False
        self.readers.clear()
        for index, shape in self.shapes.items():  # an input keeps its value, or else takes the file's
            if not (spec := self.graph.spec.tensors[index]).is_variable:
                for value in (self._model.constant(spec), self._inputs.get(index)):
                    if value is not None and value.shape == shape:
                        stage.array(index)[...] = value
                self._inputs[index] = stage.array(index)

    def write(self, index: int, value: Any) -> None:
        tensor = self.graph.declared(self._check_index(index))
        if index not in self.shapes and not tensor.spec.is_variable:
            raise ValueError(f"Cannot set {tensor}: it is neither an input nor a variable")
        array = as_input(value, tensor)
        if array.shape != self.shape(index):
            raise ValueError(
                f"Cannot set tensor: Dimension mismatch. Got the shape {list(array.shape)}, but {tensor} has"
                f" {list(self.shape(index))}; reshape the value, or call resize_tensor_input()"
            )
        if self.first is None:
            raise ValueError(f"Cannot set tensor: {tensor} is unallocated; call allocate_tensors() first")
        self.first.array(index)[...] = array
        if index not in self.writers:
            self.writers[index] = bind_writer(self.first.array(index), self.first.executable)

    def call(
        self, inputs: Sequence[int], values: Sequence[Any], outputs: Iterable[int], convert: bool
    ) -> list[Any]:
        """Resize to the values, set them all, run, and read the outputs."""
        guard, thread, writers, position = self._guard, get_ident(), self.writers, 0
        while guard.user is not None:
            guard.check_idle()
        guard.user = thread
        try:
            if guard.setters:
                guard.claim_inputs(*inputs)
                guard.setters.clear()
            for index in inputs:
                if index not in writers or not writers[index](values[position]):
                    break
                position += 1
            if position < len(values) or self.first is None:
                self._fit(inputs, values, convert)
            try:
                self.run()
            except BaseException:
                self.invalidate()
                raise
            results, readers = [], self.readers
            for index in outputs:
                results.append(readers[index]() if index in readers else self.read(index))
            return results
        finally:
            guard.user = None

    def backend(self) -> str:
        """That of the stage that does the most work."""
        if self.first is None:
            raise RuntimeError("The back end is chosen at allocation: call allocate_tensors() first")
        return max(self._stages(), key=lambda stage: stage.operations).executable.backend

    def python_operators(self) -> list[Site]:
        stages = [stage for stage in self._stages() if stage.executable.backend == "native"]
        sites = {
            site for stage in stages for step in stage.executable.python_steps for site in sites_of(step)
        }
        return sorted(sites | {self.graph.sites[s.end] for s in stages if isinstance(s.dynamic, Eager)})

    def invalidate(self) -> None:
        """Nothing that the last run left can be trusted any more."""
        self.last, self._has_started, self.run = None, True, self._run_stages
        self.readers.clear()

    def read(self, index: int) -> Any:
        """A copy of a tensor."""
        if (reader := self.readers.get(index)) is None:
            executable = self.last.executable if self.last else None
            reader = self.readers[index] = bind_reader(self.array(index), executable)
        return reader()

    def array(self, index: int) -> Array:
        """A tensor's elements in place, if they are its true value."""
        index = self._check_index(index)
        tensor = self.graph.declared(index)
        is_computed = index in self.graph.writer
        if not is_computed and index not in self.shapes and not tensor.spec.is_variable:
            if (constant := self._model.constant(tensor.spec)) is not None:
                return constant
            if tensor.size:
                raise ValueError(f"Tensor data is null: nothing writes {tensor}")
        if self.first is None:
            raise ValueError(f"Tensor data is null: call allocate_tensors() before reading {tensor}")
        if not is_computed:
            return self.first.array(index)
        stage = next((stage for stage in self._stages() if stage.holds(index)), None)
        if stage and (self.last or stage.tensors[index].is_constant):
            return stage.array(index)
        if stage and index in self.graph.spec.outputs and not self._has_started:
            stage.array(index)[...] = b"" if tensor.dtype.hasobject else 0  # LiteRT lets scripts look early
            return stage.array(index)
        if self.last is None:
            raise ValueError(f"Tensor data is null: {tensor} has no value until invoke() succeeds")
        raise ValueError(
            f"Tensor data is null: the memory of {tensor} was reused;"
            " to keep it, pass experimental_preserve_all_tensors=True"
        )

    def shape(self, index: int) -> Shape:
        """A tensor's present shape, or the file's if nothing has sized it yet."""
        if index in self.shapes:
            return self.shapes[index]
        sized = (stage.tensors[index].shape for stage in self._stages() if index in stage.tensors)
        return next(sized, self.graph.spec.tensors[index].shape)

    def details(self, index: int) -> Details:
        index = self._check_index(index)
        return tensor_details(self._model, self.graph.spec, index, self.shape(index))

    def timings(self) -> list[Timing]:
        self.invalidate()
        stopwatch = self.session.stopwatch = Stopwatch()
        try:
            self._run_stages()
        finally:
            self.session.stopwatch = None
        return stopwatch.timings()

    def save(self) -> tuple[dict[int, Shape], dict[int, Array] | None]:
        """The shapes and, once allocated, the inputs: what `restore` takes."""
        if self.first is None:
            return dict(self.shapes), None
        return dict(self.shapes), {index: self.array(index).copy() for index in self.graph.spec.inputs}

    def restore(self, shapes: dict[int, Shape], inputs: dict[int, Array] | None) -> None:
        self.shapes = shapes
        if inputs is not None:
            self.allocate()
            for index, array in inputs.items():
                self.array(index)[...] = array
            self.invalidate()

    def _fit(self, indices: Sequence[int], values: Sequence[Any], convert: bool) -> None:
        pairs = zip(indices, values, strict=True)
        arrays = {index: as_input(value, self.graph.declared(index), convert) for index, value in pairs}
        for index, array in arrays.items():
            if array.shape != self.shape(index):
                self.resize(index, array.shape)
        self.allocate()
        for index, array in arrays.items():
            self.write(index, array)

    def _run_stages(self) -> None:
        first = self.first
        if first is None:
            raise RuntimeError("Invoke called on a model that is not ready: call allocate_tensors() first")
        self.session.begin()
        self._has_started = True
        try:
            last = self.session.finish(first)
        except OperatorError:
            raise
        except ModelError as error:
            raise OperatorError(str(error)) from None
        if last is not self.last:
            self.last = last
            self.readers.clear()
        if last.runs_until_compiled != math.inf:  # its executable may yet be replaced
            return
        if last is first:
            self.run = first.executable.run
        elif last.shape_guards:
            self.run = self._run_last_stage

    def _run_last_stage(self) -> None:
        """Rerun the last stage directly while the inputs that size it are unchanged."""
        assert self.last and self.last.shape_guards
        for array, contents in self.last.shape_guards:
            if array.tobytes() != contents:
                self.run = self._run_stages
                self.run()
                return
        self.session.begin()
        self.last.executable.run()

    def _stages(self) -> Iterator[Stage]:
        stage = self.last or self.first
        while stage is not None:
            yield stage
            stage = stage.parent

    def _check_index(self, index: int) -> int:
        index = operator.index(index)
        if not 0 <= index < len(self.graph.spec.tensors):
            raise ValueError(
                f"Invalid tensor index {index}: there are {len(self.graph.spec.tensors)} tensors"
            )
        return index
