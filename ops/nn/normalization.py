"""L2_NORMALIZATION and LOCAL_RESPONSE_NORMALIZATION, both along the last axis."""

import numpy as np

from ...backends import Program, Value, requantize
from ..core.node import Node, UnsupportedError
from ..core.registry import quantized, range_quantization, register
from ..core.tensor import FLOATS
from ..elementwise.formula import define_broadcast
from ..numerics.fixed_point import inverse_sqrt
from ..numerics.layout import pad
from ..numerics.quantization import centred, expect_quantization, output_codes

SMALLEST_NORM = 1e-6

L2_RANGE = (-1, 1)


def prepare_l2_normalization(node: Node) -> None:
    (x,) = define_broadcast(node, np.float32, np.int8, np.uint8)
    node.require(x.ndim, f"{x} is a scalar, but needs an axis")
    if (activation := node.options.fused_activation_function) != "NONE":
        raise UnsupportedError(f"the fused activation {activation}; make it an operator of its own")
    if x.dtype not in FLOATS:
        expect_quantization(node.output, *range_quantization(L2_RANGE, x.dtype))


@register(
    "L2_NORMALIZATION",
    prepare_l2_normalization,
    inputs=1,
    options="L2NormOptions",
    output_range=L2_RANGE,
    axis=lambda _: -1,
    type_versions=quantized(2),
)
def eval_l2_normalization(node: Node, program: Program, _: None) -> None:
    x, output = node.input(0), node.output
    if x.dtype in FLOATS:
        totals = program.reduce(np.add, program.map(np.square, x.view), [-1])[..., None]
        inverses = program.map(lambda total: 1 / np.maximum(np.sqrt(total), SMALLEST_NORM), totals)
        program.map(np.multiply, x.view, inverses, out=output.view)
        return
    zero_point, codes = x.zero_point, output_codes(output)
    squares = program.map(lambda code: np.square(centred(code, zero_point)), x.view)
    totals = program.reduce(np.add, squares, [-1], np.int64)[..., None]
    mantissas = program.map(lambda total: inverse_sqrt(total)[0], totals)
    shifts = program.map(lambda total: inverse_sqrt(total)[1], totals)
    early = 7 if x.dtype == np.uint8 else 0  # the two types reach the scale of 1/128 at different roundings

    def scale(code: Value, mantissa: Value, shift: Value) -> Value:
        return requantize(centred(code, zero_point) << early, mantissa, shift + (7 - early), *codes)

    program.map(scale, x.view, mantissas, shifts, out=output.view)


def prepare_local_response(node: Node) -> int:
    """Gives the radius, no larger than matters."""
    (x,) = define_broadcast(node, np.float32)
    node.require(x.ndim, f"{x} is a scalar, but needs an axis")
    node.require(node.options.radius >= 0, f"the radius is {node.options.radius}, but must not be negative")
    return int(min(node.options.radius, x.shape[-1]))


@register("LOCAL_RESPONSE_NORMALIZATION", prepare_local_response, inputs=1)
def eval_local_response(node: Node, program: Program, radius: int) -> None:
    x = node.input(0)
    bias, alpha, beta = map(np.float32, (node.options.bias, node.options.alpha, node.options.beta))
    paddings = [(0, 0)] * (x.ndim - 1) + [(radius, radius)]
    squares = pad(program, program.map(np.square, x.view), paddings, np.float32(0))
    totals = program.reduce(np.add, squares.windows(x.ndim - 1, x.shape[-1], 2 * radius + 1), [-1])
    program.map(lambda x, total: x * (bias + alpha * total) ** -beta, x.view, totals, out=node.output.view)
