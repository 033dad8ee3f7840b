"""A subgraph, ready to be prepared as often as its shapes change."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ..backends import View
from ..ops import Context, Kernel, Node, Site, Tensor
from ..ops.sparse import constant_values
from ..schema import ModelError

Tensors: TypeAlias = dict[int, Tensor]
"""The tensors that have been sized so far, by index."""


class Graph:
    def __init__(self, context: Context, index: int, kernels: Mapping[str, Kernel]) -> None:
        model = context.model
        self.context, self.index, self.spec = context, index, model.subgraphs[index]
        self.sites = [Site(index, at, model.operator_name(op)) for at, op in enumerate(self.spec.operators)]
        self.kernels = kernels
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

    def node(self, position: int, tensors: Tensors) -> tuple[Kernel, Node]:
        site, operator = self.sites[position], self.spec.operators[position]
        kernel = self.kernels[site.name]
        return kernel, Node(
            site,
            [None if index < 0 else self.tensor(index, tensors) for index in operator.inputs],
            [self.declared(index) for index in operator.outputs],
            kernel.read_options(operator.options),
            self.context,
            operator.custom_options,
            [self.declared(index) for index in operator.intermediates],
        )

    def reset_variables(self) -> None:
        for tensor in self._stored.values():
            if tensor.spec.is_variable:
                tensor.view.array()[...] = _initial_value(tensor)

    def _load(self, index: int) -> Tensor:
        tensor = self.declared(index)
        model, limits = self.context.model, self.context.limits
        data = None if tensor.spec.is_variable else constant_values(model, tensor, limits)
        if data is not None:
            tensor.bound = View.of(data)
        elif tensor.spec.is_variable:
            limits.check_memory(tensor.size * tensor.dtype.itemsize, tensor)
            tensor.bound = View.state(np.full(tensor.shape, _initial_value(tensor), tensor.dtype))
        elif not tensor.size:
            tensor.bound = View.of(np.empty(tensor.shape, tensor.dtype))
        else:
            raise ModelError(f"{tensor} is read, but it has no data and nothing writes it")
        return tensor


def _initial_value(variable: Tensor) -> int:
    return variable.zero_point if variable.dtype == np.int8 else 0
