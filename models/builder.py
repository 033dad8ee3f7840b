"""Making a model in a few lines, with every shape worked out by the operators' own Prepare."""

import copy
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import schema
from ..interpreter.recording.recorder import Recorder
from ..ops import REGISTRY, Site
from ..schema import BUILTIN_CODES, Model, ModelError, Options, SubGraph, type_name
from . import defaults
from .edit import find_tensor, without_plan
from .outputs import NewOperator
from .padding import pad_explicitly
from .values import Value, make_quantization, set_shape

OpenShape = Sequence[int | None]
"""A shape in which None or -1 leaves a dimension open."""

# The runtimes accept version 1 of every other operator, whatever its types and options.
_LEAST_VERSIONS = {"BROADCAST_TO": 2}


class Builder:
    """Builds a new model, or adds to a copy of `model`.

    Every operator is a method, such as `b.conv_2d(x, weights, bias, stride=2)`: see `op`.
    """

    def __init__(self, model: Model | None = None) -> None:
        empty = Model(schema.SCHEMA_VERSION, [], [SubGraph(name="main")], "Made by minirt", [schema.Buffer()])
        self.model = without_plan(copy.deepcopy(model)) if model else empty
        self.index = 0
        self._session = Recorder(replace(self.model, subgraphs=[]))
        self._session.model = self.model  # blockwise weights keep their scales in another tensor

    @property
    def graph(self) -> SubGraph:
        return self.model.subgraphs[self.index]

    def input(
        self, shape: OpenShape, dtype: Any = np.float32, name: str = "", quantization: Any = None
    ) -> Value:
        """Add an input. `quantization` is `(scale, zero_point)`."""
        value = self._add(shape, dtype, name or f"input_{len(self.graph.inputs)}", quantization)
        self.graph.inputs += (value.index,)
        return value

    def constant(self, values: Any, dtype: Any = None, name: str = "", quantization: Any = None) -> Value:
        """Add a constant. `dtype` may be "INT4", and `quantization` `(scales, zero_points[, axis])`."""
        array = defaults.as_array(values) if dtype is None else np.asarray(values)
        dtype = type_name(array.dtype if dtype is None else dtype)
        self.model.buffers.append(schema.Buffer(schema.encode_values(array, dtype)))
        return self._add(array.shape, dtype, name, quantization, buffer=len(self.model.buffers) - 1)

    def variable(
        self, shape: OpenShape, dtype: Any = np.float32, name: str = "", quantization: Any = None
    ) -> Value:
        """Add state that lasts between invocations, such as an LSTM's."""
        return self._add(shape, dtype, name, quantization, is_variable=True)

    def intermediate(self, dtype: Any = np.int16, quantization: Any = None, name: str = "") -> Value:
        """Add a tensor that only carries a quantization, for an operator's `intermediates=`."""
        return self._add((0,), dtype, name, quantization)

    def tensor(self, key: str | int) -> Value:
        """A tensor that the graph already has, by name or index."""
        return Value.declared(self.model, self.graph, find_tensor(self.graph, key))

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
        intermediates: Sequence[Value] = (),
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
        kernel = REGISTRY.get(operator)
        if kernel is None and shape is None:
            raise ModelError(
                f"minirt has no operator {operator}; to write it anyway, give its output's shape="
            )
        inputs = self._operands(operator, operands)
        keywords = {key: _subgraph_indices(value) for key, value in keywords.items()}
        name = None if operator == "STABLEHLO_COMPOSITE" else keywords.pop("name", None)
        if options is None and kernel and kernel.options:
            amounts = keywords.pop("padding") if np.ndim(keywords.get("padding", "")) == 2 else None
            options = defaults.make_options(kernel.options, keywords, inputs, outputs, dtype)
            if amounts is not None:
                inputs[0], padding = pad_explicitly(self, operator, inputs, options, amounts)
                options = Options(options.table, **options.fields | {"padding": padding})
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
        new = NewOperator(
            self.model, Site(self.index, len(self.graph.operators), operator), kernel, spec, inputs
        )
        results = new.add_outputs(new.state(outputs, dtype, quantization, name, shape), self._context(spec))
        spec.opcode_index, spec.outputs = self._opcode(operator), tuple(value.index for value in results)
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

    def _add(self, shape: OpenShape, dtype: Any, name: str, quantization: Any, **fields: Any) -> Value:
        index = len(self.graph.tensors)
        spec = schema.Tensor(type=type_name(dtype), name=name or f"tensor_{index}", **fields)
        spec.quantization = make_quantization(quantization)
        set_shape(spec, shape)
        self.graph.tensors.append(spec)
        return Value.declared(self.model, self.graph, index)

    def _operand(self, given: Any, like: Value | None = None) -> Value:
        if isinstance(given, Value):
            if given.graph is not self.graph:
                raise ModelError(f"{given} belongs to another graph; pass it in as an input")
            return given
        if like is None or like.dtype.hasobject:
            return self.constant(given)
        array = given if isinstance(given, np.ndarray | np.generic) else defaults.as_array_like(given, like)
        return self.constant(array, quantization=like.quantization if array.dtype == like.dtype else None)

    def _operands(self, name: str, operands: Sequence[Any]) -> list[Value | None]:
        data = defaults.data_positions(name, len(operands))
        like = next((operands[at] for at in data if isinstance(operands[at], Value)), None)
        inputs = [
            None if given is None else self._operand(given, like if at in data else None)
            for at, given in enumerate(operands)
        ]
        if name == "CONV_2D" and len(inputs) == 2 and inputs[0] and inputs[1]:  # LiteRT needs a bias
            zeros, quantization = defaults.zero_bias(inputs[0], inputs[1])
            inputs.append(self.constant(zeros, quantization=quantization))
        return inputs

    def _context(self, spec: schema.Operator) -> Recorder:
        if not schema.called_subgraphs(spec):
            return self._session
        # Nothing calls the main graph, and going over it for each operator would take quadratic time.
        session = Recorder(replace(self.model, subgraphs=[SubGraph(), *self.model.subgraphs[1:]]))
        session.resources = self._session.resources
        return session

    def _opcode(self, name: str) -> int:
        codes = self.model.operator_codes
        wanted = (name, "") if name in BUILTIN_CODES else ("CUSTOM", name)
        for index, code in enumerate(codes):
            if (code.builtin_code, code.custom_code) == wanted:
                return index
        codes.append(schema.OperatorCode(*wanted, _LEAST_VERSIONS.get(name, 1)))
        return len(codes) - 1


def _subgraph_indices(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_subgraph_indices(item) for item in value]
    return value.index if isinstance(value, Builder) else value
