"""TFLite Micro's streaming operators, which remember the end of what they were last given."""

from typing import NamedTuple

import numpy as np

from ...backends import Program, Value, View
from ..core.attributes import Attributes
from ..core.node import Node, UnsupportedError
from ..core.registry import register
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale
from ..state import own_state


def after_history(program: Program, history: View, x: View) -> View:
    """`history` followed by `x`, along axis 1. The end of that becomes the next history."""
    past, new = history.shape[1], x.shape[1]
    stream = View.scratch([x.shape[0], past + new, *x.shape[2:]], x.dtype)
    program.copy(history, stream[:, :past])
    program.copy(x, stream[:, past:])
    program.copy(stream[:, new:], history)
    return stream


def _samples(node: Node) -> Tensor:
    x = node.input(0)
    node.expect(x, np.int16)
    node.require(x.ndim and x.size, f"{x} has shape {list(x.shape)}, but needs an axis of samples")
    return x


def _delayed(node: Node, program: Program, delay: int) -> View:
    rows = node.input(0).view.reshape(-1, node.input(0).shape[-1])
    return after_history(program, own_state(node, "history", [rows.shape[0], delay], rows.dtype), rows)


def prepare_delay(node: Node) -> int:
    node.define(_samples(node).shape, np.int16)
    return Attributes(node).integer("delay_length")


@register("SignalDelay", prepare_delay, inputs=1, stateful=True)
def eval_delay(node: Node, program: Program, delay: int) -> None:
    node.output.assign(program, _delayed(node, program, delay)[:, : node.output.shape[-1]])


class Framing(NamedTuple):
    step: int
    history: int  # the samples kept from earlier invocations
    warm_up: int  # how many of those must be real before the frames are valid


def prepare_framer(node: Node) -> Framing:
    x, options = _samples(node), Attributes(node)
    step, prefill = options.integer("frame_step", 1), options.flag("prefill")
    size = options.integer("frame_size", step if prefill else 1)
    node.require(x.shape[-1] % step == 0, f"the last axis of {x} must be a multiple of frame_step, {step}")
    node.define([*x.shape[:-1], x.shape[-1] // step, size], np.int16)
    node.define([], np.bool_, output=1)
    whole_steps = (size - 1) // step * step
    return Framing(step, size - step, 0) if prefill else Framing(step, whole_steps, whole_steps)


@register("SignalFramer", prepare_framer, inputs=1, outputs=2, stateful=True)
def eval_framer(node: Node, program: Program, framing: Framing) -> None:
    frames, valid = node.outputs
    count, size = frames.shape[-2:]
    frames.assign(program, _delayed(node, program, framing.history).windows(1, count, size, framing.step))
    seen = own_state(node, "count", [], np.int32)
    program.map(lambda seen: seen >= framing.warm_up, seen, out=valid.view)
    program.map(lambda seen: np.minimum(seen + count * framing.step, framing.warm_up), seen, out=seen)


def prepare_stacker(node: Node) -> tuple[int, int]:
    """Gives the frames of right context, and the frames between valid outputs."""
    x, options = _samples(node), Attributes(node)
    node.expect(x, rank=1)
    left, right = options.integer("stacker_left_context"), options.integer("stacker_right_context")
    node.define([options.integer("num_channels", x.size, x.size) * (left + 1 + right)], np.int16)
    node.define([], np.bool_, output=1)
    return right, options.integer("stacker_step", 1, left + 1 + right)


@register("SignalStacker", prepare_stacker, inputs=1, outputs=2, stateful=True)
def eval_stacker(node: Node, program: Program, timing: tuple[int, int]) -> None:
    (right, step), frame, (stack, valid) = timing, node.input(0).view, node.outputs
    history = own_state(node, "history", [1, stack.size // frame.size - 1, frame.size], np.int16)
    seen = own_state(node, "count", [], np.int32)
    with program.when(program.map(lambda seen: seen == 0, seen)):
        program.copy(frame, history)  # the first frame stands in for those before it
    stack.assign(program, after_history(program, history, frame[None, None]))
    program.map(lambda seen: (seen == right) | (seen == right + step), seen, out=valid.view)
    program.map(lambda seen: np.where(seen == right + step, right, seen) + 1, seen, out=seen)


def prepare_overlap_add(node: Node) -> int:
    x = node.input(0)
    node.expect(x, np.int16, np.float32)
    node.require(x.ndim >= 2 and x.size, f"{x} has shape {list(x.shape)}, but needs frames of samples")
    step = Attributes(node).integer("frame_step", 1, x.shape[-1])
    node.define([*x.shape[:-2], x.shape[-2] * step], x.dtype)
    return step


@register("SignalOverlapAdd", prepare_overlap_add, inputs=1, stateful=True)
def eval_overlap_add(node: Node, program: Program, step: int) -> None:
    def add(a: Value, b: Value) -> Value:
        return a + b if a.dtype == np.float32 else np.clip(a.astype(np.int32) + b, -32768, 32767)

    count, size = node.input(0).shape[-2:]
    frames, out = node.input(0).view.reshape(-1, count, size), node.output.view.reshape(-1, count, step)
    pending = own_state(node, "history", [frames.shape[0], size], frames.dtype)
    with program.each(frames.transpose(1, 0, 2), out.transpose(1, 0, 2)) as (frame, finished):
        total = program.map(add, pending, frame)
        program.copy(total[:, :step], finished)
        program.copy(total[:, step:], pending[:, : size - step])


def prepare_circular_buffer(node: Node) -> None:
    x, shape = node.input(0), node.output.shape  # only the file knows the number of slots
    node.expect(x, rank=4)
    fits = len(shape) == 4 and shape[1] > 0 and x.shape == (1, 1, *shape[2:]) and shape[0] == 1
    node.require(fits, f"{x} must be one slot of {node.output}, whose shape is [1, slots, width, depth]")
    # Without the option, Micro guesses it from the number of slots.
    if (Attributes(node).integer("cycles_max") or (1 if shape[1] in (5, 13, 25) else 2)) != 1:
        raise UnsupportedError("cycles_max over 1 stops some invocations half-way; use cycles_max=1")
    node.define(shape, x.dtype)


@register_same_scale("CIRCULAR_BUFFER", prepare_circular_buffer, inputs=1, stateful=True)
def eval_circular_buffer(node: Node, program: Program, _: None) -> None:
    _batch, slots, *slot = node.output.shape
    history = own_state(node, "history", [1, slots - 1, *slot], node.output.dtype)
    node.output.assign(program, after_history(program, history, node.input(0).view))
