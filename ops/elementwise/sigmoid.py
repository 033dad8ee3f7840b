"""LOGISTIC and TANH."""

import functools

import numpy as np

from ...backends import Array, Formula, requantize
from ..core.node import Node
from ..core.registry import quantized, range_quantization
from ..core.tensor import CODES, FLOATS, Tensor
from ..numerics import fixed_point
from ..numerics.lookup_tables import corrected, rounded_once, tabulate, tabulate_real
from ..numerics.quantization import expect_quantization, expect_symmetric, has_quantization, multiplier
from ..numerics.sigmoid import int16_scaling, logistic, logistic_int16, tanh_int16
from .formula import define_broadcast, elementwise

LOGISTIC_RANGE, TANH_RANGE = (0, 1), (-1, 1)


def _in_fixed_point(x: Tensor, output: Tensor, function: Formula, bits: int) -> Formula:
    """TFLite Micro's int8 kernels: a function from Q4.27 to Q0.31, of which the output keeps `bits` bits."""
    factor = multiplier(min(x.scale, 7.5) * 2**27)
    radius = (15 << 27) >> max(int(factor.shift), 0)

    def codes(steps: Array) -> Array:
        value = fixed_point.shift_right(function(requantize(steps, *factor).astype(np.int64)), 31 - bits)
        return np.where(np.abs(steps) < radius, value + output.zero_point, np.sign(steps) * 128)

    return codes


@elementwise("LOGISTIC", output_range=LOGISTIC_RANGE, type_versions=quantized(2, 3))
@elementwise("TANH", output_range=TANH_RANGE, type_versions=quantized(2, 3))
def prepare_sigmoid(node: Node) -> Formula:
    (x,), output = define_broadcast(node, *FLOATS, *CODES), node.output
    tanh = node.site.name == "TANH"
    real: Formula = np.tanh if tanh else logistic
    if x.dtype in FLOATS:
        return real
    usual = range_quantization(TANH_RANGE if tanh else LOGISTIC_RANGE, x.dtype)
    if x.dtype == np.int16:
        expect_symmetric(x)
        expect_quantization(output, *usual)
        factor, shift = int16_scaling(x.scale, tanh)
        function = tanh_int16 if tanh else logistic_int16
        if factor < 2**16:
            return lambda code: function(code, factor, shift)
        node.departs("overflows with an input scale this large")
        return lambda code: function(np.clip(code, -8, 8), factor, shift)  # 8 steps already saturate
    fixed, bits = (fixed_point.tanh, 7) if tanh else (fixed_point.logistic, 8)
    if x.dtype == np.int8 and has_quantization(output, *usual):
        if x.scale >= 8:
            node.departs("overflows with an input scale of 8 or more")
        return tabulate(x, output, corrected(node, _in_fixed_point(x, output, fixed, bits), real))
    if x.dtype == np.int8:
        node.departs("ignores the output's scale and zero point")
    return tabulate_real(x, output, functools.partial(rounded_once, real))
