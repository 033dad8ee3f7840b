"""Changing the batch size that is stored in a model, which is all that TFLite Micro ever reads."""

import copy
from typing import NoReturn

import numpy as np

from .. import schema
from ..backends import Shape
from ..ops import REGISTRY, Dynamic, Node, Registration, Site, Tensor
from ..schema import Model, ModelError, Operator, Options
from .dry_run import DryRun, record
from .edit import add_constant, as_model, drop_unused, with_shape, without_plan


def with_batch_size(model: Model | schema.Source, size: int) -> Model:
    """The model for `size` samples at once. The batch is the first axis of the first input.

    Inputs whose first axis has that same length follow it, and so do reshapes and recurrent state.
    """
    schema.validate(model := as_model(model))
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
        self.old_graph, self.new_graph = DryRun(model).graphs[0], DryRun(self.model).graphs[0]
        self.before: dict[int, Tensor] = {}
        self.after: dict[int, Tensor] = {}

    def run(self) -> Model:
        for index in self.graph.inputs:
            self.before[index] = self.old_graph.declared(index)
            if self.before[index].shape[:1] == (self.old,):
                self._store(index, (self.new, *self.before[index].shape[1:]))
            self.after[index] = self.new_graph.declared(index)
        for position, operator in enumerate(self.graph.operators):
            old = _prepared(*self.old_graph.node(position, self.before))
            if batched := [x for x in old.operands if x and self._is_batched(x.index)]:
                self._adapt(operator, old, batched[0])
            new = _prepared(*self.new_graph.node(position, self.after))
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

    def _adapt(self, operator: Operator, old: Node, data: Tensor) -> None:
        """Rewrite what the operator has stored of the old batch size: its state's shape, and its sizes."""
        if schema.called_subgraphs(operator) or not operator.outputs:
            _refuse(old.site, "the batch would enter a subgraph or a resource variable")
        registration = REGISTRY[old.site.name]
        for state in (x for x in old.operands if x and x.spec.is_variable and registration.stateful):
            self._store(state.index, self._scaled(state.shape, old))
        if (position := registration.size_input) is None:
            return
        constant = old.optional(position)
        if constant is not None and constant.index in self.before:
            return  # it is computed from shapes, and so follows them
        sizes = tuple(old.integers(constant)) if constant and constant.dtype.kind == "i" else ()
        if "new_shape" in old.options.fields:  # the sizes may then be in the options or the output instead
            if self.after[data.index].shape[1:] != data.shape[1:]:
                _refuse(old.site, f"the batch is not the first axis of {data}")
            if old.output.ndim == 1 and old.output.size != self.old:
                _refuse(old.site, "it would run the samples together")
            sizes = self._scaled(old.output.shape, old)
            operator.options = Options(old.options.table, new_shape=sizes)
        elif sizes[:1] == data.shape[:1]:
            sizes = (self.after[data.index].shape[0], *sizes[1:])
        if constant is not None:  # a new tensor, since other operators may share the old one
            inputs = list(operator.inputs)
            inputs[position] = add_constant(self.model, self.graph, constant.spec, np.array(sizes))
            operator.inputs = tuple(inputs)

    def _scaled(self, shape: Shape, node: Node) -> Shape:
        if not shape or shape[0] % self.old:
            _refuse(node.site, f"the shape {list(shape)} does not start with the batch")
        return (shape[0] // self.old * self.new, *shape[1:])

    def _store(self, index: int, shape: Shape) -> None:
        self.graph.tensors[index] = with_shape(self.graph.tensors[index], shape)


def _prepared(registration: Registration, node: Node) -> Node:
    try:
        record(registration, node)
    except Dynamic:
        _refuse(node.site, "only a run can size its outputs")
    except ModelError as error:
        _refuse(node.site, str(error).removeprefix(f"{node.site}: "))
    return node


def _refuse(site: Site, reason: str) -> NoReturn:
    raise ModelError(f"{site}: cannot change the batch size, as {reason}; convert the model again")
