"""The builder's tensors, and how Prepare is asked for their shapes."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import schema
from ..backends import Program, Shape, View
from ..interpreter.prepare import emit
from ..ops import Dynamic, Eager, Kernel, Limits, NeedsValue, Node, Tensor
from ..ops.sparse import constant_values
from ..schema import Model, ModelError, SubGraph

# A file stores 1 for an open dimension. Trying a second size as well shows which outputs follow it.
OTHER_SIZE = 48
Trials = tuple[Tensor, Tensor]


@dataclass(eq=False)
class Value:
    """A tensor of a graph that is being built."""

    graph: SubGraph
    trials: Trials  # as Prepare sees it with open dimensions at 1 and at OTHER_SIZE; often the same object
    guessed: bool = False  # its shape is a placeholder, so Prepare's objections to it mean nothing

    @staticmethod
    def declared(model: Model, graph: SubGraph, index: int) -> "Value":
        """The tensor as its graph describes it."""
        spec = graph.tensors[index]
        tensor = Tensor.declared(spec, index)
        if (data := constant_values(model, tensor, Limits())) is not None:
            tensor.bound = View.of(data)
        if -1 not in spec.shape_signature:
            return Value(graph, (tensor, tensor))
        other = tuple(OTHER_SIZE if size == -1 else size for size in spec.shape_signature)
        return Value(graph, (tensor, replace(tensor, shape=other)))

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
    return schema.Quantization(scales.astype(np.float32), zero_points.astype(np.int64), *map(int, given[2:]))


def infer(
    kernel: Kernel, make_node: Callable[[int], Node], inputs: Sequence[Value], lenient: bool
) -> tuple[list[Trials], bool]:
    """Prepare an operator for each trial. Gives its outputs, and whether their shapes are only guesses.

    Gives no outputs if nothing could be learnt, which is an error unless `lenient`.
    """
    is_open = any(value.trials[0] is not value.trials[1] for value in inputs)
    guessed = any(value.guessed for value in inputs)
    results, errors = [], []
    for trial in range(1 + is_open):
        try:
            node = make_node(trial)
            emit(kernel, node, Program())
            results.append(node.outputs)
        except Dynamic:
            guessed = True
            results += _guess(kernel, make_node(trial), 0) or _guess(kernel, make_node(trial), 1)
        except ModelError as error:
            errors.append(error)
    if not results and not (guessed or lenient):
        raise errors[0]
    return list(zip(results[0], results[-1], strict=True)) if results else [], guessed or bool(errors)


def _guess(kernel: Kernel, node: Node, filling: int) -> list[list[Tensor]]:
    """Learn the ranks and types of run-time-sized outputs, by making up the values that Prepare asks for."""

    def made_up(tensor: Tensor) -> np.ndarray:
        if tensor.is_constant:
            return tensor.view.array()
        return np.full(tensor.shape, b"" if tensor.dtype.hasobject else filling, tensor.dtype)

    for _ in range(len(node.operands) + 1):
        try:
            emit(kernel, node, Program())
            return [node.outputs]
        except NeedsValue as need:
            known = need.tensor.with_view(View.of(made_up(need.tensor)))
            node.operands = [known if tensor is need.tensor else tensor for tensor in node.operands]
        except Eager as eager:
            if schema.called_subgraphs(schema.Operator(options=node.options)):
                break  # a loop on made-up values might never end
            with contextlib.suppress(ValueError), np.errstate(all="ignore"):
                arrays = eager.function(*(tensor and made_up(tensor) for tensor in node.operands))
                for tensor, array in zip(node.outputs, arrays, strict=True):
                    tensor.shape, tensor.dtype = array.shape, array.dtype if tensor.inferred else tensor.dtype
                return [node.outputs]
            break
        except (Dynamic, ModelError):
            break
    return []
