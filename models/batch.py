"""Changing the batch size that is stored in a model, which is all that TFLite Micro ever reads."""

import copy
from typing import NoReturn

import numpy as np

from .. import schema
from ..backends import Shape
from ..interpreter.recording.recorder import Recorder
from ..interpreter.shapes import infer_outputs
from ..ops import REGISTRY, Node, Site, Tensor
from ..schema import Model, ModelError, Operator, Options
from .edit import drop_unused, without_plan

# Operators that have the batch size written into a constant: the positions of their data and that constant.
_SIZE_INPUTS = {
    **{"RESHAPE": (0, 1), "BROADCAST_TO": (0, 1), "TRANSPOSE_CONV": (2, 0)},
    **{"SLICE": (0, 2), "STRIDED_SLICE": (0, 2)},
}
_BATCHED_STATE = (
    *("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"),
    *("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN"),
)


def with_batch_size(model: Model, size: int) -> Model:
    """The model for `size` samples at once. The batch is the first axis of the first input.

    Inputs whose first axis has that same length follow it, and so do reshapes and recurrent state.
    """
    schema.validate(model)
    graph = model.subgraphs[0]
    leading = [graph.tensors[index].shape[:1] for index in graph.inputs]
    if size < 1 or not leading or leading[0] in ((), (0,)):
        raise ModelError("the batch size must be positive, and the first input must have a batch axis")
    if size == leading[0][0]:
        return copy.deepcopy(model)
    return _Rebatcher(model, leading[0][0], size).run()


class _Rebatcher:
    """Prepares the old and the new graph side by side, and checks that the batch reaches every output."""

    def __init__(self, model: Model, old: int, new: int) -> None:
        self.old, self.new = old, new
        self.model = without_plan(copy.deepcopy(model))
        self.graph = self.model.subgraphs[0]
        self.sessions = Recorder(model), Recorder(self.model)
        self.before: dict[int, Tensor] = {}
        self.after: dict[int, Tensor] = {}

    def run(self) -> Model:
        old_graph, new_graph = (session.graphs[0] for session in self.sessions)
        for index in self.graph.inputs:
            self.before[index] = old_graph.declared(index)
            if self.before[index].shape[:1] == (self.old,):
                self._store(index, (self.new, *self.before[index].shape[1:]))
            self.after[index] = new_graph.declared(index)
        for position, operator in enumerate(self.graph.operators):
            if (site := old_graph.sites[position]).name not in REGISTRY:
                _refuse(site, "minirt lacks this operator")
            kernel, old = old_graph.node(position, self.before)
            if not infer_outputs(kernel, old):
                _refuse(old.site, "only a run can size its outputs")
            batched = any(map(self._is_batched, operator.inputs))
            if batched:
                self._adapt(operator, old)
            kernel, new = new_graph.node(position, self.after)
            try:
                infer_outputs(kernel, new)
            except ModelError as error:
                _refuse(new.site, str(error).removeprefix(f"{new.site}: "))
            for was, now in zip(old.outputs, new.outputs, strict=True):
                if batched and not now.is_constant and now.size * self.old != was.size * self.new:
                    _refuse(old.site, f"{now} would not grow with the batch")
                self.before[was.index], self.after[now.index] = was, now
                self._store(now.index, now.shape)
        return drop_unused(self.model)

    def _is_batched(self, index: int) -> bool:
        if index not in self.before or self.before[index].is_constant:
            return False
        return self.before[index].shape != self.after[index].shape

    def _adapt(self, operator: Operator, old: Node) -> None:
        """Rewrite what the operator has stored of the old batch size."""
        name = old.site.name
        if schema.called_subgraphs(operator) or not operator.outputs:
            _refuse(old.site, "the batch would enter a subgraph or a resource variable")
        if name in _BATCHED_STATE:
            for state in (tensor for tensor in old.operands if tensor and tensor.spec.is_variable):
                self._store(state.index, self._scaled(state.shape, old))
        if name not in _SIZE_INPUTS:
            return
        data_at, sizes_at = _SIZE_INPUTS[name]
        data, constant = old.input(data_at), old.optional(sizes_at)
        if constant is not None and constant.index in self.before:
            return  # it is computed from shapes, and so follows them
        if name == "RESHAPE":
            if not data.ndim or self.after[data.index].shape[1:] != data.shape[1:]:
                _refuse(old.site, f"the batch is not the first axis of {data}")
            if old.output.ndim == 1 and old.output.size != self.old:
                _refuse(old.site, "it would run the samples together")
            sizes = self._scaled(old.output.shape, old)
            if operator.options:
                operator.options = Options("ReshapeOptions", new_shape=sizes)
        elif constant is not None and old.integers(constant)[:1] == [data.shape[0]]:
            sizes = (self.after[data.index].shape[0], *old.integers(constant)[1:])
        else:
            return
        if constant is not None:  # a new tensor, since other operators may share the old one
            self.model.buffers.append(schema.Buffer(np.array(sizes, constant.dtype).tobytes()))
            buffer, inputs = len(self.model.buffers) - 1, list(operator.inputs)
            inputs[sizes_at] = len(self.graph.tensors)
            operator.inputs = tuple(inputs)
            self.graph.tensors.append(
                schema.Tensor((len(sizes),), constant.spec.type, buffer, constant.spec.name)
            )

    def _scaled(self, shape: Shape, node: Node) -> Shape:
        if not shape or shape[0] % self.old:
            _refuse(node.site, f"the shape {list(shape)} does not start with the batch")
        return (shape[0] // self.old * self.new, *shape[1:])

    def _store(self, index: int, shape: Shape) -> None:
        spec = self.graph.tensors[index]
        stored = spec.shape_signature if len(spec.shape_signature) == len(shape) else ()
        spec.shape = shape
        spec.shape_signature = tuple(
            -1 if old == -1 else new for old, new in zip(stored, shape, strict=False)
        )


def _refuse(site: Site, reason: str) -> NoReturn:
    raise ModelError(f"{site}: cannot change the batch size, as {reason}; convert the model again")
