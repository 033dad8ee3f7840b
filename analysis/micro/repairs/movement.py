"""Repairs of the operators that only move or pick values."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....models import Builder
from ....models.replace import Build, Positions
from ....models.values import TensorRef
from ....ops.movement.strided_slice import prepare_strided_slice
from ....ops.numerics.common_scale import same_codes
from ....schema import Model
from ...graph.nodes import is_constant
from ..kernels import KERNELS
from ..reference import MAX_CONCATENATION_INPUTS
from .faults import Fault, Rebuilt, as_three_axes, diagnose, mends, replacing, reshape
from .tables import table_lookup

# These do arithmetic on the codes, though they keep their scale.
_AVERAGING = ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")


def _only_moves(fault: Fault) -> bool:
    node = fault.node
    computes = node.name in _AVERAGING or node.activation != "NONE" or node.registration.stateful
    return node.registration.scales == "kept" and not computes


def _constant(fault: Fault, position: int) -> Any:
    """An input's values as a list, or None if they are not in the file."""
    tensor = fault.prepared.input(position)
    return tensor.view.array().tolist() if is_constant(fault.b.model, tensor.spec) else None


@mends("", "arithmetic", "quantization")
def convert_scales(fault: Fault) -> Rebuilt:
    """TFLite Micro copies codes, so each input must first have the output's scale."""
    if not _only_moves(fault) or fault.output.type != "INT8":
        return None
    inputs = list(fault.inputs)
    for position, x in enumerate(fault.inputs):
        is_data = x and position in fault.node.registration.data and x.quantization
        if is_data and not same_codes(x.trials[0], fault.prepared.output):
            inputs[position] = table_lookup(
                fault.b, x, lambda b, codes: b.reshape(codes, [-1], **fault.like_output)
            )
    return None if inputs == fault.inputs else fault.same_operator(*inputs)


@mends("SPACE_TO_BATCH_ND", "arithmetic")
def pad_before_batching(fault: Fault) -> Rebuilt:
    x, block, _ = fault.inputs
    if not np.any(paddings := _constant(fault, 2)):
        return None
    padded = fault.b.pad(x, [[0, 0], *paddings, *[[0, 0]] * (len(x.shape) - 1 - len(paddings))])
    return fault.same_operator(padded, block, [[0, 0]] * len(paddings))


@mends("CONCATENATION", "inputs")
def nest_concatenation(fault: Fault) -> Rebuilt:
    parts = fault.inputs
    while len(parts) > 1:
        starts = range(0, len(parts), MAX_CONCATENATION_INPUTS)
        groups = [parts[at : at + MAX_CONCATENATION_INPUTS] for at in starts]
        parts = [fault.same_operator(*group) if group[1:] else group[0] for group in groups]
    return parts[0]


