"""A stage: a part of a subgraph in which every size is known, as one program on one arena.

A static subgraph is a single stage. An operator that only a run can size ends its stage, and the next is
prepared when the sizes arrive.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from ..backends import Array, Buffer, Executable, Memory, Program, Step
from ..backends.costs import operations, weight_copies
from ..backends.layout import Layout, lay_out
from ..backends.numpy import Replay
from ..schema import ModelError
from . import arena
from .policy import refusal
from .recording.graph import Graph
from .recording.recorder import Recorder, Recording

BYTES_OF_A_STEP = 8 << 10  # its Python objects and its code, roughly
BYTES_OF_A_LIBRARY = 1 << 20


class Stage:
    """A recording with its tensors. `compile` or `use_numpy` gives it memory and something to run."""

    executable: Executable

    def __init__(
        self, recorder: Recorder, graph: Graph, recording: Recording, parent: Stage | None, outermost: bool
    ) -> None:
        self.graph, self.parent, self._recorder, self._is_outermost = graph, parent, recorder, outermost
        self.steps, given, tensors, self.end, self.dynamic = recording
        self.tensors = tensors
        self.number: int = parent.number + 1 if parent else 0
        self.identity = self.last_used = 0
        self.runs_until_compiled = math.inf
        # If the stages before it only looked at values: those arrays, and the bytes in them that led here.
        self.shape_guards: list[tuple[Array, bytes]] | None = None if parent else []
        self._arrays: dict[int, Array] = {}

        preserve = recorder.settings.preserve_all_tensors
        self._inputs: set[Buffer] = parent._inputs if parent else {tensors[i].view.buffer for i in given}
        self._separate(list(tensors) if preserve else graph.spec.outputs)
        self.live = {i: x for i, x in tensors.items() if preserve or graph.last_reader.get(i, -1) >= self.end}
        self._readable = {*given, *self.live}
        self._live_out = dict.fromkeys(tensors[index].view.buffer for index in [*given, *self.live])

        self.operations = operations(self.steps)
        self.nbytes = recorder.bytes_held  # with the stages before it and around it
        self.own_bytes = _bytes_to_bind(self.steps)  # what dropping it would free

    def use_numpy(self) -> None:
        memory = self._allocate(weight_copies(self.steps), lay_out(self.steps, self._live_out))
        self.executable = Replay(self.steps, memory)

    def compile(self) -> bool:
        """Use native code, unless its weights and temporaries would pass the memory limit, or LLVM fails."""
        from ..backends.host.executable import Compiled

        recorder, weights = self._recorder, weight_copies(self.steps, native=True)
        try:
            recorder.limits.check_memory(self.nbytes + weights, "native code")
            allocate = partial(self._allocate, weights)
            # The constants of other stages may be a run's data, which must not reach the disk.
            may_cache_weights = recorder.settings.is_on_disk and self._is_outermost
            self.executable = Compiled(
                self.steps, self._live_out, allocate, recorder.settings.threads, may_cache_weights
            )
        except ModelError:
            return False
        except (
            ImportError,
            OSError,
        ) as error:  # with a warm cache, only new code shows that LLVM fails to load
            if recorder.settings.backend == "native":
                raise refusal(error) from error
            return False
        self.own_bytes += BYTES_OF_A_LIBRARY
        self.steps = []  # and with them go the constants that were made only to be packed
        return True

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

    def _separate(self, results: Sequence[int]) -> None:
        """Copy the results that are views of an input, which would change when that input is next set."""
        for index in results:
            tensor = self.tensors.get(index)
            written = tensor and index in self.graph.writer and not tensor.is_constant
            if tensor and written and tensor.view.buffer in self._inputs:
                program = Program(self.graph.writer[index])
                self.tensors[index] = tensor.with_view(program.copy(tensor.view))
                self.steps += program.steps

    def _allocate(self, weights: int, layout: Layout) -> Memory:
        taken = self.nbytes + self._recorder.state_bytes + weights
        memory = arena.allocate(layout, self._live_out, self._recorder.limits, taken)
        self.nbytes += layout.nbytes + weights
        self.own_bytes += layout.nbytes
        return memory


def _bytes_to_bind(steps: Sequence[Step]) -> int:
    """An estimate of what a back end keeps for these steps, with its own copy of their constants."""
    constants = {view.buffer for step in steps for view in step.inputs if view.buffer.constant}
    return len(steps) * BYTES_OF_A_STEP + sum(buffer.nbytes for buffer in constants)
