"""Fixed-point functions, rounded as gemmlowp rounds them. Qm.n is an int32 with n bits after the point.

They work on int64 values, so that no product overflows, and serve both in formulas and for tables.
"""

import math

import numpy as np

from ..backends import Value

ONE = 2**31 - 1
"""As near to 1 as Q0.31 gets."""


def multiply(a: Value, b: Value) -> Value:
    """The product of Q0.31 and any format, in that format; ties go up."""
    return (a * b + (1 << 30)) >> 31


def shift_right(x: Value, bits: Value) -> Value:
    """Divide by `2**bits`, with ties away from zero."""
    return (x + ((1 << bits) >> 1) - ((x < 0) & (bits > 0)).astype(x.dtype)) >> bits


def top_bit(x: Value) -> Value:
    """The position of a positive number's highest set bit."""
    position = x & 0
    for step in (32, 16, 8, 4, 2, 1):
        position = np.where(x >> (position + step) > 0, position + step, position)
    return position


def exp_of_negative(x: Value, integer_bits: int) -> Value:
    """exp(x) in Q0.31 for x <= 0: a polynomial within a quarter, times a factor for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    fraction = (x & (quarter - 1)) - quarter
    offset = (fraction << integer_bits) + (1 << 28)  # from -1/8, where the Taylor series is centred
    square = multiply(offset, offset)
    higher = shift_right(multiply(square, square), 2) + multiply(square, offset)
    series = offset + shift_right(multiply(higher, _q31(1 / 3)) + square, 1)
    result = _q31(math.exp(-1 / 8)) + multiply(series, _q31(math.exp(-1 / 8)))
    for bit in range(integer_bits + 2):
        factor = _q31(math.exp(-(2.0 ** (bit - 2))))
        result = np.where((fraction - x) & (quarter << bit) != 0, multiply(result, factor), result)
    return np.where(x == 0, ONE, result)


def one_over_one_plus(x: Value) -> Value:
    """1 / (1 + x), in Q0.31 like x, which is not negative."""
    return np.minimum(2 * _two_over_one_plus(x), ONE)


def logistic(x: Value) -> Value:
    """From Q4.27 to Q0.31."""
    positive = one_over_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.where(x == 0, 1 << 30, np.where(x < 0, ONE - positive, positive))


def tanh(x: Value) -> Value:
    """From Q4.27 to Q0.31. Read as Q5.26, the same bits are 2x."""
    magnitude = _two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - (1 << 29)
    return np.sign(x) * np.minimum(4 * magnitude, ONE)


def _two_over_one_plus(x: Value) -> Value:
    """In Q2.29, by three steps of Newton's method."""
    half = (x + (1 << 31)) >> 1
    estimate = _q31(48 / 17 / 4) + multiply(half, _q31(-32 / 17 / 4))
    for _ in range(3):
        estimate = estimate + 4 * multiply(estimate, (1 << 29) - multiply(half, estimate))
    return estimate


def _q31(real: float) -> int:
    return round(real * 2**31)
