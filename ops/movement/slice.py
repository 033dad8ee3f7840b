"""SLICE: a box cut from a tensor."""

from ...backends import Program
from ...schema import ModelError
from ..core.node import INDEX_TYPES, Node
from ..core.registry import quantized
from ..numerics.common_scale import register_same_scale


def prepare_slice(node: Node) -> list[int] | None:
    """Gives the box's corner, or None if that arrives at run time, which leaves the output's size static."""
    x, begin, size = node.inputs
    for indices in (begin, size):
        node.expect(indices, *INDEX_TYPES)
        node.require(
            indices.size == x.ndim, f"{indices} has {indices.size} values, but {x} has rank {x.ndim}"
        )
    sizes = node.integers(size)
    corner = node.integers(begin) if begin.is_constant or -1 in sizes else None
    for axis, (start, length, extent) in enumerate(zip(corner or [0] * x.ndim, sizes, x.shape, strict=True)):
        if start < 0:
            raise ModelError(f"{begin} starts axis {axis} at {start}, which is negative")
        if length < -1:
            raise ModelError(
                f"{size} gives axis {axis} the size {length}; only -1 (to the end) may be negative"
            )
        if start + max(length, 0) > extent:
            asked = f"size {length} passes" if corner is None else f"begin {start} and size {length} pass"
            raise ModelError(f"{asked} the end of axis {axis} of {x}, at {extent}")
        sizes[axis] = extent - start if length == -1 else length
    node.define(sizes, x.dtype)
    return corner


@register_same_scale("SLICE", prepare_slice, inputs=3, size_input=2, type_versions=quantized(2, 4))
def eval_slice(node: Node, program: Program, corner: list[int] | None) -> None:
    x, begin, _ = node.inputs
    box = x.view
    for axis, size in enumerate(node.output.shape):
        if corner is None:
            message = f"{begin} starts axis {axis} of {x} at {{}}, outside 0 to {x.shape[axis] - size}"
            box = program.take(box, axis, begin.view.reshape(-1)[axis], message, size)
        else:
            box = box.along(axis, slice(corner[axis], corner[axis] + size))
    node.output.assign(program, box)
