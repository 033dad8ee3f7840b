"""Joining tensors along an axis, and cutting them apart."""

from collections.abc import Sequence

import numpy as np

from ...backends import Array, Formula, Program, Value, View, round_away
from ...schema import ModelError
from ..core.node import Node, UnsupportedError
from ..core.registry import ALL_INPUTS, quantized
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale, same_codes
from ..numerics.layout import split_view
from ..numerics.lookup_tables import tabulate


def join(node: Node, shapes: Sequence[Sequence[int]], axis: int) -> list[View]:
    """Size the output for inputs seen with these shapes, and give each input's place in it."""
    first = node.input(0)
    node.same_type(*node.inputs)
    before, after = shapes[0][:axis], shapes[0][axis + 1 :]
    for x, shape in zip(node.inputs, shapes, strict=True):
        if len(shape) <= axis or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise ModelError(
                f"{x}, of shape {list(x.shape)}, cannot join {first}, of {list(first.shape)}, on axis {axis}"
            )
    sizes = [shape[axis] for shape in shapes]
    return split_view(node.define((*before, sum(sizes), *after), first.dtype).view, axis, sizes)


def prepare_concatenation(node: Node) -> list[View]:
    if (activation := node.options.fused_activation_function) != "NONE":
        raise UnsupportedError(f"the fused activation {activation}; make it an operator of its own")
    shapes = [x.shape or (1,) for x in node.inputs]  # scalars make a vector
    return join(node, shapes, node.axis(node.options.axis, len(shapes[0])))


def prepare_pack(node: Node) -> list[View]:
    axis = node.axis(node.options.axis, node.input(0).ndim + 1)
    return join(node, [(*x.shape[:axis], 1, *x.shape[axis:]) for x in node.inputs], axis)


def rescale_uint8(x: Tensor, output: Tensor) -> Formula | None:
    """A table from uint8 codes to the output's, built in float32 as LiteRT rounds. None if they agree."""
    if x.dtype != np.uint8 or same_codes(x, output):
        return None
    factor = np.float32(x.scale) * (1 / np.float32(output.scale))
    bias = np.float32(-x.zero_point) * factor

    def codes(steps: Array) -> Value:
        return round_away((steps + x.zero_point).astype(np.float32) * factor + bias) + output.zero_point

    return tabulate(x, output, codes)


@register_same_scale(
    "CONCATENATION",
    prepare_concatenation,
    inputs=(1, None),
    data=ALL_INPUTS,
    rescales=[np.uint8],
    axis=lambda options: options.axis,
    type_versions=quantized(2, 3),
)
@register_same_scale(
    "PACK",
    prepare_pack,
    inputs=(1, None),
    data=ALL_INPUTS,
    rescales=[np.uint8],
    type_versions=quantized(2, 3),
)
def eval_join(node: Node, program: Program, places: list[View]) -> None:
    for x, place in zip(node.inputs, places, strict=True):
        program.map(rescale_uint8(x, node.output), x.view.reshape(*place.shape), out=place)


def define_pieces(node: Node, pieces: list[View]) -> list[View]:
    for position, piece in enumerate(pieces):
        node.define(piece.shape, piece.dtype, position)
    return pieces


def prepare_unpack(node: Node) -> list[View]:
    x, count = node.input(0), len(node.outputs)
    axis = node.axis(node.options.axis, x.ndim)
    node.require(x.shape[axis] == count, f"axis {axis} of {x} has size {x.shape[axis]}, for {count} outputs")
    return define_pieces(node, [x.view.along(axis, position) for position in range(count)])


def prepare_split(node: Node) -> list[View]:
    (position, x), count = node.inputs, len(node.outputs)
    axis = node.axis(node.integers(position, 1)[0], x.ndim)
    size, left = divmod(x.shape[axis], count)
    node.require(not left, f"axis {axis} of {x}, of size {x.shape[axis]}, has no {count} equal parts")
    return define_pieces(node, split_view(x.view, axis, [size] * count))


def prepare_split_v(node: Node) -> list[View]:
    x, amounts, position = node.inputs
    axis = node.axis(node.integers(position, 1)[0], x.ndim)
    asked, total = node.integers(amounts, len(node.outputs)), x.shape[axis]
    sizes = list(asked)
    if -1 in asked:  # takes what the others leave
        sizes[asked.index(-1)] = total - (sum(asked) + 1)
    if min(sizes) < 0 or sum(sizes) != total:
        raise ModelError(f"{amounts} holds {asked}, which do not make up axis {axis} of {x}, of size {total}")
    return define_pieces(node, split_view(x.view, axis, sizes))


@register_same_scale("UNPACK", prepare_unpack, inputs=1, outputs=(1, None), type_versions=quantized(2, 4))
@register_same_scale(
    "SPLIT", prepare_split, inputs=2, outputs=(1, None), data=(1,), type_versions=quantized(2, 4)
)
@register_same_scale("SPLIT_V", prepare_split_v, inputs=3, outputs=(1, None), type_versions=quantized(2, 1))
def eval_split(node: Node, program: Program, pieces: list[View]) -> None:
    for output, piece in zip(node.outputs, pieces, strict=True):
        output.assign(program, piece)
