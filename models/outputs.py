"""Describing a new operator's outputs: as far as the caller did, and the rest by asking Prepare."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import schema
from ..backends import Program, View
from ..interpreter.recording.prepare import emit
from ..ops import Context, Dynamic, Eager, NeedsValue, Node, Registration, Site, Tensor
from ..schema import ModelError, type_name
from .defaults import output_quantization, stated_output_type
from .values import Trials, Value, make_quantization, set_shape


class Stated(NamedTuple):
    """What the caller said about one output. None leaves a part to be worked out."""

    dtype: Any
    quantization: Any
    name: str | None
    shape: Sequence[int | None] | None


@dataclass
class NewOperator:
    """An operator on its way into a graph."""

    model: schema.Model
    site: Site
    registration: Registration | None  # None if minirt lacks the operator
    spec: schema.Operator
    inputs: list[Value | None]

    @property
    def graph(self) -> schema.SubGraph:
        return self.model.subgraphs[self.site.subgraph]

    def state(self, count: int | None, dtype: Any, quantization: Any, name: Any, shape: Any) -> list[Stated]:
        """Share the caller's keywords out among the outputs: a list has an item for each."""
        if not (isinstance(shape, list) and any(map(np.ndim, shape))):
            shape = None if shape is None else tuple(shape)
        keywords = (dtype, quantization, name, shape)
        lengths = {len(given) for given in keywords if isinstance(given, list)}
        if count is None:
            count = max(lengths) if lengths else self._usual_count()
        if lengths - {count}:
            raise ModelError(f"{self.site}: a list must have an item for each of its {count} outputs")
        columns = (given if isinstance(given, list) else [given] * count for given in keywords)
        return [Stated(*row) for row in zip(*columns, strict=True)]

    def add_outputs(self, stated: list[Stated], context: Context) -> list[Value]:
        """Add the outputs to the graph, unless Prepare refuses the operator."""
        drafts = [self._draft(position, output) for position, output in enumerate(stated)]
        trials, guessed = [(draft, draft) for draft in drafts], True
        if registration := self.registration:
            lenient = any(output.shape is not None for output in stated)
            found, guessed = self._prepare(
                registration, lambda trial: self._node(registration, trial, drafts, context), lenient
            )
            trials = found or trials
        self.graph.tensors += [draft.spec for draft in drafts]
        return [self._settle(pair, output, guessed) for pair, output in zip(trials, stated, strict=True)]

    def _data(self) -> list[Value]:
        """The inputs, with those that outputs take after in front of weights, indices and conditions."""
        present = filter(None, self.inputs)
        return sorted(present, key=lambda value: (value.trials[0].is_constant, value.quantization is None))

    def _returned(self) -> list[schema.Tensor]:
        """The outputs of the subgraph that the operator calls: a loop's body, or a branch."""
        called = schema.called_subgraphs(self.spec)
        if not called or not 0 <= called[-1] < len(self.model.subgraphs):
            return []
        graph = self.model.subgraphs[called[-1]]
        return [graph.tensors[index] for index in graph.outputs]

    def _usual_count(self) -> int:
        if self.registration and isinstance(self.registration.outputs, int):
            return self.registration.outputs
        if schema.called_subgraphs(self.spec):
            return len(self._returned())
        fields = self.spec.options.fields if self.spec.options else {}
        return int(fields.get("num_splits", fields.get("num", 1)))

    def _draft(self, position: int, stated: Stated) -> Tensor:
        index = len(self.graph.tensors) + position
        returned = self._returned()[position:]
        like = [*returned, *(value.spec for value in self._data()), schema.Tensor()][0]
        spec = schema.Tensor(like.shape, name=stated.name or f"{self.site.name.lower()}_{index}")
        usual_type = stated_output_type(self.spec.options) or like.type
        self._set_type(spec, usual_type if stated.dtype is None else stated.dtype, stated)
        if returned and stated.quantization is None:
            spec.quantization = like.quantization
        return Tensor(spec, index, spec.dtype, spec.shape, inferred=stated.dtype is None)

    def _set_type(self, spec: schema.Tensor, dtype: Any, stated: Stated) -> None:
        spec.type = type_name(dtype)
        usual = output_quantization(self.site.name, spec.dtype, self._data())
        spec.quantization = make_quantization(stated.quantization or usual)

    def _node(self, registration: Registration, trial: int, drafts: list[Tensor], context: Context) -> Node:
        return Node(
            self.site,
            [value.trials[trial] if value else None for value in self.inputs],
            [replace(draft) for draft in drafts],
            registration.read_options(self.spec.options),
            context,
            self.spec.custom_options,
            [Tensor.declared(self.graph.tensors[index], index) for index in self.spec.intermediates],
        )

    def _prepare(
        self, registration: Registration, node_for: Callable[[int], Node], lenient: bool
    ) -> tuple[list[Trials], bool]:
        """The outputs of each trial, if anything could be learnt, and whether their shapes are guesses."""
        is_open = any(value.trials[0] is not value.trials[1] for value in self._data())
        guessed = any(value.guessed for value in self._data())
        results, errors = [], []
        for trial in range(2 if is_open else 1):
            try:
                emit(registration, node := node_for(trial), Program())
                results.append(node.outputs)
            except Dynamic:
                guessed = True
                if outputs := _guess(registration, node_for(trial), 0) or _guess(
                    registration, node_for(trial), 1
                ):
                    results.append(outputs)
            except ModelError as error:
                errors.append(error)
        if not (results or guessed or lenient):
            raise errors[0]
        return list(zip(results[0], results[-1], strict=True)) if results else [], guessed or bool(errors)

    def _settle(self, trials: Trials, stated: Stated, guessed: bool) -> Value:
        """Write what the trials found into the output's description."""
        one, other = trials
        spec = one.spec
        if one.dtype != spec.dtype:
            self._set_type(spec, one.dtype, stated)
        if stated.shape is None and not guessed and one.ndim == other.ndim:
            set_shape(spec, [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)])
            spec.shape = one.shape
            return Value(self.graph, trials)
        set_shape(spec, [None] * one.ndim if stated.shape is None else stated.shape)
        value = Value.declared(self.model, self.graph, one.index)
        return replace(value, guessed=stated.shape is None or bool(spec.shape_signature))


def _guess(registration: Registration, node: Node, filling: int) -> list[Tensor]:
    """Learn the ranks and types of run-time-sized outputs, by making up the values that Prepare asks for."""

    def made_up(tensor: Tensor) -> np.ndarray:
        if tensor.is_constant:
            return tensor.view.array()
        return np.full(tensor.shape, b"" if tensor.dtype.hasobject else filling, tensor.dtype)

    if schema.called_subgraphs(schema.Operator(options=node.options)):
        return []  # a loop on made-up values might never end
    with contextlib.suppress(ValueError), np.errstate(all="ignore"):
        for _ in range(len(node.operands) + 1):
            try:
                emit(registration, node, Program())
            except NeedsValue as need:
                known = need.tensor.with_view(View.of(made_up(need.tensor)))
                node.operands = [known if tensor is need.tensor else tensor for tensor in node.operands]
                continue
            except Eager as eager:
                arrays = eager.function(*(tensor and made_up(tensor) for tensor in node.operands))
                for tensor, array in zip(node.outputs, arrays, strict=True):
                    tensor.shape, tensor.dtype = array.shape, array.dtype if tensor.inferred else tensor.dtype
            return node.outputs
    return []
