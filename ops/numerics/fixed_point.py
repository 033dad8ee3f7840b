"""Fixed-point functions, rounded as gemmlowp rounds them. Qm.n is an int32 with n bits after the point.

They work on int64 values, so that no product overflows, and serve both in formulas and for tables.
With `bits=15` they are the int16 functions, whose formats all have 16 fewer bits after the point.
"""

import math

import numpy as np

from ...backends import Value, lookup

ONE = 2**31 - 1
"""As near to 1 as Q0.31 gets."""
INVERSE_ROOTS = (2**20 / np.sqrt(np.arange(64, 256) + 0.5)).astype(np.int32)
"""2**48 / sqrt(x), by the top byte of a uint64 that is at least 2**62."""


def multiply(a: Value, b: Value, bits: int = 31) -> Value:
    """The product of Q0.31 and any format, in that format; ties go up."""
    return (a * b + (1 << (bits - 1))) >> bits


def shift_right(x: Value, bits: Value) -> Value:
    """Divide by `2**bits`, with ties away from zero."""
    half = (1 << bits) >> 1
    return np.where(x < 0, -((half - x) >> bits), (half + x) >> bits)


def divide_toward_zero(a: Value, b: Value) -> Value:
    """Integer division as in C."""
    quotient = a // b
    return np.where((quotient < 0) & (quotient * b != a), quotient + 1, quotient)


