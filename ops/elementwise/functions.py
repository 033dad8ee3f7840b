"""Mathematical, logical and bitwise functions of single elements."""

import functools

import numpy as np

from ...backends import Array, Formula, Program, Value, convert, lookup, requantize
from ..core.node import Node, UnsupportedError
from ..core.registry import Substitute, quantized, register
from ..core.tensor import CODES, FLOATS, INTEGERS, NUMBERS, Tensor
from ..numerics import fixed_point
from ..numerics.lookup_tables import corrected, rounded_once, tabulate_real
from ..numerics.quantization import centred, dequantize, max_centred, output_codes, scale_by
from .formula import check_values, define_broadcast, elementwise, eval_elementwise


def _sign(x: Value) -> Value:
    """0 for NaN too."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _shift_right(x: Value, bits: Value) -> Value:
    return x >> np.clip(bits, 0, 8 * x.dtype.itemsize - 1)


UNARY: dict[str, tuple[Formula, tuple[type, ...]]] = {
    "CEIL": (np.ceil, FLOATS),
    "COS": (np.cos, FLOATS),
    "FLOOR": (np.floor, FLOATS),
    "LOGICAL_NOT": (np.logical_not, (np.bool_,)),
    "NEG": (np.negative, NUMBERS),
    "ROUND": (np.rint, FLOATS),
    "SIGN": (_sign, NUMBERS),
    "SIN": (np.sin, FLOATS),
    "SQUARE": (np.square, NUMBERS),
}
BINARY: dict[str, tuple[Formula, tuple[type, ...]]] = {
    "ATAN2": (np.arctan2, FLOATS),
    "BITWISE_XOR": (np.bitwise_xor, INTEGERS),
    "LOGICAL_AND": (np.logical_and, (np.bool_,)),
    "LOGICAL_OR": (np.logical_or, (np.bool_,)),
    "RIGHT_SHIFT": (_shift_right, INTEGERS),
    "STABLEHLO_ADD": (np.add, NUMBERS),
    "STABLEHLO_AND": (np.bitwise_and, (np.bool_, *INTEGERS)),
    "STABLEHLO_MAXIMUM": (np.maximum, NUMBERS),
    "STABLEHLO_MINIMUM": (np.minimum, NUMBERS),
    "STABLEHLO_MULTIPLY": (np.multiply, NUMBERS),
    "STABLEHLO_SHIFT_LEFT": (np.left_shift, INTEGERS),
}
SAME_SHAPE = [name for name in BINARY if name.startswith(("ATAN2", "STABLEHLO"))]


def _as_product(node: Node, _: str) -> Substitute | None:
    x = node.input(0)
    factors: dict[str, Tensor | Array] = {"SQUARE": x, "NEG": np.array(-1, np.float32)}
    return Substitute("MUL", [x, factors[node.site.name]]) if node.site.name in factors else None


@elementwise(*UNARY, substitute=_as_product)
@elementwise(*(name for name in BINARY if name not in SAME_SHAPE), inputs=2, scales="ignored")
@elementwise(*SAME_SHAPE, inputs=2, scales="ignored", broadcasts=False)
def prepare_function(node: Node) -> Formula:
    formula, dtypes = (UNARY | BINARY)[node.site.name]
    x, *_ = define_broadcast(node, *dtypes)
    if x.holds_codes and node.site.name not in ("BITWISE_XOR", "RIGHT_SHIFT"):
        raise UnsupportedError(f"{x} is quantized; convert the model so that this operator stays float32")
    return formula


@elementwise("ABS", type_versions=quantized(2, 3))
def prepare_abs(node: Node) -> Formula:
    (x,) = define_broadcast(node, *NUMBERS)
    if not x.holds_codes:
        return np.abs
    finish = scale_by(node, x.scale / node.output.scale, max_centred(x), output_codes(node.output))
    return lambda code: finish(np.abs(centred(code, x.zero_point)))


@elementwise("EXP", type_versions=quantized(2, 2))
def prepare_exp(node: Node) -> Formula:
    (x,) = define_broadcast(node, *FLOATS, *CODES)
    if x.dtype in FLOATS:
        return np.exp
    return tabulate_real(x, node.output, functools.partial(rounded_once, np.exp))


@elementwise("LOG", type_versions=quantized(2, 2))
def prepare_log(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, *CODES), node.output
    if x.dtype in FLOATS:
        return np.log
    lowest = np.float32((np.iinfo(x.dtype).min - output.zero_point) * output.scale)
    return tabulate_real(x, output, lambda real: np.where(real > 0, rounded_once(np.log, real), lowest))


def prepare_sqrt(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, *CODES), node.output
    if x.dtype in FLOATS:
        return np.sqrt
    roots = np.sqrt(dequantize(_steps_from_zero(x), x.scale, 0))
    steps = np.trunc(roots / np.float32(output.scale))  # LiteRT rounds down
    table = convert(steps + output.zero_point, output.dtype)
    return lambda code: lookup(table, centred(code, x.zero_point))


def _steps_from_zero(x: Tensor) -> Array:
    """Each code that is not negative, less the zero point."""
    return np.arange(np.iinfo(x.dtype).max - x.zero_point + 1, dtype=np.int32)


@functools.cache
def _inverse_roots(count: int) -> Array:
    """2**20 / sqrt(i)."""
    mantissa, shift = fixed_point.inverse_sqrt(np.arange(count))
    table: Array = requantize(np.ones(count, np.int32), mantissa, shift + 20)
    return table


def prepare_rsqrt(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, *CODES), node.output
    if x.dtype in FLOATS:
        return lambda real: 1 / np.sqrt(real)
    codes = output_codes(output)
    finish = scale_by(node, 2**-20 / (x.scale**0.5 * output.scale), 2**20, codes)

    def in_fixed_point(steps: Array) -> Array:
        return np.where(steps, finish(_inverse_roots(len(steps))), codes.high)

    table = corrected(node, in_fixed_point, lambda real: real**-0.5)(_steps_from_zero(x)).astype(output.dtype)
    return lambda code: lookup(table, centred(code, x.zero_point))


@register("SQRT", prepare_sqrt, inputs=1, type_versions=quantized(2, 2))
@register("RSQRT", prepare_rsqrt, inputs=1, type_versions=quantized(2, 3))
def eval_root(node: Node, program: Program, formula: Formula) -> None:
    if (x := node.input(0)).holds_codes:
        check_values(node, program, x, lambda code: code >= x.zero_point, "holds a negative value")
    eval_elementwise(node, program, formula)
