"""An LSTM's two dozen inputs, checked and sorted by role."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Shape
from ..core.node import Node
from ..core.tensor import Tensor
from ..state import variable
from .sequence import REAL_TYPES, batch_size, shaped

INPUT, FORGET, CELL, OUTPUT = range(4)
"""The gates, in the order of their operands."""

# Where each group of operands starts. A bidirectional layer repeats the first five, then has its own.
WEIGHTS, RECURRENT, PEEPHOLES, BIASES, PROJECTION, STATE, NORMS = 1, 5, 9, 12, 16, 18, 20
BACKWARD, BIDIRECTIONAL_STATE, AUXILIARY_INPUT, AUXILIARY_WEIGHTS = 17, 35, 39, 40


class Types(NamedTuple):
    weights: tuple[DTypeLike, ...]
    peepholes: tuple[DTypeLike, ...]
    bias: DTypeLike
    cell: DTypeLike  # and the layer normalization's coefficients


TYPES = {  # by the input's type
    "float32": Types(REAL_TYPES, REAL_TYPES, np.float32, np.float32),
    "int8": Types((np.int8,), (np.int16,), np.int32, np.int16),
    "int16": Types((np.int8,), (np.int16,), np.int64, np.int16),
}


class LstmOperands:
    """Lists have an item for each of `gates`. A coupled (CIFG) layer has no input gate: it is 1 - forget."""

    def __init__(self, node: Node, direction: int, inputs: Sequence[Tensor]) -> None:
        x, base, bidirectional = inputs[0], BACKWARD * direction, len(node.operands) > AUXILIARY_INPUT
        node.expect(x, *(["float32"] if bidirectional else TYPES))
        types, batch = TYPES[x.dtype.name], batch_size(node, x)
        self.node, self.x = node, x
        self.gates = range(FORGET if node.optional(base + WEIGHTS) is None else INPUT, OUTPUT + 1)

        def each_gate(first: int, shape: Shape, *dtypes: DTypeLike) -> list[Tensor]:
            return [shaped(node, first + gate, shape, *dtypes) for gate in self.gates]

        self.cells = self.width = cells = node.input(base + BIASES + OUTPUT).size
        self.projection, self.projection_bias = node.optional(base + PROJECTION), None
        if self.projection is not None:
            self.width = self.projection.size // max(cells, 1)
            shaped(node, base + PROJECTION, (self.width, cells), *types.weights)
            if node.optional(base + PROJECTION + 1) is not None:
                self.projection_bias = shaped(node, base + PROJECTION + 1, (self.width,), types.bias)
        firsts = base + WEIGHTS, AUXILIARY_WEIGHTS + 4 * direction
        self.weights = [
            each_gate(first, (cells, source.shape[-1]), *types.weights)
            for source, first in zip(inputs, firsts, strict=False)
        ]
        if getattr(node.options, "diagonal_recurrent_tensors", False) and x.dtype == np.float32:
            node.require(self.width == cells, "diagonal recurrent weights need as many outputs as cells")
            self.recurrent = each_gate(base + RECURRENT, (cells,), *types.weights)
        else:
            self.recurrent = each_gate(base + RECURRENT, (cells, self.width), *types.weights)
        self.biases = each_gate(base + BIASES, (cells,), types.bias)
        self.peepholes = {
            gate: shaped(node, position, (cells,), *types.peepholes)
            for position, gate in enumerate((INPUT, FORGET, OUTPUT), base + PEEPHOLES)
            if gate in self.gates and node.optional(base + PEEPHOLES + 2) is not None
        }
        normalized = not bidirectional and node.optional(NORMS + FORGET) is not None
        self.norms = each_gate(NORMS, (cells,), types.cell) if normalized else []
        state = BIDIRECTIONAL_STATE + 2 * direction if bidirectional else STATE
        self.hidden = variable(node, state, (batch, self.width), x.dtype)
        self.cell = variable(node, state + 1, (batch, cells), types.cell)
        node.require(self.hidden.index != self.cell.index, f"{self.cell} cannot hold both of its states")
        node.require(node.options.cell_clip >= 0 <= node.options.proj_clip, "its clips must not be negative")
