"""Describing a new operator's outputs: as far as the caller did, and the rest by asking Prepare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .. import schema
from ..ops import Context, Dynamic, Node, Registration, Site, Tensor
from ..schema import ModelError, type_name
from .defaults import output_quantization, stated_output_type
from .dry_run import record
from .values import TensorRef, Trials, make_quantization, set_shape


class Stated(NamedTuple):
    """What the caller said about one output. None leaves a part to be worked out."""

    dtype: Any
    quantization: Any
    name: str | None
    shape: Sequence[int | None] | None


@dataclass
class NewOperator:
    """An operator that is being added to a graph."""

    model: schema.Model
    site: Site
    registration: Registration
    spec: schema.Operator
    inputs: list[TensorRef | None]

    def __post_init__(self) -> None:
        def preference(position: int, value: TensorRef) -> tuple[int, ...]:
            constant = value.index + 1 if value.trials[0].is_constant else 0  # literals were added last
            return position not in self.registration.data, constant, value.quantization is None

        order = {x: preference(at, x) for at, x in reversed(list(enumerate(self.inputs))) if x}
        # The outputs take their type and quantization from the first of these that suits.
        self.sources = sorted(filter(None, self.inputs), key=order.__getitem__)
        self.graph = self.model.subgraphs[self.site.subgraph]
        # The outputs of the subgraph that the operator calls: a loop's body, or a branch.
        self.returned: list[schema.Tensor] | None = None
        for number in schema.called_subgraphs(self.spec):
            called = self.model.subgraphs[number:][:1]
            self.returned = [graph.tensors[index] for graph in called for index in graph.outputs]

    def stated(self, count: int | None, dtype: Any, quantization: Any, name: Any, shape: Any) -> list[Stated]:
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

    def add_outputs(self, stated: list[Stated], context: Context) -> list[TensorRef]:
        """Add the outputs to the graph, unless Prepare refuses the operator."""
        drafts = [self._draft(position, output) for position, output in enumerate(stated)]
        is_open = any(value.trials[0] is not value.trials[1] for value in self.sources)
        is_dynamic = any(value.is_dynamic for value in self.sources)
        results, errors = [], []
        for trial in range(1 + is_open):
            node = self._node(trial, drafts, context)
            try:
                record(self.registration, node)
            except Dynamic:
                is_dynamic = True
            except ModelError as error:
                errors.append(error)
                continue
            results.append(node.outputs)
        if not (results or is_dynamic or any(output.shape is not None for output in stated)):
            raise errors[0]
        self.graph.tensors += [draft.spec for draft in drafts]
        results = results or [drafts]
        outputs = zip(results[0], results[-1], stated, strict=True)
        return [self._finish((a, b), output, is_dynamic or bool(errors)) for a, b, output in outputs]

    def _usual_count(self) -> int:
        if isinstance(self.registration.outputs, int):
            return self.registration.outputs
        if self.returned is not None:
            return len(self.returned)
        fields = self.spec.options.fields if self.spec.options else {}
        return int(fields.get("num_splits", fields.get("num", 1)))

    def _draft(self, position: int, stated: Stated) -> Tensor:
        """An output as Prepare is given it, which is also what is stored if Prepare cannot size it."""
        index, returned = len(self.graph.tensors) + position, (self.returned or [])[position:]
        data = self.sources if self.registration.data else []
        like = [*returned, *(value.spec for value in data), schema.Tensor()][0]
        spec = schema.Tensor(like.shape, name=stated.name or f"{self.site.name.lower()}_{index}")
        size_input = self.registration.size_input
        if stated.shape is not None:
            set_shape(spec, stated.shape)
        elif sizes := next((x for at, x in enumerate(self.inputs) if at == size_input), None):
            spec.shape = (1,) * min(sizes.trials[0].size, schema.MAX_RANK)
        declared = dict(enumerate(self.registration.output_types)).get(position)
        usual_type = stated_output_type(self.spec.options) or declared or like.type
        self._set_type(spec, usual_type if stated.dtype is None else stated.dtype, stated)
        if returned and stated.quantization is None:
            spec.quantization = like.quantization
        return Tensor(spec, index, spec.dtype, spec.shape, inferred=stated.dtype is None)

    def _set_type(self, spec: schema.Tensor, dtype: Any, stated: Stated) -> None:
        spec.type = type_name(dtype)
        usual = output_quantization(self.registration.output_range, spec.dtype, self.sources)
        spec.quantization = make_quantization(stated.quantization or usual)

    def _node(self, trial: int, drafts: list[Tensor], context: Context) -> Node:
        return Node(
            self.site,
            [value.trials[trial] if value else None for value in self.inputs],
            [replace(draft) for draft in drafts],
            self.registration.read_options(self.spec.options),
            context,
            self.spec.custom_options,
            [Tensor.declared(self.graph.tensors[index], index) for index in self.spec.intermediates],
        )

    def _finish(self, trials: Trials, stated: Stated, is_dynamic: bool) -> TensorRef:
        """Write what Prepare found into the output's description."""
        one, other = trials
        spec = one.spec
        if one.dtype != spec.dtype:
            self._set_type(spec, one.dtype, stated)
        if stated.shape is None and not is_dynamic and one.ndim == other.ndim:
            set_shape(spec, [a if a == b else None for a, b in zip(one.shape, other.shape, strict=True)])
            spec.shape = one.shape
            return TensorRef(self.graph, trials)
        if stated.shape is None:
            set_shape(spec, [None] * one.ndim)
        value = TensorRef.declared(self.model, self.graph, one.index)
        return replace(value, is_dynamic=stated.shape is None or bool(spec.shape_signature))
