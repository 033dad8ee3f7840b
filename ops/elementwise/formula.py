"""What elementwise operators share: Prepare gives a formula, and Eval maps it over the inputs."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from ...backends import Formula, Program, Shape
from ...schema import ModelError
from ..core.node import Node
from ..core.registry import ALL_INPUTS, register
from ..core.tensor import Tensor

Prepare: TypeAlias = Callable[[Node], Formula]


def elementwise(*names: str, inputs: int = 1, **facts: Any) -> Callable[[Prepare], Prepare]:
    """Decorate a Prepare that gives a formula, to register it with the shared Eval."""

    def add(prepare: Prepare) -> Prepare:
        for name in names:
            register(name, prepare, inputs, data=ALL_INPUTS, **facts)(eval_elementwise)
        return prepare

    return add


def eval_elementwise(node: Node, program: Program, formula: Formula) -> None:
    program.map(formula, *(tensor.view for tensor in node.inputs), out=node.output.view)


def define_broadcast(node: Node, *dtypes: DTypeLike, result: DTypeLike | None = None) -> list[Tensor]:
    """Size the output, and give the inputs. They share one of `dtypes`, which is the default `result`."""
    inputs = node.inputs
    node.expect(inputs[0], *dtypes)
    node.same_type(*inputs)
    node.define(broadcast_shape(inputs), inputs[0].dtype if result is None else result)
    return inputs


def broadcast_shape(tensors: Sequence[Tensor]) -> Shape:
    rank = max(tensor.ndim for tensor in tensors)
    axes = zip(*[(1,) * (rank - tensor.ndim) + tensor.shape for tensor in tensors], strict=True)
    sizes = [set(axis) - {1} or {1} for axis in axes]
    if any(len(choices) > 1 for choices in sizes):
        shapes = " and ".join(f"{tensor} of shape {list(tensor.shape)}" for tensor in tensors)
        raise ModelError(f"{shapes} do not broadcast together")
    return tuple(size for (size,) in sizes)


def check_values(node: Node, program: Program, tensor: Tensor, condition: Formula, fault: str) -> None:
    """Refuse a tensor unless every element meets the condition: now if it is constant, else in each run."""
    if tensor.is_constant:
        node.require(condition(node.value(tensor)).all(), f"{tensor} {fault}")
    else:
        program.check(condition, tensor.view, message=f"{tensor} {fault}")
