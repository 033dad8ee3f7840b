"""Making a model in a few lines, with every shape worked out by the operators' own Prepare."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import schema
from ..ops import REGISTRY, Registration, Site
from ..schema import BUILTIN_CODES, OPTIONS_TABLES, Model, ModelError, Options, SubGraph, type_name
from .constants import Constant, as_array, bias_constant, data_constant
from .defaults import make_options
from .dry_run import DryRun, unknown_operator
from .edit import as_model, find_tensor, operator_code, without_plan
from .outputs import NewOperator
from .padding import explicit_padding
from .values import TensorRef, make_quantization, set_shape

OpenShape = Sequence[int | None]
"""A shape in which None or -1 leaves a dimension open."""


class Builder:
    """Builds a new model, or adds to a copy of `model`.

    Every operator is a method, such as `b.conv_2d(x, weights, bias, stride=2)`: see `op`.
    """

    def __init__(self, model: Model | schema.Source | None = None) -> None:
        empty = Model(schema.SCHEMA_VERSION, [], [SubGraph(name="main")], "Made by minirt", [schema.Buffer()])
        self.model = empty if model is None else without_plan(copy.deepcopy(as_model(model)))
        self.index = 0
        self._assigned: dict[object, TensorRef] = {}  # the last value that each resource was given
        self._dry_run = DryRun(replace(self.model, subgraphs=[]))
        self._dry_run.model = self.model  # blockwise weights keep their scales in another tensor

    @property
    def graph(self) -> SubGraph:
        return self.model.subgraphs[self.index]

    def input(
        self, shape: OpenShape, dtype: Any = np.float32, name: str = "", quantization: Any = None
    ) -> TensorRef:
        """Add an input. `quantization` is `(scale, zero_point)`."""
        value = self._add(shape, dtype, name or f"input_{len(self.graph.inputs)}", quantization)
        self.graph.inputs += (value.index,)
        return value

    def constant(self, values: Any, dtype: Any = None, name: str = "", quantization: Any = None) -> TensorRef:
        """Add a constant. `dtype` may be "INT4", and `quantization` `(scales, zero_points[, axis])`."""
        array = as_array(values) if dtype is None else np.asarray(values)
        dtype = type_name(array.dtype if dtype is None else dtype)
        self.model.buffers.append(schema.Buffer(schema.encode_values(array, dtype)))
        return self._add(array.shape, dtype, name, quantization, buffer=len(self.model.buffers) - 1)

    def variable(
        self, shape: OpenShape, dtype: Any = np.float32, name: str = "", quantization: Any = None
    ) -> TensorRef:
        """Add state that lasts between invocations, such as an LSTM's."""
        return self._add(shape, dtype, name, quantization, is_variable=True)

    def intermediate(self, dtype: Any = np.int16, quantization: Any = None, name: str = "") -> TensorRef:
        """Add a tensor that only carries a quantization, for an operator's `intermediates=`."""
        return self._add((0,), dtype, name, quantization)

    def tensor(self, key: str | int) -> TensorRef:
        """A tensor that the graph already has, by name or index."""
        return TensorRef.declared(self.model, self.graph, find_tensor(self.graph, key))

    def output(self, *values: Any, name: str = "") -> None:
        """Make tensors outputs of the graph. A single one can be given a name."""
        flat = [part for value in values for part in (value if isinstance(value, tuple | list) else [value])]
        outputs = [self._operand(value) for value in flat]
        if name:
            (only,) = outputs
            only.spec.name = name
        self.graph.outputs += tuple(value.index for value in outputs)

    def subgraph(self, name: str = "") -> "Builder":
        """A builder for another subgraph of the model. Pass it wherever an option takes a subgraph index."""
        builder = copy.copy(self)
        builder.index = len(self.model.subgraphs)
        self.model.subgraphs.append(SubGraph(name=name))
        return builder

    def signature(self, key: str = "serving_default") -> None:
        """Publish the graph's present inputs and outputs, under their tensors' names."""
        inputs, outputs = (
            [schema.TensorMap(self.graph.tensors[index].name, index) for index in indices]
            for indices in (self.graph.inputs, self.graph.outputs)
        )
        self.model.signature_defs.append(schema.SignatureDef(inputs, outputs, key, self.index))

    def op(
        self,
        operator: str,
        /,
        *operands: Any,
        outputs: int | None = None,
        dtype: Any = None,
        quantization: Any = None,
        shape: Any = None,
        intermediates: Sequence[TensorRef] = (),
        options: Options | None = None,
        custom_options: bytes = b"",
        **keywords: Any,
    ) -> Any:
        """Add an operator, and return its output, or a tuple if it has several or none.

        Arrays, lists and numbers among the operands become constants, and None is an absent input.
        Keywords are the fields of a builtin's options, or a custom operator's FlexBuffers map.
        `dtype`, `quantization`, `shape` and `name` describe the outputs: a list has an item for each.
        With `shape`, the operator is written as given, even if minirt lacks it or Prepare objects.
        """
        if operator not in REGISTRY and shape is None:
            raise ModelError(
                f"minirt has no operator {operator}; to write it anyway, give its output's shape="
            )
        registration = REGISTRY.get(operator) or unknown_operator(operator)
        inputs = self._operands(registration, operands)
        keywords = {key: _subgraph_indices(value) for key, value in keywords.items()}
        table = registration.options
        name = None if table and "name" in OPTIONS_TABLES[table] else keywords.pop("name", None)
        if options is None and table:
            amounts = keywords.pop("padding") if np.ndim(keywords.get("padding", "")) == 2 else None
            options = make_options(table, keywords, inputs, outputs, dtype)
            if amounts is not None:
                padding, pad = explicit_padding(registration, inputs, options, amounts)
                inputs[0] = self.op(*pad) if pad else inputs[0]
                options = Options(table, **options.fields | {"padding": padding})
        elif keywords and operator in BUILTIN_CODES:
            raise ModelError(f"{operator} takes no option {min(keywords)}")
        elif keywords:
            custom_options = schema.write_flexbuffer(keywords)

        spec = schema.Operator(
            inputs=tuple(value.index if value else -1 for value in inputs),
            options=options,
            custom_options=custom_options,
            intermediates=tuple(value.index for value in intermediates),
        )
        site = Site(self.index, len(self.graph.operators), operator)
        new = NewOperator(self.model, site, registration, spec, inputs)
        if inputs and inputs[0] and (resource := inputs[0].resource):
            if registration.outputs == 0 and inputs[-1]:
                self._assigned[resource] = inputs[-1]
            elif resource in self._assigned:
                new.sources.append(self._assigned[resource])  # a read has the quantization of the last write
        results = new.add_outputs(new.stated(outputs, dtype, quantization, name, shape), self._context(spec))
        spec.opcode_index = operator_code(self.model, registration, results[0].spec.type if results else "")
        spec.outputs = tuple(value.index for value in results)
        self.graph.operators.append(spec)
        return results[0] if len(results) == 1 else tuple(results)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        wanted = method.replace("_", "")
        for name in () if method.startswith("_") else (*REGISTRY, *BUILTIN_CODES):
            if name.replace("_", "").lower() == wanted:
                return functools.partial(self.op, name)
        raise AttributeError(f"Builder has no attribute or operator {method!r}")

    def build(self) -> Model:
        """The model as it stands; later steps do not change it."""
        return schema.load(self.to_bytes())

    def to_bytes(self) -> bytes:
        return schema.dump(self.model)

    def save(self, path: str | os.PathLike[str]) -> None:
        schema.save(self.model, path)

    def _add(self, shape: OpenShape, dtype: Any, name: str, quantization: Any, **fields: Any) -> TensorRef:
        index = len(self.graph.tensors)
        spec = schema.Tensor(type=type_name(dtype), name=name or f"tensor_{index}", **fields)
        spec.quantization = make_quantization(quantization)
        set_shape(spec, shape)
        self.graph.tensors.append(spec)
        return TensorRef.declared(self.model, self.graph, index)

    def _operand(self, given: Any) -> TensorRef:
        if isinstance(given, Constant):
            return self.constant(given.values, quantization=given.quantization)
        if not isinstance(given, TensorRef):
            return self.constant(given)
        if given.graph is not self.graph:
            raise ModelError(f"{given} belongs to another graph; pass it in as an input")
        return given

    def _operands(self, operator: Registration, operands: Sequence[Any]) -> list[TensorRef | None]:
        """The inputs as tensors. A literal is typed to suit the other data, and a bias the weights."""
        data = [given for at, given in enumerate(operands) if at in operator.data]
        like = next((given for given in data if isinstance(given, TensorRef)), None)
        inputs: dict[int, TensorRef | None] = {}
        weights, given_at = operator.weights, dict(enumerate(operands))
        if weights and weights.needs_bias and len(operands) == weights.bias:
            given_at[weights.bias] = None
        for at, given in given_at.items():
            is_literal = not isinstance(given, TensorRef)
            if is_literal and like and weights and at == weights.bias and (filters := inputs[weights.input]):
                if given is None and weights.needs_bias and len(filters.shape) == len(weights.layout):
                    given = [0] * filters.shape[weights.layout[0]]
                given = None if given is None else bias_constant(given, like, filters)
            elif is_literal and like and at in operator.data and given is not None:
                given = data_constant(given, at, like, operator)
            inputs[at] = None if given is None else self._operand(given)
        return list(inputs.values())

    def _context(self, spec: schema.Operator) -> DryRun:
        if not schema.called_subgraphs(spec):
            return self._dry_run
        # Nothing calls the main graph, and going over it for each operator would take quadratic time.
        context = DryRun(replace(self.model, subgraphs=[SubGraph(), *self.model.subgraphs[1:]]))
        context.resources = self._dry_run.resources
        return context


def _subgraph_indices(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_subgraph_indices(item) for item in value]
    return value.index if isinstance(value, Builder) else value