@replacing
def unpack_as_slices(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
    """A slice takes more types than UNPACK, such as the booleans of a recurrent layer's mask."""
    for position, node in enumerate(diagnose(model).nodes[number]):
        findings = diagnose(model).findings.get((number, position), [])
        if node.name == "UNPACK" and node.input(0).type == "BOOL" and findings:
            yield position, partial(_slices, node.option("axis"), node.output.shape)


def _slices(axis: int, shape: Sequence[int], b: Builder, x: TensorRef) -> list[TensorRef]:
    x = as_three_axes(b, x, x.shape, axis % len(x.shape))
    return [reshape(b, b.slice(x, [0, at, 0], [-1, 1, -1]), shape) for at in range(x.shape[1])]


@mends("TILE")
def tile_by_axis(fault: Fault) -> Rebuilt:
    """Tiling an axis repeats all that lies within it, as broadcasting does along a new axis in front."""
    b, x, shape = fault.b, fault.x, list(fault.x.shape)
    for axis, size in enumerate(fault.output.shape):
        if (times := size // shape[axis]) > 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = b.broadcast_to(reshape(b, x, [outer, 1, inner]), [outer, times, inner])
            shape[axis] = size
    return x


@mends("PAD PADV2", "rank")
def pad_by_axis(fault: Fault) -> Rebuilt:
    x, shape = fault.x, list(fault.x.shape)
    if (paddings := _constant(fault, 1)) is None or 0 in shape:
        return None
    for axis, amounts in enumerate(paddings):
        if any(amounts):
            x = fault.same_operator(
                as_three_axes(fault.b, x, shape, axis), [[0, 0], amounts, [0, 0]], *fault.inputs[2:]
            )
            shape[axis] += sum(amounts)
    return x


@mends("SLICE STRIDED_SLICE REVERSE_V2", "rank", "option")
def slice_by_axis(fault: Fault) -> Rebuilt:
    x, shape = fault.x, list(fault.x.shape)
    if any(_constant(fault, position) is None for position in range(1, len(fault.inputs))):
        return None
    for axis, cells in enumerate(_picked_cells(fault)):
        if cells != range(shape[axis]):
            # A backward slice that takes the first cell ends by a mask, since -1 would wrap around.
            end = cells[-1] + (1 if cells.step > 0 else -1)
            x = fault.b.strided_slice(
                as_three_axes(fault.b, x, shape, axis),
                [0, cells.start, 0],
                [0, max(end, 0), 0],
                [1, cells.step, 1],
                begin_mask=0b101,
                end_mask=0b101 if end >= 0 else 0b111,
            )
            shape[axis] = len(cells)
    return x


def _picked_cells(fault: Fault) -> Sequence[range]:
    """The cells that are read along each axis of the input."""
    if fault.node.name == "STRIDED_SLICE":
        return [each.cells for each in prepare_strided_slice(fault.prepared)]
    listed, shape = np.ravel(_constant(fault, 1)).tolist(), fault.x.shape
    if fault.node.name == "SLICE":
        return [range(start, start + size) for start, size in zip(listed, fault.output.shape, strict=True)]
    backwards = {axis % len(shape) for axis in listed}
    return [range(size)[:: -1 if axis in backwards else 1] for axis, size in enumerate(shape)]


@mends("TRANSPOSE", "rank", "option")
def transpose_by_axis(fault: Fault) -> Rebuilt:
    """Bring each axis to its place in turn, by swapping it with the block of axes in its way."""
    x, sizes = fault.x, fault.x.shape
    if (wanted := _constant(fault, 1)) is None:
        return None
    order = list(range(len(sizes)))
    for place, axis in enumerate(each % len(sizes) for each in wanted):
        at = order.index(axis)
        blocks = order[:place], order[place:at], [axis], order[at + 1 :]
        shape = [math.prod(sizes[each] for each in block) for block in blocks]
        if min(shape[1:3]) > 1:
            x = fault.b.transpose(reshape(fault.b, x, shape), [0, 2, 1, 3])
        order.insert(place, order.pop(at))
    return x


@mends("", "type")
def move_as_floats(fault: Fault) -> Rebuilt:
    """A kernel that lacks int16 or bool can move the same values as float32, which holds them exactly."""
    b, kernel = fault.b, KERNELS[fault.node.name]
    data = [at for at, x in enumerate(fault.inputs) if x and at in fault.node.registration.data]
    if not _only_moves(fault) or fault.output.type not in ("INT16", "BOOL") or "FLOAT32" not in kernel.types:
        return None
    if fault.prepared.departures or fault.prepared.output.zero_point:
        return None
    inputs = [b.cast(x, dtype=np.float32) if at in data else x for at, x in enumerate(fault.inputs)]
    return b.cast(b.op(fault.node.name, *inputs, options=fault.node.operator.options), **fault.like_output)


@mends("ARG_MAX ARG_MIN", "type")
def compare_as_floats(fault: Fault) -> Rebuilt:
    """Codes are in the same order as the values that they stand for."""
    if fault.x.dtype != np.int16:
        return None
    return fault.same_operator(fault.b.cast(fault.x, dtype=np.float32), fault.inputs[1])