def divide(a: Value, b: Value) -> Value:
    """Divide by a positive integer, with ties away from zero."""
    return np.sign(a) * ((np.abs(a) + (b >> 1)) // b)


def top_bit(x: Value) -> Value:
    """The position of a positive number's highest set bit."""
    position = x & 0
    for step in (32, 16, 8, 4, 2, 1)[x.dtype.itemsize < 8 :]:
        position = np.where(x >> (position + step) > 0, position + step, position)
    return position


def exp_of_negative(x: Value, integer_bits: int, bits: int = 31) -> Value:
    """exp(x) in Q0.31 for x <= 0: a polynomial within a quarter, times a factor for each higher bit."""
    quarter = 1 << (bits - 2 - integer_bits)
    fraction = (x & (quarter - 1)) - quarter
    offset = (fraction << integer_bits) + (1 << (bits - 3))  # from -1/8, where the Taylor series is centred
    square = multiply(offset, offset, bits)
    higher = shift_right(multiply(square, square, bits), 2) + multiply(square, offset, bits)
    series = offset + shift_right(multiply(higher, _code(1 / 3, bits), bits) + square, 1)
    centre = _code(math.exp(-1 / 8), bits)
    result = np.minimum(centre + multiply(series, centre, bits), 2**bits - 1)
    for bit in range(integer_bits + 2):
        factor = _code(math.exp(-(2.0 ** (bit - 2))), bits)
        result = np.where((fraction - x) & (quarter << bit) != 0, multiply(result, factor, bits), result)
    return np.where(x == 0, 2**bits - 1, result)


def one_over_one_plus(x: Value, bits: int = 31) -> Value:
    """1 / (1 + x), in Q0.31 like x, which is not negative."""
    return np.minimum(2 * _two_over_one_plus(x, bits), 2**bits - 1)


def reciprocal(x: Value, exponent: Value) -> Value:
    """`2**exponent / x` in Q0.31, where `exponent` is the top bit of the whole number x."""
    normalized = (x << np.maximum(31 - exponent, 0)) >> np.maximum(exponent - 31, 0)
    return one_over_one_plus(normalized - (1 << 31))


def inverse_sqrt(x: Value) -> tuple[Value, Value]:
    """1 / sqrt(x) of a whole number, as the mantissa and shift that `requantize` takes. 0 counts as 1."""
    pairs = ((30 - top_bit(x)) >> 1) - 1
    half = shift_right((x << np.maximum(2 * pairs, 0)) >> (np.maximum(-2 * pairs, 0) + 1), 1)
    estimate = 1 << 28  # Newton's method, in Q3.28
    for _ in range(5):
        cube = np.minimum(multiply(multiply(estimate, estimate), estimate) << 6, ONE)
        estimate = (multiply(estimate, 3 << 27) - multiply(half, cube)) << 3
    mantissa = multiply(estimate, _code(0.5**0.5)) << np.maximum(pairs - 11, 0)
    return np.where(x > 1, mantissa, ONE).astype(np.int32), np.minimum(pairs - 11, 0).astype(np.int32)


def nearest_root(x: Value) -> Value:
    """The whole number nearest to the square root of a uint64, as an int64."""
    pairs = (63 - top_bit(x)) >> 1
    normalized = x << 2 * pairs  # from 2**62, where its top byte finds 1 / root to within a 256th
    inverse = lookup(INVERSE_ROOTS, (normalized >> 56).astype(np.int32) - 64).astype(np.int64)
    root = (normalized >> 32).astype(np.int64) * inverse >> 16
    for _ in range(4):  # Newton's method with a fixed slope; the difference is small, even if its terms wrap
        root = root + ((((normalized.astype(np.int64) - root * root) >> 26) * inverse + (1 << 22)) >> 23)
    root = root >> pairs.astype(np.int64)
    rest = x.astype(np.int64) - root * root
    return np.maximum(root + (rest > root) - (rest <= -root), 0)


def log(x: Value) -> Value:
    """From x >= 1, with 19 bits after the point, to Q5.26: a power of two, and a rational function."""
    excess = np.maximum(top_bit(x) - 30, 0)
    x, root_half, fourth_root = x >> excess, _code(0.5**0.5), 2**0.25
    # Of two ways to bring x near 2**-0.25, by whole and by half powers of two, the smaller is the nearer.
    top, lower_top = top_bit(x), top_bit(multiply(x, root_half))
    rest = np.minimum(np.minimum(2 * multiply(x << (30 - top), root_half), x << (30 - lower_top)), ONE)
    quarters = 4 * excess + np.maximum(4 * top - 75, 4 * lower_top - 73)
    mean, gap = (rest + _code(1 / fourth_root) + 1) >> 1, 2 * (rest - _code(1 / fourth_root))
    square = multiply(gap, gap)
    numerator = multiply(gap, rest) + multiply(multiply(gap, square), _code(11 / 240 * fourth_root))
    series = _code(2 / fourth_root - fourth_root) + gap + multiply(square, _code(fourth_root / 20))
    inverse = one_over_one_plus(multiply(mean, series) + multiply(gap, _code(fourth_root / 4)))
    return 2 * (multiply(quarters << 23, _code(math.log(2))) + multiply(shift_right(numerator, 6), inverse))


def logistic(x: Value, integer_bits: int = 4, bits: int = 31) -> Value:
    """From Q4.27 to Q0.31."""
    positive = one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.where(x == 0, 1 << (bits - 1), np.where(x < 0, 2**bits - 1 - positive, positive))


def tanh(x: Value, integer_bits: int = 4, bits: int = 31) -> Value:
    """From Q4.27 to Q0.31. Read as Q5.26, the same bits are 2x."""
    power = exp_of_negative(-np.abs(x), integer_bits + 1, bits)
    magnitude = _two_over_one_plus(power, bits) - (1 << (bits - 2))
    return np.sign(x) * np.minimum(4 * magnitude, 2**bits - 1)


def _two_over_one_plus(x: Value, bits: int) -> Value:
    """In Q2.29, by three steps of Newton's method."""
    half = (x + (1 << bits)) >> 1
    estimate = _code(48 / 17 / 4, bits) + multiply(half, _code(-32 / 17 / 4, bits), bits)
    for _ in range(3):
        estimate = estimate + 4 * multiply(estimate, (1 << (bits - 2)) - multiply(half, estimate, bits), bits)
    return estimate


def _code(real: float, bits: int = 31) -> int:
    return round(real * (1 << bits))
