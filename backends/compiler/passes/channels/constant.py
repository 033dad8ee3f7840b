"""Dropping dead channels: those of an integer network that are constant, whatever its input.

Training with weight decay leaves many in some models. Their buffers become narrower, and what they added
to the next layer's sums becomes a constant. The answers do not change.
"""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from ....program import Program
from ....steps import Contract, Map, Step
from ....view import Array, Buffer, View
from .layers import Layer, as_layer
from .ranges import Ranges, channel_weights

LARGE_SUM = 1 << 20  # a channel that gives one answer for this sum and its negative may be dead


@np.errstate(all="ignore")
def drop_constant(steps: Sequence[Step], live_out: Collection[Buffer], multiple: int) -> Sequence[Step]:
    """The steps without their dead channels. A buffer that loses some keeps a multiple of `multiple`."""
    if not any(_idle_channels(*pair) >= multiple for pair in itertools.pairwise(steps)):
        return steps
    layers = {step: layer for step in steps if (layer := _integer_layer(step))}
    unknown = {*live_out, *_irregular(steps, layers)}  # these may hold any value, and keep every channel
    groups, ranges = _groups(layers.values()), Ranges()
    fixed = {groups[buffer] for buffer in unknown if buffer in groups}
    needed: dict[Buffer, Array] = {}  # by group, the channels that vary and that some layer gives a weight
    for layer in layers.values():
        if layer.mixes and groups[layer.step.inputs[0].buffer] not in fixed:
            data, axis = layer.tensors()[1]
            low, high = ranges.of(data, axis)
            wanted = (low != high) & channel_weights(layer).any((0, 1))
            needed[groups[data.buffer]] = wanted | needed.get(groups[data.buffer], False)
        if layer.step.outputs[0].buffer not in unknown:
            ranges.add(layer)
    kept = {group: _rounded_up(channels, multiple) for group, channels in needed.items()}
    rewriter = _Rewriter({b: kept[g] for b, g in groups.items() if g in kept and not kept[g].all()}, ranges)
    return [new for step in steps for new in (rewriter.steps(layers[step]) if step in layers else [step])]


def _idle_channels(step: Step, following: Step) -> int:
    """A quick count of a layer's channels that may be dead, which spares most models the analysis."""
    if not (isinstance(step, Contract) and isinstance(following, Map) and following.formula):
        return 0
    sums, *others = following.inputs
    if sums.dtype != np.int32 or not all(x.is_constant for x in others) or not _integer_layer(following):
        return 0
    with suppress(Exception):  # a user's formula may refuse these sums, which no run need ever give it
        constants = [x.compact().array() for x in others]
        low, high = (
            following.formula(np.array([end], np.int32), *constants) for end in (-LARGE_SUM, LARGE_SUM)
        )
        return int(np.count_nonzero(low == high))
    return 0


def _integer_layer(step: Step) -> Layer | None:
    """The step as a layer, if it works on integers whose products are small enough for `Ranges` to add."""
    is_wide = isinstance(step, Contract) and any(x.dtype.itemsize > 2 for x in step.inputs)
    return as_layer(step) if all(view.dtype.kind in "iu" for view in step.views()) and not is_wide else None


def _irregular(steps: Sequence[Step], layers: dict[Step, Layer]) -> set[Buffer]:
    """The buffers that the analysis cannot follow.

    It can follow a temporary that only layers use, if they agree on its channels and every write comes before
    the first read. That leaves out state, maps in place, and values that a loop carries.
    """
    found, read, pixels = set[Buffer](), set[Buffer](), dict[Buffer, object]()
    for step in steps:
        read.update(view.buffer for view in step.reads())
        found.update(view.buffer for view in step.outputs if view.buffer in read)
        if step not in layers:
            found.update(view.buffer for view in step.views())
            continue
        for view, axis in layers[step].tensors():
            pixel = view.dtype, view.shape[axis]
            if pixels.setdefault(view.buffer, pixel) != pixel or view.buffer.storage is not None:
                found.add(view.buffer)
    return found


def _groups(layers: Collection[Layer]) -> dict[Buffer, Buffer]:
    """For each buffer, one that stands for all those that must keep the same channels as it does."""
    members: dict[Buffer, list[Buffer]] = {}
    for layer in layers:
        out, *inputs = (view.buffer for view, _ in layer.tensors())
        for buffer in (out, *inputs):
            members.setdefault(buffer, [buffer])
        for buffer in () if layer.mixes else inputs:
            if (other := members[buffer]) is not (own := members[out]):
                own += other
                members.update(dict.fromkeys(other, own))
    return {buffer: group[0] for buffer, group in members.items()}


def _rounded_up(needed: Array, multiple: int) -> Array:
    """The mask with enough further channels to make a multiple of `multiple`, and never none."""
    count, kept = int(needed.sum()), needed.copy()
    kept[np.flatnonzero(~needed)[: -count % multiple if count else multiple]] = True
    return kept


class _Rewriter:
    """Moves layers to narrower buffers. `kept` has a mask of the channels that each such buffer keeps."""

    def __init__(self, kept: dict[Buffer, Array], ranges: Ranges) -> None:
        self._kept, self._ranges = kept, ranges
        self._narrow = {b: Buffer(b.nbytes // mask.size * int(mask.sum())) for b, mask in kept.items()}

    def steps(self, layer: Layer) -> list[Step]:
        step, (out,), data = layer.step, layer.step.outputs, layer.step.inputs[0]
        rows, columns = self._kept.get(out.buffer), self._kept.get(data.buffer) if layer.mixes else None
        masks = {
            axis: mask for axis, mask in ((layer.axis, rows), (data.ndim - 1, columns)) if mask is not None
        }
        inputs, out = tuple(self._view(view, masks) for view in step.inputs), self._view(out, masks)
        if columns is None:
            return [dataclasses.replace(step, outputs=(out,), inputs=inputs) if masks else step]
        # A dropped channel is constant or has no weight, so its lowest value can stand for it.
        dropped = np.where(columns, 0, self._ranges.of(data, data.ndim - 1).low).astype(np.int64)
        sums = (channel_weights(layer).sum(1) @ dropped)[slice(None) if rows is None else rows]
        program = Program(step.origins[0])
        rest = program.contract(inputs[0], inputs[1], data.ndim - out.ndim, out.dtype)
        program.map(np.add, rest, sums.astype(out.dtype).reshape(out.shape[layer.axis :]), out=out)
        return program.steps

    def _view(self, view: View, masks: dict[int, Array]) -> View:
        """The view with only the cells that the masks keep along their axes."""
        shape = tuple(int(masks[axis].sum()) if axis in masks else n for axis, n in enumerate(view.shape))
        if view.is_constant:
            values = view.compact().array()
            for axis in filter(view.varies, masks):
                values = values.compress(masks[axis], axis)
            return View.of(values).broadcast_to(shape)
        buffer, size = self._narrow.get(view.buffer, view.buffer), view.dtype.itemsize
        offset, *strides = (  # all but the step from channel to channel are whole pixels, which shrink
            x if x == size else x * buffer.nbytes // view.buffer.nbytes for x in (view.offset, *view.strides)
        )
        return View(buffer, view.dtype, shape, tuple(strides), offset)
