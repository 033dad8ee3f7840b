"""Winograd's minimal filtering: small dense convolutions in half of the multiplications, or a quarter.

The inputs are transformed along each sliding axis, multiplied by transformed weights (still a contraction,
over channels), and transformed back. For integers that is exact.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...bounds import largest_sum, value_range
from ...program import Program
from ...scalars import Value
from ...steps import Contract, Step
from ...view import View
from ..ir.nest import Nest
from ..ir.tracer import Trace
from ..ir.winograd_forms import INTEGER_FORMS, Form, Transform, tile_of_two
from ..targets import InstructionSet

TRANSFORM_CYCLES = {2: 2.5, 4: 6.0}  # by tile, for each vector that passes through both axes' transforms
WORTHWHILE = 0.8  # it is used if it takes less than this share of the direct convolution's time


class Slide(NamedTuple):
    """A window that moves by one cell: the output's axis, and the axis of its taps."""

    axis: int
    taps: int


def rewrite(step: Contract, isa: InstructionSet, lower: Callable[[Contract], list[Step]]) -> list[Step]:
    """The same contraction in cheaper steps, or none if it is not such a convolution."""
    (out,), (a, b) = step.outputs, step.inputs
    slides = _slides(out, a, b)
    choices = _exact_forms(step, slides, isa) if slides else []
    forms = min(choices, key=lambda forms: _share_of_time(step, slides, forms[0].tile, isa), default=None)
    if forms is None or _share_of_time(step, slides, tile := forms[0].tile, isa) >= WORTHWHILE:
        return []
    views, edges = [out, a, b], []
    for axis, _ in slides:  # what fills no whole tile is done directly
        whole = out.shape[axis] // tile * tile
        if whole < out.shape[axis]:
            edge, *operands = (view.along(axis, slice(whole, None)) for view in views)
            edges.append(Contract(outputs=(edge,), inputs=tuple(operands)))
        views = [view.along(axis, slice(whole)) for view in views]
    program = Program(step.origins[0])

    def add(part: Step) -> None:
        part.origins = step.origins
        program.steps += lower(part) if isinstance(part, Contract) else [part]

    for part in [*_transformed(views, slides, forms), *edges]:
        add(part)
    if out.dtype.kind == "f":
        # The transforms turn an infinity into NaN, and can overflow. Those outputs are computed directly.
        total = program.reduce(np.add, out, range(out.ndim))
        with program.when(program.map(lambda value: ~np.isfinite(value), total)):
            direct = View.scratch(out.shape, out.dtype)
            add(Contract(outputs=(direct,), inputs=step.inputs))
            program.map(lambda fast, sure: np.where(np.isfinite(fast), fast, sure), out, direct, out=out)
    return program.steps


def _slides(out: View, a: View, b: View) -> list[Slide]:
    """Those of a convolution with constant weights and one group, with channels last; else none."""
    if not b.is_constant or a.shifts or a.ndim < out.ndim + 2 or not out.ndim:
        return []
    if a.varies(out.ndim - 1) or any(map(b.varies, range(out.ndim - 1))):
        return []
    slides: list[Slide] = []
    for taps in range(out.ndim, a.ndim - 1):
        axes = [axis for axis in range(out.ndim) if a.varies(axis) and a.strides[axis] == a.strides[taps]]
        if a.shape[taps] > 1:
            if len(axes) != 1 or a.shape[taps] not in (3, 5) or (slides and axes[0] <= slides[-1].axis):
                return []
            slides.append(Slide(axes[0], taps))
    return slides if len(slides) <= 2 else []


def _exact_forms(step: Contract, slides: Sequence[Slide], isa: InstructionSet) -> list[list[Form]]:
    """The choices that are exact enough, each with a form for every slide."""
    (out,), (a, b) = step.outputs, step.inputs
    taps = [a.shape[slide.taps] for slide in slides]
    if min(a.shape[-1], out.shape[-1]) < isa.vector_bytes // 4:
        return []
    if out.dtype == a.dtype == b.dtype == np.float32:
        return [list(map(tile_of_two, taps))]
    if not (isa.has_pair_dot and a.dtype.itemsize == 1 and out.dtype == np.int32 and set(taps) == {3}):
        return []

    def fits(form: Form) -> bool:
        """The sums may wrap, but the gain's power of two pushes bits off their top, which must be spare."""
        growth, gain = np.abs(form.weights).sum(1).max() ** len(taps), form.gain ** len(taps)
        largest_weight = int(growth) * max(map(abs, value_range(b)))
        return largest_weight < 2**15 and largest_sum(step) << _trailing_zeros(gain) < 2**31

    lengths = [out.shape[slide.axis] for slide in slides]
    return [[form] * len(taps) for form in INTEGER_FORMS if form.tile <= min(lengths) and fits(form)]


