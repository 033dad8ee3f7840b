"""Taking operators through Prepare and Eval to learn about them, with no arena and no back end.

The builder, the edits and the analyses all reach the interpreter through this file.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NoReturn

from ..backends import Program, Step, View
from ..backends.steps import Map
from ..interpreter.recording.prepare import emit
from ..interpreter.recording.recorder import Recorder
from ..interpreter.settings import Settings
from ..ops import MAX_RANK, Limits, Node, Registration, Tensor, UnsupportedError
from ..schema import Model, ModelError


class FixedLimits(Limits):
    """The default limits, for callers that have no way to raise them."""

    def exceeded(self, limit: str, subject: str) -> ModelError:
        return ModelError(f"{subject}, over the limit of {getattr(self, limit):,}")


class DryRun(Recorder):
    """The operators' context. It remembers the tensors that each subgraph was called with."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, Settings(limits=FixedLimits()))
        self.calls: defaultdict[int, list[Sequence[Tensor]]] = defaultdict(list)
        self._depth = 0

    def trace(
        self, subgraph: int, inputs: Sequence[Tensor], stand_ins: Mapping[int, Registration] | None = None
    ) -> tuple[Program, list[Tensor]]:
        if self._depth > self.limits.call_depth:
            raise self.limits.exceeded("call_depth", f"subgraph {subgraph} is called {self._depth} deep")
        self.calls[subgraph].append(inputs)
        self._depth += 1
        try:
            return super().trace(subgraph, inputs, stand_ins)
        finally:
            self._depth -= 1


def unknown_operator(name: str) -> Registration:
    """A stand-in for an operator that minirt lacks. It has the default facts, and its Prepare refuses."""

    def refuse(*_: object) -> NoReturn:
        raise UnsupportedError("minirt lacks this operator")

    return Registration(name, refuse, refuse, stateful=True)


def record(registration: Registration, node: Node) -> list[Step]:
    """Size the node's outputs, and return its own steps. Raises Dynamic if only a run can size them.

    Outputs that follow from constants become constants, which later operators' Prepare can read.
    """
    emit(registration, node, program := Program())
    return [step for step in program.steps if step.origins == (node.site,)]


def is_elementwise(node: Node, steps: Sequence[Step]) -> bool:
    """Whether the output comes from maps alone, which read scalars and whole tensors, broadcast as usual."""

    def layout(view: View) -> object:
        """Equal for views that read one buffer in its own order; False for any other view."""
        view = view.compact()
        shape = (1,) * (MAX_RANK - view.ndim) + view.shape
        return view.is_contiguous and (view.buffer, view.offset, shape)

    inputs = {layout(tensor.view) for tensor in node.operands if tensor}
    results: set[object] = set()
    for step in steps:
        read = {layout(view) for view in step.inputs if not view.is_constant or view.compact().size > 1}
        if isinstance(step, Map) and step.outputs[0].is_contiguous and not read - inputs - results:
            results.add(layout(step.outputs[0]))
    return len(node.outputs) == 1 and layout(node.output.view) in results
