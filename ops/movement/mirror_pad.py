"""MIRROR_PAD, which pads a tensor with its own reflection, and its gradient."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...backends import Program, Shape, View
from ...schema import ModelError
from ..core.node import Node
from ..core.registry import quantized, register
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import Paddings, interior, padded_shape
from .pad import read_paddings

EDGE_CELLS = {"REFLECT": 1, "SYMMETRIC": 0}  # at each edge, how many cells the mirror leaves out


class Mirror(NamedTuple):
    paddings: Paddings
    edge: int

    def pairs(self, padded: View, axis: int) -> Iterator[tuple[View, View]]:
        """Both borders of an axis, each with the cells it mirrors. Later axes are taken whole."""
        inside = interior(padded.shape, self.paddings)
        rows = padded[inside[:axis]]
        data, (before, after) = rows.along(axis, inside[axis]), self.paddings[axis]
        backwards = slice(None, None, -1)
        first = data.along(axis, slice(self.edge, self.edge + before)).along(axis, backwards)
        last = data.along(axis, backwards).along(axis, slice(self.edge, self.edge + after))
        yield rows.along(axis, slice(before)), first
        yield rows.along(axis, slice(inside[axis].stop, None)), last


def check_mirror(node: Node, shape: Shape, paddings: Paddings, mode: object) -> Mirror:
    if not isinstance(mode, str) or mode not in EDGE_CELLS:
        raise ModelError(f"its mode is {mode!r}, but must be REFLECT or SYMMETRIC")
    for axis, (size, sides) in enumerate(zip(shape, paddings, strict=True)):
        if max(sides) > (limit := max(size - EDGE_CELLS[mode], 0)):
            raise ModelError(
                f"{node.input(1)} pads axis {axis} by {max(sides)}, but {mode} allows at most {limit}"
                f" on each side of an axis of size {size}"
            )
    return Mirror(paddings, EDGE_CELLS[mode])


def prepare_mirror_pad(node: Node) -> Mirror:
    x = node.input(0)
    mirror = check_mirror(node, x.shape, read_paddings(node, node.input(1), x.ndim), node.options.mode)
    node.define(padded_shape(x.shape, mirror.paddings), x.dtype)
    return mirror


@register_same_scale("MIRROR_PAD", prepare_mirror_pad, inputs=2, type_versions=quantized(2, 3))
def eval_mirror_pad(node: Node, program: Program, mirror: Mirror) -> None:
    out = node.output.view
    program.copy(node.input(0).view, out[interior(out.shape, mirror.paddings)])
    # Innermost axis first, so that each outer border is a copy of whole finished rows, corners included.
    for axis in reversed(range(out.ndim)):
        for border, cells in mirror.pairs(out, axis):
            program.copy(cells, border)


def prepare_mirror_pad_grad(node: Node) -> Mirror:
    gradient = node.input(0)
    node.require(gradient.dtype.kind in "fciu", f"{gradient} is {gradient.dtype}, which cannot be summed")
    node.require(not gradient.is_quantized, f"{gradient} is quantized; dequantize it first")
    paddings = read_paddings(node, node.input(1), gradient.ndim)
    shape = tuple(size - sum(sides) for size, sides in zip(gradient.shape, paddings, strict=True))
    node.require(min(shape, default=0) >= 0, f"{node.input(1)} pads by more than the size of {gradient}")
    node.define(shape, gradient.dtype)
    return check_mirror(node, shape, paddings, node.attributes.get("mode"))


@register("MirrorPadGrad", prepare_mirror_pad_grad, inputs=2)
def eval_mirror_pad_grad(node: Node, program: Program, mirror: Mirror) -> None:
    """MIRROR_PAD's copies in reverse, each adding a border back onto the cells that it came from."""
    sums = program.copy(node.input(0).view)
    for axis in range(sums.ndim):
        for border, cells in mirror.pairs(sums, axis):
            program.map(np.add, cells, border, out=cells)
    node.output.assign(program, sums[interior(sums.shape, mirror.paddings)])
