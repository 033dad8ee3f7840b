"""Reductions: MEAN, SUM, REDUCE_* and ARG_*; and CUMSUM, which keeps every partial sum."""

import math
from typing import Any

import numpy as np

from ...backends import Formula, Program, Value, View
from ...backends.scalars import INT32_MAX, INT32_MIN
from ..core.node import INDEX_TYPES, Node, UnsupportedError
from ..core.registry import Meanings, quantized, register
from ..core.tensor import NUMBERS
from ..numerics.common_scale import register_same_scale
from ..numerics.fixed_point import divide_toward_zero
from ..numerics.layout import pad
from ..numerics.positions import first_position
from ..numerics.quantization import (
    Multiplier,
    centred,
    max_centred,
    multiplier,
    output_codes,
    quantize,
    requantizer,
    running_sum,
    saturating_requantize_wide,
)

FEW_TERMS = 64
REDUCTIONS = {
    "REDUCE_ALL": np.logical_and,
    "REDUCE_ANY": np.logical_or,
    "REDUCE_MAX": np.maximum,
    "REDUCE_MIN": np.minimum,
    "REDUCE_PROD": np.multiply,
}


def prepare_reduce(node: Node) -> list[int]:
    """Gives the axes to reduce."""
    x, listed = node.inputs
    node.expect(x, *([np.bool_] if node.site.name in ("REDUCE_ALL", "REDUCE_ANY") else NUMBERS))
    axes = sorted({node.axis(axis, x.ndim) for axis in node.integers(listed)}) if x.ndim else []
    kept = [axis for axis in range(x.ndim) if node.options.keep_dims or axis not in axes]
    node.define([1 if axis in axes else x.shape[axis] for axis in kept], x.dtype)
    return axes


def _finish(node: Node, program: Program, formula: Formula, reduced: View) -> None:
    program.map(formula, reduced, out=node.output.view.reshape(*reduced.shape))


_FACTS: dict[str, Any] = {"inputs": 2, "options": "ReducerOptions"}


