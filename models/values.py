"""The builder's tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import schema
from ..backends import Shape, View
from ..ops import Tensor
from ..ops.compression.sparse import constant_values
from ..schema import Model, SubGraph
from .dry_run import FixedLimits

# A file stores 1 for an open dimension. The builder prepares each operator in two trials, with that size and
# with this one, to see which dimensions of its outputs are open too.
OTHER_SIZE = 48
Trials = tuple[Tensor, Tensor]


@dataclass(eq=False)
class TensorRef:
    """A tensor of a graph that is being built."""

    graph: SubGraph
    trials: Trials  # the tensor with its open dimensions at 1 and at OTHER_SIZE; one object if it has none
    is_dynamic: bool = False  # its shape is a placeholder, so Prepare may wrongly refuse its readers

    @staticmethod
    def declared(model: Model, graph: SubGraph, index: int) -> "TensorRef":
        """The tensor as its graph describes it."""
        spec = graph.tensors[index]
        tensor = Tensor.declared(spec, index)
        if (data := constant_values(model, tensor, FixedLimits())) is not None:
            tensor.bound = View.of(data)
        elif not tensor.size and index not in graph.inputs:  # an empty constant has no bytes in the file
            tensor.bound = View.of(np.empty(tensor.shape, tensor.dtype))
        if -1 not in spec.shape_signature:
            return TensorRef(graph, (tensor, tensor))
        other = tuple(OTHER_SIZE if size == -1 else size for size in spec.shape_signature)
        return TensorRef(graph, (tensor, replace(tensor, shape=other)))

    @property
    def index(self) -> int:
        return self.trials[0].index

    @property
    def spec(self) -> schema.Tensor:
        return self.trials[0].spec

    @property
    def shape(self) -> Shape:
        """The stored shape, in which an open dimension has a placeholder size."""
        return self.spec.shape

    @property
    def dtype(self) -> np.dtype:
        return self.spec.dtype

    @property
    def quantization(self) -> tuple[float, int] | None:
        """The scale and zero point, if it has exactly one of each."""
        tensor = self.trials[0]
        return (tensor.scale, tensor.zero_point) if tensor.is_quantized and tensor.scales.size == 1 else None

    @property
    def resource(self) -> object:
        """The name of the variable or table that it is a handle of, or None."""
        tensor = self.trials[0]
        return tensor.view.array().item() if self.spec.type == "RESOURCE" and tensor.is_constant else None

    def __repr__(self) -> str:
        return f"<{self.trials[0]}: {self.spec.type} {list(self.spec.shape_signature or self.shape)}>"


def set_shape(spec: schema.Tensor, shape: Sequence[int | None]) -> None:
    """Store a shape in which None or -1 is an open dimension."""
    signature = tuple(-1 if size is None else int(size) for size in shape)
    spec.shape = tuple(1 if size == -1 else size for size in signature)
    spec.shape_signature = signature if -1 in signature else ()
    spec.has_rank = True


def make_quantization(given: Any) -> schema.Quantization | None:
    """From `(scale, zero_point)` or `(scales, zero_points[, axis])`."""
    if given is None or isinstance(given, schema.Quantization):
        return given
    scales, zero_points = (np.ravel(part) for part in np.broadcast_arrays(*given[:2]))
    axis = int(given[2]) if len(given) > 2 else 0
    return schema.Quantization(scales.astype(np.float32), zero_points.astype(np.int64), axis)
