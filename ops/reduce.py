"""MEAN, SUM and the REDUCE operators: folding some axes away."""

import math

import numpy as np

from ..backends import Program, View, requantize
from .elementwise import NUMBERS, holds_codes
from .node import Node
from .quantization import multiplier, output_codes
from .registry import register


def prepare_reduce(node: Node) -> list[int]:
    """Gives the axes to fold."""
    x, listed = node.inputs
    node.expect(x, *NUMBERS)
    axes = sorted({node.axis(axis, x.ndim) for axis in node.integers(listed)}) if x.ndim else []
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    node.define(
        [size for axis, size in enumerate(shape) if node.options.keep_dims or axis not in axes], x.dtype
    )
    return axes


@register("SUM", prepare_reduce, inputs=2, options="ReducerOptions")
@register("MEAN", prepare_reduce, inputs=2, options="ReducerOptions")
def eval_sum(node: Node, program: Program, axes: list[int]) -> None:
    x, output = node.input(0), node.output
    count = math.prod(x.shape[axis] for axis in axes)
    divisor = max(count, 1) if node.site.name == "MEAN" else 1
    if holds_codes(x):
        mantissa, shift = multiplier(x.scale / output.scale)
        spare = min(divisor.bit_length() - 1, 32, 31 + int(shift))
        factor = np.int32((int(mantissa) << spare) // divisor), shift - spare
        offset, codes = np.int64(x.zero_point * count).astype(np.int32), output_codes(output)
        sums = program.reduce(np.add, x.view, axes, np.int32)
        program.map(
            lambda total: requantize(total - offset, *factor, *codes), sums, out=_like(output.view, sums)
        )
    elif divisor == 1:
        output.assign(program, program.reduce(np.add, x.view, axes))
    elif x.dtype.kind == "f":
        sums = program.reduce(np.add, x.view, axes, np.promote_types(x.dtype, np.float32))
        program.map(lambda total: total / divisor, sums, out=_like(output.view, sums))
    else:
        sums = program.reduce(np.add, x.view, axes, np.int64)
        program.map(
            lambda total: np.sign(total) * (np.abs(total) // divisor), sums, out=_like(output.view, sums)
        )


def _like(view: View, other: View) -> View:
    return view.reshape(*other.shape)