def _share_of_time(step: Contract, slides: Sequence[Slide], tile: int, isa: InstructionSet) -> float:
    """The cycles of the transformed convolution, over those of the direct one."""
    (out,), (a, b) = step.outputs, step.inputs
    width, points = 4 if out.dtype.kind == "f" else 2, math.prod(a.shape[s.taps] + tile - 1 for s in slides)
    lanes, depth, filters = isa.vector_bytes // 4, a.shape[-1], out.shape[-1]
    rate = lanes * (2 if width == 4 else 3)  # multiplications a cycle
    direct = a.size / rate / (2 if width == 2 and isa.quad_type else 1)  # only bytes go four to a lane
    lengths = [out.shape[slide.axis] for slide in slides]
    covered = math.prod(length // tile * tile / length for length in lengths)
    products = covered * out.size / filters * points / tile ** len(slides)
    edges = sum(length % tile > 0 for length in lengths)
    remainder = max((1 - covered) * direct, edges * _streaming(b.compact().size * width))
    transforming = products * (depth * width / 4 + filters) / lanes * TRANSFORM_CYCLES[tile]
    multiplying = max(products * depth * filters / rate, _streaming(points * depth * filters * width))
    return float(multiplying + transforming + remainder) / direct


def _streaming(nbytes: int) -> float:
    """The cycles that weights take to arrive: from the last cache or, if they are many, from memory."""
    return nbytes / (12 if nbytes < 4 << 20 else 5)


def _transformed(views: Sequence[View], slides: Sequence[Slide], forms: Sequence[Form]) -> list[Step]:
    out, a, b = views
    dtype = np.int16 if out.dtype.kind == "i" else np.float32
    rows, steps = out.ndim - 1, list[Step]()
    shape, moves = [*a.shape[:rows], a.shape[-1]], [*((axis, 1) for axis in range(rows)), (a.ndim - 1, 1)]
    for axis, taps in slides:
        shape[axis] += a.shape[taps] - 1
    image = a.remap(shape, moves)  # [rows..., channels], before it was cut into windows
    kept = [*(slide.taps for slide in slides), rows, a.ndim - 1]
    weights = b.remap([b.shape[axis] for axis in kept], [(axis, 1) for axis in kept]).array()

    for number, ((axis, _), form) in enumerate(zip(slides, forms, strict=True)):
        windows = image.windows(axis, out.shape[axis] // form.tile, len(form.weights), form.tile)
        image = View.scratch((*windows.shape[:-2], len(form.weights), windows.shape[-2]), dtype)
        steps.append(_along_last_axis(form.inputs, windows, _last(image, -2)))
        weights = np.moveaxis(np.tensordot(form.weights.astype(np.float32), weights, (1, number)), 0, number)

    # [rows..., points..., filters], summed over the channels
    products = View.scratch((*image.shape[:-1], out.shape[-1]), out.dtype)
    terms = (*products.shape, image.shape[-1])
    operands = image[..., None, :].broadcast_to(terms), View.of(weights, dtype).broadcast_to(terms)
    steps.append(Contract(outputs=(products,), inputs=operands))

    for (axis, _), form in zip(slides[::-1], forms[::-1], strict=True):
        source, shape = _last(products, -2), list(_last(products, -2).shape[:-1])
        shape[axis] *= form.tile
        products = View.scratch(shape, out.dtype) if len(shape) > out.ndim else out
        cells = products.windows(axis, source.shape[axis], form.tile, form.tile)
        gain = form.gain ** len(forms) if products is out else 1
        steps.append(_along_last_axis(form.outputs, source, cells, gain))
    return steps


def _last(view: View, axis: int) -> View:
    axes = list(range(view.ndim))
    axes.append(axes.pop(axis))
    return view.transpose(*axes)


def _along_last_axis(transform: Transform, source: View, target: View, divisor: int = 1) -> Nest:
    trace = Trace(source.shape[:-1])
    cells = [trace.load(source[..., column]).astype(target.dtype) for column in range(source.shape[-1])]
    for number, result in enumerate(transform(*cells)):
        trace.store(_divided(result, divisor), target[..., number])
    return Nest.of(trace.instructions, len(trace.shape), ())


def _divided(multiple: Value, divisor: int) -> Value:
    """Exactly, even if the multiple has wrapped: an odd factor has an inverse in 32-bit arithmetic."""
    twos = _trailing_zeros(divisor)
    if (odd := divisor >> twos) > 1:
        multiple = multiple * np.uint32(pow(odd, -1, 2**32)).astype(np.int32)
    return multiple >> twos if twos else multiple


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1
