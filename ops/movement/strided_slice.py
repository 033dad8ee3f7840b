"""STRIDED_SLICE: NumPy's basic indexing, spelt as three vectors and five bit masks."""

from typing import NamedTuple

import numpy as np

from ...backends import Program, View
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..numerics.common_scale import register_same_scale


class AxisCells(NamedTuple):
    """The cells that are read along one axis of the input."""

    cells: range
    entry: int | None = None  # the entry of `begin` that gives their start, if that arrives at run time


def flagged(node: Node, mask: str, entry: int) -> bool:
    return bool(entry < 32 and getattr(node.options, f"{mask}_mask") >> entry & 1)


def read_cells(node: Node, entry: int, extent: int) -> AxisCells:
    """Reads only the values that decide the number of cells, so that the output is static if it can be."""
    x, begin, end, strides = node.inputs
    if flagged(node, "shrink_axis", entry) and not flagged(node, "begin", entry):
        if not begin.is_constant:
            return AxisCells(range(1), entry)
        index = node.integers(begin)[entry]
        node.require(-extent <= index < extent, f"{begin} holds {index}, outside an axis of {extent} in {x}")
        return AxisCells(range(index % extent, index % extent + 1))

    step = node.integers(strides)[entry]
    node.require(step, f"{strides} holds a stride of 0")
    if flagged(node, "shrink_axis", entry):
        node.require(extent, f"it takes one element from an empty axis of {x}")
        return AxisCells(range(extent)[::step][:1])

    stop = None if flagged(node, "end", entry) else node.integers(end)[entry]
    masked = flagged(node, "begin", entry)
    relative = node.options.offset and stop is not None
    if relative and stop and not masked and not begin.is_constant and abs(stop) <= extent:
        return AxisCells(range(0, stop, step), entry)
    start = None if masked else node.integers(begin)[entry]
    if relative and stop is not None:
        return AxisCells(range(extent)[start::step][: len(range(0, max(-extent, min(stop, extent)), step))])
    return AxisCells(range(extent)[start:stop:step])


def prepare_strided_slice(node: Node) -> list[AxisCells]:
    x, *vectors = node.inputs
    count = vectors[0].size
    for vector in vectors:
        node.expect(vector, *INDEX_TYPES, rank=1)
        node.require(vector.size == count, f"{vector} has {vector.size} values, but {vectors[0]} has {count}")
    node.require(count <= 32, f"{vectors[0]} has {count} values, but the masks have 32 bits")
    ellipses = [entry for entry in range(count) if flagged(node, "ellipsis", entry)]
    node.require(len(ellipses) <= 1, "its ellipsis_mask has more than one bit set")
    indexing = [e for e in range(count) if e not in ellipses and not flagged(node, "new_axis", e)]
    if len(indexing) > x.ndim:
        raise ModelError(f"{vectors[0]} indexes {len(indexing)} axes, but {x} has rank {x.ndim}")

    picked: list[AxisCells] = []
    shape: list[int] = []
    for entry in range(count if ellipses else count + 1):
        if entry in ellipses or entry == count:  # with no ellipsis, the axes left over come last
            whole = x.shape[len(picked) :][: x.ndim - len(indexing)]
            picked += [AxisCells(range(extent)) for extent in whole]
            shape += whole
        elif entry in indexing:
            picked.append(read_cells(node, entry, x.shape[len(picked)]))
            shape += [] if flagged(node, "shrink_axis", entry) else [len(picked[-1].cells)]
        else:
            shape.append(1)
    node.define(shape, x.dtype)
    return picked


def take_cells(node: Node, program: Program, x: View, axis: int, cells: range, start: View) -> View:
    """The cells at these distances from a run-time start, which counts from the end if it is negative."""
    extent, last = x.shape[axis], cells[-1]
    first = program.map(lambda at: np.where(at < 0, np.int64(extent), np.int64(0)) + at + min(last, 0), start)
    message = f"{node.input(1)} moves the slice to {{}}, outside axis {axis} of {node.input(0)}, of {extent}"
    return program.take(x, axis, first, message, abs(last) + 1).along(axis, slice(None, None, cells.step))


@register_same_scale(
    "STRIDED_SLICE", prepare_strided_slice, inputs=4, size_input=2, type_versions=quantized(2, 2)
)
def eval_strided_slice(node: Node, program: Program, picked: list[AxisCells]) -> None:
    box = node.input(0).view
    for axis, (cells, entry) in enumerate(picked):
        if not cells:
            return
        if entry is None:
            box = box.along(axis, slice(cells[0], None, cells.step)).along(axis, slice(len(cells)))
        else:
            box = take_cells(node, program, box, axis, cells, node.input(1).view[entry])
    node.output.assign(program, box)
