"""Winograd's minimal filtering: small dense convolutions in under half of the multiplications.

Along each sliding axis, a tile of two outputs is a product of polynomials. Both are evaluated at taps + 1
points, multiplied there (still a contraction, over channels), and interpolated back; exactly, for integers.

With two outputs a tile, each is computed from its own window alone. In a larger tile the inputs of other
windows cancel only up to rounding, so one huge value would spoil its neighbours.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...bounds import largest_sum, value_range
from ...program import Program
from ...steps import Contract, Step
from ...view import Array, View
from ..ir.nest import Nest
from ..ir.tracer import Trace
from ..targets import InstructionSet

POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5)}  # and infinity; the six keep float errors small
TILE = 2
TRANSFORM_CYCLES = 2.5  # for each vector that passes through both axes' transforms
WORTHWHILE = 0.8


class Slide(NamedTuple):
    """A window that moves by one cell: the output's axis, and the axis of its taps."""

    axis: int
    taps: int


def rewrite(step: Contract, isa: InstructionSet, lower: Callable[[Contract], list[Step]]) -> list[Step]:
    """The same contraction in cheaper steps, or none if it is not such a convolution."""
    (out,), (a, b) = step.outputs, step.inputs
    slides = _slides(out, a, b)
    if not slides or not _is_faster(step, slides, isa):
        return []
    views, edges = [out, a, b], []
    for axis, _ in slides:  # what fills no whole tile is done directly
        whole = out.shape[axis] // TILE * TILE
        if whole < out.shape[axis]:
            edge, *operands = (view.along(axis, slice(whole, None)) for view in views)
            edges.append(Contract(outputs=(edge,), inputs=tuple(operands)))
        views = [view.along(axis, slice(whole)) for view in views]
    program = Program(step.origins[0])

    def add(part: Step) -> None:
        part.origins = step.origins
        program.steps += lower(part) if isinstance(part, Contract) else [part]

    for part in [*_transformed(views, slides), *edges]:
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


def _is_faster(step: Contract, slides: Sequence[Slide], isa: InstructionSet) -> bool:
    """Whether the transformed convolution is exact enough, and clearly takes fewer cycles."""
    (out,), (a, b) = step.outputs, step.inputs
    points = math.prod(a.shape[slide.taps] + 1 for slide in slides)
    if out.dtype == a.dtype == b.dtype == np.float32:
        width = 4
    elif isa.has_pair_dot and not isa.quad_type and a.dtype.itemsize == 1 and out.dtype == np.int32:
        width = 2  # the transforms of three taps stay within int16
        if points != 4 ** len(slides) or max(map(abs, value_range(b))) > 255 or largest_sum(step) >= 2**29:
            return False
    else:
        return False
    lanes, depth, filters = isa.vector_bytes // 4, a.shape[-1], out.shape[-1]
    rate = lanes * (2 if width == 4 else 3)  # multiplications a cycle
    direct, lengths = a.size / rate, [out.shape[slide.axis] for slide in slides]
    covered = math.prod(length // TILE * TILE / length for length in lengths)
    products = covered * out.size / filters * points / TILE ** len(slides)
    edges = sum(length % TILE for length in lengths)
    remainder = max((1 - covered) * direct, edges * _streaming(b.compact().size * width))
    transforming = products * (depth * width / 4 + filters) / lanes * TRANSFORM_CYCLES
    multiplying = max(products * depth * filters / rate, _streaming(points * depth * filters * width))
    return min(depth, filters) >= lanes and multiplying + transforming + remainder < WORTHWHILE * direct


def _streaming(nbytes: int) -> float:
    """The cycles that weights take to arrive: from the last cache or, if they are many, from memory."""
    return nbytes / (12 if nbytes < 4 << 20 else 5)


def _matrices(taps: int) -> tuple[Array, Array, Array]:
    """The transforms of the inputs, of the weights, and of their products back to outputs."""
    count = TILE + taps - 1

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[count], terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(count)).T.round(12)
    scales = np.array([row[row != 0][-1] for row in inputs])[:, None]  # so that each row has a plain term
    return inputs / scales, evaluation(taps) * scales, evaluation(TILE).T


def _transformed(views: Sequence[View], slides: Sequence[Slide]) -> list[Step]:
    out, a, b = views
    exact = out.dtype.kind == "i"
    dtype, gain = (np.int16, 2) if exact else (np.float32, 1)  # the weights' transform has halves
    rows, steps = out.ndim - 1, list[Step]()
    shape, moves = [*a.shape[:rows], a.shape[-1]], [*((axis, 1) for axis in range(rows)), (a.ndim - 1, 1)]
    for axis, taps in slides:
        shape[axis] += a.shape[taps] - 1
    image = a.remap(shape, moves)  # [rows..., channels], before it was cut into windows
    kept = [*(slide.taps for slide in slides), rows, a.ndim - 1]
    weights = b.remap([b.shape[axis] for axis in kept], [(axis, 1) for axis in kept]).array()

    backwards = []
    for number, (axis, taps) in enumerate(slides):
        forward, for_weights, backward = _matrices(a.shape[taps])
        windows = image.windows(axis, out.shape[axis] // TILE, len(forward), TILE)
        image = View.scratch((*windows.shape[:-2], len(forward), windows.shape[-2]), dtype)
        steps.append(_combine(forward, windows, _last(image, -2)))
        weights = np.moveaxis(
            np.tensordot((gain * for_weights).astype(np.float32), weights, (1, number)), 0, number
        )
        backwards.append((axis, backward))

    # [rows..., points..., filters], summed over the channels
    products = View.scratch((*image.shape[:-1], out.shape[-1]), out.dtype)
    operands = image[..., None, :], View.of(weights, dtype)
    steps.append(
        Contract(
            outputs=(products,),
            inputs=tuple(x.broadcast_to((*products.shape, image.shape[-1])) for x in operands),
        )
    )

    for axis, backward in reversed(backwards):
        source, shape = _last(products, -2), list(_last(products, -2).shape[:-1])
        shape[axis] *= len(backward)
        products = View.scratch(shape, out.dtype) if len(shape) > out.ndim else out
        cells = products.windows(axis, source.shape[axis], len(backward), len(backward))
        steps.append(_combine(backward, source, cells, len(slides) if exact and products is out else 0))
    return steps


def _last(view: View, axis: int) -> View:
    axes = list(range(view.ndim))
    axes.append(axes.pop(axis))
    return view.transpose(*axes)


def _combine(matrix: Array, source: View, target: View, halvings: int = 0) -> Nest:
    """Multiply the last axis by a small matrix, skipping its zeros."""
    trace = Trace(source.shape[:-1])
    cells = [trace.load(source[..., column]).astype(target.dtype) for column in range(matrix.shape[1])]
    for number, row in enumerate(matrix):
        (factor, total), *others = sorted(
            ((factor, cell) for factor, cell in zip(row.tolist(), cells, strict=True) if factor),
            key=lambda term: term[0] != 1,
        )
        total = total if factor == 1 else total * factor
        for factor, cell in others:
            if abs(factor) == 1:
                total = total + cell if factor > 0 else total - cell
            else:
                total = cell.apply("fma", factor, total)
        trace.store(total >> halvings if halvings else total, target[..., number])
    return Nest.of(trace.instructions, len(trace.shape), ())
