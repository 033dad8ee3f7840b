"""Writes to a TensorList, which is how a converted RNN collects its outputs.

The converter spells `list[i] = item` as CONCATENATION(list[:i], item, list[i + 1:]). Those slices change
size at every iteration, though the result does not. Storing the item in place lets the loop stay a loop.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ...backends import Program
from ...schema import Model, SubGraph, fused_activation
from ..core.node import Dynamic, Node
from ..core.registry import Registration
from ..core.tensor import Tensor


def list_writes(model: Model, body: SubGraph) -> dict[int, Registration]:
    """By position, stand-ins for the writes to those of a loop's lists that nothing else reads."""
    writers = {index: at for at, operator in enumerate(body.operators) for index in operator.outputs}
    uses = Counter([*body.outputs, *(index for operator in body.operators for index in operator.inputs)])

    def operands(index: int, name: str, count: int) -> tuple[int, ...]:
        """The inputs of the operator that writes a tensor, if it is a plain one of that name."""
        if index in writers and model.operator_name(operator := body.operators[writers[index]]) == name:
            options = operator.options
            is_plain = not getattr(options, "axis", 0) and fused_activation(options) == "NONE"
            if is_plain and len(operator.inputs) == count and min(operator.inputs) >= 0:
                return operator.inputs
        raise LookupError

    def is_filled(index: int, value: int, size: int) -> bool:
        values = model.constant(body.tensors[index])
        return values is not None and values.size == size and bool(np.all(values == value))

    def is_write(index: int) -> bool:
        head, _, tail = operands(index, "CONCATENATION", 3)
        items, zeros, head_size = operands(head, "SLICE", 3)
        same_items, tail_begin, to_the_end = operands(tail, "SLICE", 3)
        (length, other_sizes), (start, other_starts) = (
            operands(vector, "CONCATENATION", 2) for vector in (head_size, tail_begin)
        )
        iteration, one = operands(operands(start, "RESHAPE", 2)[0], "ADD", 2)
        rank = sum(body.tensors[zeros].shape)
        constants = [(one, 1, 1), (zeros, 0, rank), (to_the_end, -1, rank)]
        constants += [(other_sizes, -1, rank - 1), (other_starts, 0, rank - 1)]
        return (
            items == same_items
            and items in body.inputs
            and (uses[items], uses[head], uses[tail]) == (2, 1, 1)
            and operands(length, "RESHAPE", 2)[0] == iteration
            and body.tensors[iteration].type == "INT32"
            and all(is_filled(*constant) for constant in constants)
        )

    registrations: dict[int, Registration] = {}
    for index, position in writers.items():
        try:
            if is_write(index):
                head, _, tail = body.operators[position].inputs
                positions = writers[head], writers[tail], position
                registrations |= dict(zip(positions, _stand_ins(), strict=True))
        except LookupError:
            continue
    return registrations


def _stand_ins() -> Iterable[Registration]:
    """For the two slices, which give nothing, and for the concatenation, which stores the item."""
    head: list[Tensor] = []

    def prepare_head(node: Node) -> None:
        head[:] = node.inputs
        node.define([0])

    def store(node: Node, program: Program, _: None) -> None:
        (items, begin, size), item = head, node.input(1)
        fits = item.shape == (1, *items.shape[1:]) and begin.size == size.size == items.ndim
        if not fits or not _coding(items) == _coding(item) == _coding(node.output):
            raise Dynamic
        message = f"{size} picks item {{}} of {items}, which has {items.shape[0]}"
        program.copy(item.view, program.take(items.view, 0, size.view.reshape(-1)[0], message))
        node.define(items.shape).assign(program, items.view)

    pairs = (prepare_head, _nothing), (lambda node: node.define([0]), _nothing), (_nothing, store)
    return [
        Registration("TensorList", prepare, evaluate, outputs=1, stateful=True) for prepare, evaluate in pairs
    ]


def _nothing(*_: object) -> None:
    pass


def _coding(tensor: Tensor) -> tuple[object, ...]:
    return (tensor.dtype, tensor.scale, tensor.zero_point) if tensor.is_quantized else (tensor.dtype,)
