"""CAST, and the real numbers within complex ones: REAL, IMAG and COMPLEX_ABS."""

import numpy as np

from ...backends import Program, Value, View, convert
from ..core.node import Node
from ..core.registry import Substitute, register
from ..core.tensor import COMPLEX, NUMBERS
from ..numerics.half import from_half, to_half
from ..numerics.layout import complex_parts
from ..numerics.quantization import saturate
from .formula import define_broadcast


def _parts(x: View) -> tuple[View, View]:
    parts = complex_parts(x)
    return parts[..., 0], parts[..., 1]


def prepare_cast(node: Node) -> None:
    for tensor in (node.input(0), node.output):
        if tensor.spec.type != "BFLOAT16":
            node.expect(tensor, *NUMBERS, *COMPLEX, np.bool_)
    node.define(node.input(0).shape)


def _without_cast(node: Node, _: str) -> Substitute | None:
    """A mask that is cast to floats chooses between 1 and 0, and a cast of floats changes nothing."""
    x, one, zero = node.input(0), np.ones((), np.float32), np.zeros((), np.float32)
    if x.dtype == np.float32:
        return Substitute("MUL", [x, one])
    return Substitute("SELECT_V2", [x, one, zero]) if x.dtype == np.bool_ else None


@register("CAST", prepare_cast, inputs=1, substitute=_without_cast)
def eval_cast(node: Node, program: Program, _: None) -> None:
    """Codes count as plain integers. Floats saturate, and NaN becomes the largest integer, as in LiteRT."""
    x, output = node.input(0).view, node.output
    if (x.dtype, node.input(0).spec.type) == (output.dtype, output.spec.type):
        output.assign(program, x)
        return
    if node.input(0).spec.type == "BFLOAT16":
        x = program.map(lambda bits: bits.astype(np.uint32) << 16, x.bitcast(np.uint16)).bitcast(np.float32)
    if x.dtype == np.float16:
        x = from_half(program, x, View.scratch(x.shape, np.float32))
    if x.dtype in COMPLEX and output.dtype not in COMPLEX:
        x = _parts(x)[0]

    def formula(value: Value) -> Value:
        if output.dtype == np.bool_:
            return value != 0
        if value.dtype.kind == "f" and output.dtype.kind in "iu":
            value = convert(np.where(value != value, np.inf, value), output.dtype)
        return saturate(value, output).astype(output.dtype)

    if output.spec.type == "BFLOAT16":
        floats = program.copy(x, View.scratch(x.shape, np.float32))
        program.map(_to_bfloat16, floats, floats.bitcast(np.uint32), out=output.view.bitcast(np.uint16))
    elif output.dtype == np.float16 and x.dtype != np.float64:  # which would be rounded twice
        to_half(program, program.copy(x, View.scratch(x.shape, np.float32)), output.view)
    elif output.dtype in COMPLEX:
        sources = _parts(x) if x.dtype in COMPLEX else (x, View.of(0, x.dtype))
        for source, part in zip(sources, _parts(output.view), strict=True):
            program.copy(source, part)
    else:
        program.map(formula, x, out=output.view)


def _to_bfloat16(value: Value, bits: Value) -> Value:
    """The high half of a float32, rounded to even."""
    return np.where(value != value, (bits >> 16) | 0x40, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


def prepare_complex(node: Node) -> tuple[View, View]:
    x = node.input(0)
    define_broadcast(node, *COMPLEX, result=np.float32 if x.dtype == np.complex64 else np.float64)
    return _parts(x.view)


@register("REAL", prepare_complex, inputs=1)
@register("IMAG", prepare_complex, inputs=1)
def eval_part(node: Node, program: Program, parts: tuple[View, View]) -> None:
    program.copy(parts[node.site.name == "IMAG"], node.output.view)


@register("COMPLEX_ABS", prepare_complex, inputs=1)
def eval_complex_abs(node: Node, program: Program, parts: tuple[View, View]) -> None:
    def magnitude(real: Value, imaginary: Value) -> Value:  # float64 holds the squares of every float32
        return np.sqrt(np.square(real.astype(np.float64)) + np.square(imaginary.astype(np.float64)))

    program.map(magnitude if node.output.dtype == np.float32 else np.hypot, *parts, out=node.output.view)
