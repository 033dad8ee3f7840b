"""Moving blocks of neighbouring cells into the batch or the channels, and back."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ...backends import Program, View
from ...schema import ModelError
from ..core.node import Node
from ..core.registry import quantized
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import Paddings, interior, pad, padded_shape, zero
from .pad import read_paddings
from .reshape import eval_view, read_shape


def read_block_size(node: Node) -> int:
    block: int = node.options.block_size
    node.expect(node.input(0), rank=4)
    node.require(block > 0, f"its block_size is {block}")
    return block


def prepare_space_to_depth(node: Node) -> View:
    x, block = node.input(0), read_block_size(node)
    batch, height, width, depth = x.shape
    node.require(
        not (height % block or width % block), f"{x}, {height}x{width}, has no whole blocks of {block}"
    )
    node.define((batch, height // block, width // block, block * block * depth), x.dtype)
    return x.view.reshape(batch * height // block, block, width // block, block * depth).transpose(0, 2, 1, 3)


def prepare_depth_to_space(node: Node) -> View:
    x, block = node.input(0), read_block_size(node)
    batch, height, width, depth = x.shape
    node.require(not depth % block**2, f"the {depth} channels of {x} make no whole blocks of {block}x{block}")
    node.define((batch, height * block, width * block, depth // block**2), x.dtype)
    return x.view.reshape(batch * height, width, block, depth // block).transpose(0, 2, 1, 3)


register_same_scale("SPACE_TO_DEPTH", prepare_space_to_depth, inputs=1, type_versions=quantized(2))(eval_view)
register_same_scale("DEPTH_TO_SPACE", prepare_depth_to_space, inputs=1, type_versions=quantized(2))(eval_view)


class Blocks(NamedTuple):
    sizes: list[int]  # for the axes that follow the batch
    margins: Paddings  # for every axis: what is padded, or cropped

    def phases(self, space: View) -> View:
        """`space` in the batched order: place within the block, batch, block, and the other axes."""
        count = len(self.sizes)
        split = [n for axis, size in enumerate(self.sizes, 1) for n in (space.shape[axis] // size, size)]
        view = space.reshape(space.shape[0], *split, math.prod(space.shape[count + 1 :]))
        return view.transpose(*range(2, view.ndim, 2), 0, *range(1, view.ndim, 2))

    def resized(self, shape: Sequence[int], batch: int, grow: bool) -> list[int]:
        """`shape` with another batch, and its spatial axes multiplied or divided by the block."""
        pairs = zip(shape[1:], self.sizes, strict=False)
        spatial = [extent * size if grow else extent // size for extent, size in pairs]
        return [batch, *spatial, *shape[len(spatial) + 1 :]]


def read_blocks(node: Node) -> Blocks:
    x, block_shape, margins = node.inputs
    others = x.ndim - 1 - block_shape.size
    node.require(others >= 0, f"{block_shape} has {block_shape.size} values, too many for {x}")
    sizes = read_shape(node, block_shape)
    node.require(min(sizes, default=1) > 0, f"{block_shape} holds {sizes}, but sizes must be positive")
    return Blocks(sizes, [(0, 0), *read_paddings(node, margins, len(sizes)), *[(0, 0)] * others])


def prepare_space_to_batch(node: Node) -> Blocks:
    x, blocks = node.input(0), read_blocks(node)
    shape = padded_shape(x.shape, blocks.margins)
    if any(extent % size for extent, size in zip(shape[1:], blocks.sizes, strict=False)):
        raise ModelError(f"{x}, padded to {list(shape)}, has no whole blocks of {blocks.sizes}")
    node.define(blocks.resized(shape, shape[0] * math.prod(blocks.sizes), grow=False), x.dtype)
    if shape != x.shape and node.output.zero_points.any():
        node.departs("does not fill the padding with the zero point")
    return blocks


@register_same_scale("SPACE_TO_BATCH_ND", prepare_space_to_batch, inputs=3, type_versions=quantized(2, 4))
def eval_space_to_batch(node: Node, program: Program, blocks: Blocks) -> None:
    space = pad(program, node.input(0).view, blocks.margins, zero(node.output))
    node.output.assign(program, blocks.phases(space))


def prepare_batch_to_space(node: Node) -> Blocks:
    x, blocks = node.input(0), read_blocks(node)
    batch, left = divmod(x.shape[0], math.prod(blocks.sizes))
    node.require(not left, f"the batch of {x}, {x.shape[0]}, makes no whole blocks of {blocks.sizes}")
    whole = blocks.resized(x.shape, batch, grow=True)
    node.define([extent - sum(crops) for extent, crops in zip(whole, blocks.margins, strict=True)], x.dtype)
    return blocks


@register_same_scale("BATCH_TO_SPACE_ND", prepare_batch_to_space, inputs=3, type_versions=quantized(2, 4))
def eval_batch_to_space(node: Node, program: Program, blocks: Blocks) -> None:
    if not node.output.size:
        return
    space = View.scratch(padded_shape(node.output.shape, blocks.margins), node.output.dtype)
    phases = blocks.phases(space)
    program.copy(node.input(0).view.reshape(*phases.shape), phases)
    node.output.assign(program, space[interior(space.shape, blocks.margins)])
