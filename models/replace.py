"""Replacing operators by others, which a function adds with the builder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import schema
from ..ops import Site
from ..schema import Model, ModelError, Operator
from .builder import Builder
from .edit import as_model, drop_unused
from .values import TensorRef

Positions = int | tuple[int, ...]
"""One operator, or several that are replaced together."""
Build = Callable[..., Any]
"""Takes a builder and the operators' inputs. Returns their outputs, or None to leave the operators alone."""


def replace_operators(
    model: Model | schema.Source, replacements: Mapping[Positions, Build], subgraph: int = 0
) -> Model:
    """The model with the operators at these positions replaced by what each function builds.

    A function is called as `build(builder, *inputs)`, with the tensors that the operators take from the rest
    of the graph, constants included. It returns a tensor for each that they give, of the same type, shape and
    quantization. Those take over the old names. If nothing is replaced, the same model is returned.
    """
    model = as_model(model)
    if not 0 <= subgraph < len(model.subgraphs):
        raise ModelError(f"the model has no subgraph {subgraph}; give an index below {len(model.subgraphs)}")
    old = model.subgraphs[subgraph].operators
    groups = [sorted(np.ravel(positions).tolist()) for positions in replacements]
    listed = [position for group in groups for position in group]
    if not all(groups) or len({*listed}) < len(listed) or not {*listed} <= {*range(len(old))}:
        raise ModelError(f"give each operator's position once, from 0 to {len(old) - 1}, and not {listed}")
    if not groups:
        return model

    editor = _Editor(model, subgraph)
    built: dict[int, list[Operator]] = {}
    for group, build in zip(groups, replacements.values(), strict=True):
        if (operators := editor.build(group, build)) is not None:
            built |= {position: [] for position in group} | {group[-1]: operators}
    if not built:
        return model
    editor.graph.operators = [new for at, op in enumerate(editor.old) for new in built.get(at, [op])]
    return drop_unused(editor.builder.model)


class _Editor:
    """Builds each replacement in a copy of the graph, as a list of operators that write the old outputs."""

    def __init__(self, model: Model, subgraph: int) -> None:
        self.builder = Builder(model)
        self.builder.index = subgraph
        self.graph = self.builder.graph
        self.old = self.graph.operators
        self.readers: dict[int, set[int]] = {index: {len(self.old)} for index in self.graph.outputs}
        for position, operator in enumerate(self.old):
            for index in operator.inputs:
                self.readers.setdefault(index, set()).add(position)

    def build(self, group: Sequence[int], build: Build) -> list[Operator] | None:
        site = Site(self.builder.index, group[-1], self.builder.model.operator_name(self.old[group[-1]]))
        inputs, outputs = self._boundary(group, site)
        self.graph.operators, first_new = [], len(self.graph.tensors)
        values = [None if x < 0 else TensorRef.declared(self.builder.model, self.graph, x) for x in inputs]
        if (result := build(self.builder, *values)) is None:
            return None
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(outputs) or not all(isinstance(value, TensorRef) for value in results):
            raise ModelError(f"{site}: its replacement must return {len(outputs)} of the builder's tensors")

        renamed: dict[int, int] = {}
        for index, value in zip(outputs, results, strict=True):
            is_constant = len(self.builder.model.buffers[value.spec.buffer].data) or not value.trials[0].size
            if not is_constant and (value.index < first_new or value.index in renamed):
                value = self.builder.reshape(value, value.shape)  # a copy, since one tensor cannot be two
            self._take_over(index, value, site)
            if value.index >= first_new:
                renamed[value.index] = index
        for operator in self.graph.operators:
            operator.inputs = tuple(renamed.get(index, index) for index in operator.inputs)
            operator.outputs = tuple(renamed.get(index, index) for index in operator.outputs)
        return self.graph.operators

    def _boundary(self, group: Sequence[int], site: Site) -> tuple[list[int], list[int]]:
        """The tensors that the operators take from the rest of the graph, and those that they give to it."""
        written = [index for position in group for index in self.old[position].outputs]
        inputs = [index for position in group for index in self.old[position].inputs if index not in written]
        outputs = [index for index in written if not self.readers.get(index, {-1}) <= {*group}]
        if any(at < group[-1] and at not in group for index in outputs for at in self.readers.get(index, ())):
            raise ModelError(f"{site}: an operator between {list(group)} reads their results; replace it too")
        return inputs, outputs

    def _take_over(self, index: int, value: TensorRef, site: Site) -> None:
        """Give the new tensor the old one's index and name. Its type, shape and quantization must match."""
        old, new = self.graph.tensors[index], value.spec
        shapes = zip(old.shape_signature or old.shape, new.shape, strict=False)
        fits = len(old.shape) == len(new.shape) and all(size in (-1, given) for size, given in shapes)
        if not fits or old.type != new.type or _coding(old) not in ([], _coding(new)):
            raise ModelError(
                f"{site}: its replacement gives {_describe(new)}, but must give {_describe(old)}"
            )
        self.graph.tensors[index] = replace(old, shape=new.shape, buffer=new.buffer, sparsity=new.sparsity)


def _coding(tensor: schema.Tensor) -> list[tuple[float, int]]:
    """Its pairs of a scale and a zero point."""
    if not tensor.quantization or tensor.dtype.kind not in "iu":
        return []
    stored = tensor.quantization
    return list(zip(stored.scale.tolist(), stored.zero_point.tolist(), strict=False))


def _describe(tensor: schema.Tensor) -> str:
    coding = "".join(f" with quantization={pair}" for pair in _coding(tensor)[:1])
    return f"{tensor.type.lower()} {list(tensor.shape)}{coding}"
