"""A subgraph, ready to be prepared as often as its shapes change."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ...backends import Shape, View
from ...ops import Context, Node, Registration, Site, Tensor, UnsupportedError
from ...ops.compression.sparse import constant_values
from ...schema import ModelError

Tensors: TypeAlias = dict[int, Tensor]
"""The tensors that have been sized so far, by index."""

Given: TypeAlias = Mapping[int, Shape | View]
"""What a stage starts from, by index: a constant, or the shape of a tensor that it will be fed."""


class Graph:
    def __init__(self, context: Context, index: int, registrations: Mapping[str, Registration]) -> None:
        model = context.model
        self.context, self.index, self.spec = context, index, model.subgraphs[index]
        self.sites = [Site(index, at, model.operator_name(op)) for at, op in enumerate(self.spec.operators)]
        self.registrations = registrations
        self.writer = {i: self.sites[at] for at, op in enumerate(self.spec.operators) for i in op.outputs}
        self.last_reader = {i: at for at, operator in enumerate(self.spec.operators) for i in operator.inputs}
        self.last_reader |= dict.fromkeys(self.spec.outputs, len(self.sites))
        self._stored: Tensors = {}

    def declared(self, index: int, view: View | None = None) -> Tensor:
        return Tensor.declared(self.spec.tensors[index], index, view)

    def tensor(self, index: int, tensors: Tensors) -> Tensor:
        """A tensor that has been sized, or else one that no operator writes: a constant or a variable."""
        if index in tensors:
            return tensors[index]
        if index not in self._stored:
            self._stored[index] = self._load(index)
        return self._stored[index]

    def starting_tensors(self, given: Given) -> Tensors:
        return {
            index: self.declared(index, item) if isinstance(item, View) else self._sized(index, item)
            for index, item in given.items()
        }

    def node(self, position: int, tensors: Tensors) -> tuple[Registration, Node]:
        site, operator = self.sites[position], self.spec.operators[position]
        if (registration := self.registrations.get(site.name)) is None:
            raise UnsupportedError(f"{site} is an operator that minirt lacks")
        return registration, Node(
            site,
            [None if index < 0 else self.tensor(index, tensors) for index in operator.inputs],
            [self.declared(index) for index in operator.outputs],
            registration.read_options(operator.options),
            self.context,
            operator.custom_options,
            [self.declared(index) for index in operator.intermediates],
        )

    def _sized(self, index: int, shape: Shape) -> Tensor:
        tensor = self.declared(index)
        tensor.shape = shape
        self.context.limits.check_tensor(shape, tensor.dtype.itemsize, tensor)
        if tensor.spec.is_variable:
            key = "variable", self.index, index, shape
            zero = tensor.zero_point if tensor.dtype == np.int8 else 0
            tensor.bound = self.context.state(key, shape, tensor.dtype, zero, self.index)
        return tensor

    def _load(self, index: int) -> Tensor:
        tensor = self.declared(index)
        if tensor.spec.is_variable:
            return self._sized(index, tensor.shape)
        if (data := constant_values(self.context.model, tensor, self.context.limits)) is not None:
            stored = np.frombuffer(self.context.model.buffers[tensor.spec.buffer].data, np.uint8)
            self.context.reserve(0 if np.may_share_memory(data, stored) else data.nbytes, tensor)
            tensor.bound = View.of(data)
        elif not tensor.size:
            self.context.limits.check_tensor(tensor.shape, tensor.dtype.itemsize, tensor)
            tensor.bound = View.of(np.empty(tensor.shape, tensor.dtype))
        else:
            raise ModelError(f"{tensor} is read, but it has no data and nothing writes it")
        return tensor