@register("SUM", prepare_reduce, role="reduction", type_versions=quantized(2, 2), **_FACTS)
@register("MEAN", prepare_reduce, role="reduction", type_versions=quantized(2, 3), **_FACTS)
def eval_sum(node: Node, program: Program, axes: list[int]) -> None:
    x, output = node.input(0), node.output
    count = math.prod(x.shape[axis] for axis in axes)
    divisor = max(count, 1) if node.site.name == "MEAN" else 1
    if x.holds_codes:
        # MEAN divides the mantissa by the count. To keep its precision, it is first shifted left by `spare`.
        largest = count * max_centred(x)
        dtype, least_shift = (np.int32, -31) if largest < 2**31 else (np.int64, -62)
        mantissa, shift = multiplier(x.scale / output.scale, least_shift)
        spare = min(divisor.bit_length() - 1, 32, int(shift) - least_shift)
        factor = Multiplier(np.array((int(mantissa) << spare) // divisor, np.int32), shift - spare)
        offset, codes = np.int64(x.zero_point * count).astype(dtype), output_codes(output)
        apply, sums = requantizer(node, factor, largest), program.reduce(np.add, x.view, axes, dtype)
        _finish(node, program, lambda total: apply(total - offset, *factor, *codes), sums)
    elif node.site.name == "SUM":
        output.assign(program, program.reduce(np.add, x.view, axes))
    elif x.dtype.kind == "f":
        sums = program.reduce(np.add, x.view, axes, np.promote_types(x.dtype, np.float32))
        _finish(node, program, lambda total: total / count, sums)
    else:
        sums = program.reduce(np.add, x.view, axes, np.int64)
        _finish(node, program, lambda total: divide_toward_zero(total, divisor), sums)


def eval_reduce(node: Node, program: Program, axes: list[int]) -> None:
    x, ufunc = node.input(0), REDUCTIONS[node.site.name]
    if x.holds_codes and ufunc is np.multiply:
        _multiply_codes(node, program, axes)
        return
    if not x.size and x.dtype.kind == "f" and ufunc is not np.multiply:  # TFLite starts from a finite extreme
        limits = np.finfo(x.dtype)
        program.fill(node.output.view, limits.min if ufunc is np.maximum else limits.max)
    else:
        node.output.assign(program, program.reduce(ufunc, x.view, axes))


for _name in ("REDUCE_ALL", "REDUCE_ANY", "REDUCE_PROD"):
    register(_name, prepare_reduce, **_FACTS)(eval_reduce)
for _name in ("REDUCE_MAX", "REDUCE_MIN"):
    register_same_scale(_name, prepare_reduce, role="reduction", type_versions=quantized(2, 3), **_FACTS)(
        eval_reduce
    )


def _multiply_codes(node: Node, program: Program, axes: list[int]) -> None:
    """To stay within int32, each factor brings an equal share of the rescaling, so their order matters."""
    x, output = node.input(0), node.output
    codes = output_codes(output)
    if not x.size:
        program.fill(output.view, quantize(np.float32(1), output.scale, output.zero_point, output.dtype))
        return
    factor = multiplier(x.scale / output.scale ** (output.size / x.size))
    ordered = x.view.transpose(*axes, *(axis for axis in range(x.ndim) if axis not in axes))
    factors = program.map(lambda code: centred(code, x.zero_point), ordered).reshape(-1, output.size)
    product = program.copy(factors[0])

    def multiply(a: Value, b: Value) -> Value:
        return saturating_requantize_wide(a.astype(np.int64) * b, *factor, 0, INT32_MIN, INT32_MAX)

    if x.size > output.size:
        with program.each(factors[1:]) as (item,):
            program.map(multiply, product, item, out=product)
    _finish(node, program, lambda total: saturating_requantize_wide(total, *factor, *codes), product)


def _single_axis(node: Node) -> int:
    (axis,) = node.integers(node.input(1), 1)
    return node.axis(axis, node.input(0).ndim)


def prepare_arg(node: Node) -> int:
    x, axis = node.input(0), _single_axis(node)
    node.expect(x, *NUMBERS, np.bool_)
    if x.holds_codes and x.scales.size > 1:
        raise UnsupportedError(f"{x} has a scale for each channel; dequantize it first")
    node.require(x.shape[axis], f"axis {axis} of {x} is empty")
    stated = np.int32 if node.options.output_type == "INT32" else np.int64
    node.define(x.shape[:axis] + x.shape[axis + 1 :], stated if node.output.inferred else None)
    node.expect(node.output, *INDEX_TYPES)
    return axis


@register("ARG_MAX", prepare_arg, inputs=2, type_versions=quantized(2), meanings=Meanings(("classes",)))
@register("ARG_MIN", prepare_arg, inputs=2, type_versions=quantized(2))
def eval_arg(node: Node, program: Program, axis: int) -> None:
    """The position of the first extreme. NaN never wins, and a row that is all NaN gives 0."""
    x = node.input(0).view
    ufunc, worst = (np.maximum, -np.inf) if node.site.name == "ARG_MAX" else (np.minimum, np.inf)
    rows, count = x.move_axis(axis, -1), x.shape[axis]
    if not rows.size:
        return
    numbers = program.map(lambda v: np.where(v != v, worst, v), rows) if x.dtype.kind == "f" else rows
    found = first_position(program, rows, program.reduce(ufunc, numbers, [-1]))
    _finish(node, program, lambda place: np.where(place == count, 0, place), found)


def prepare_cumsum(node: Node) -> int:
    x = node.input(0)
    node.expect(x, *NUMBERS)
    node.define(x.shape, x.dtype)
    return _single_axis(node)


@register("CUMSUM", prepare_cumsum, inputs=2)
def eval_cumsum(node: Node, program: Program, axis: int) -> None:
    x, output = node.input(0), node.output
    terms, sums = x.view, output.view
    if x.holds_codes:
        to_term, finish = running_sum(node, x.shape[axis])
        terms = program.map(to_term, terms)
        sums = View.scratch(x.shape, terms.dtype)
    direction = slice(None, None, -1 if node.options.reverse else 1)
    source, target = terms.along(axis, direction), sums.along(axis, direction)
    if node.options.exclusive:
        program.fill(target.along(axis, slice(1)), 0)
        source, target = source.along(axis, slice(-1)), target.along(axis, slice(1, None))
    if source.size:
        _accumulate(program, source.move_axis(axis, 0), target.move_axis(axis, 0))
    if x.holds_codes:
        program.map(finish, sums, out=output.view)


def _accumulate(program: Program, terms: View, sums: View) -> None:
    """Write the running sums along the first axis. A long axis is cut into blocks that run side by side."""
    length, *rest = terms.shape
    if length**2 <= max(terms.size, FEW_TERMS**2):
        _add_up(program, program.fill(View.scratch(rest, terms.dtype), 0), terms, sums)
        return
    paddings = [(0, -length % FEW_TERMS), *[(0, 0)] * len(rest)]
    blocks = pad(program, terms, paddings, terms.dtype.type(0)).reshape(-1, FEW_TERMS, *rest)
    starts, results = View.scratch(blocks[:, 0].shape, terms.dtype), View.scratch(blocks.shape, terms.dtype)
    program.fill(starts[0], 0)
    _accumulate(program, program.reduce(np.add, blocks[:-1], [1]), starts[1:])
    _add_up(program, starts, blocks.move_axis(1, 0), results.move_axis(1, 0))
    program.copy(results.reshape(-1, *rest)[:length], sums)


def _add_up(program: Program, total: View, terms: View, sums: View) -> None:
    with program.each(terms, sums) as (term, cell):
        program.copy(program.map(np.add, total, term, out=total), cell)
