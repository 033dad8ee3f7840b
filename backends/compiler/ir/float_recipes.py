"""The float32 functions that are not one instruction, written as formulas on tracers."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...scalars import Value
from .tracer import Tracer, recipe, require

LN2_HIGH = 355 / 512  # so short that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH
DOUBLED_EXP = [2 / math.factorial(power) for power in reversed(range(7))]  # Taylor's series
TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB_DEBBC561  # 256 fraction bits
# The same in words, after 25 zero bits, so that the first three words suit an argument from 1 to 2.
TWO_OVER_PI_WORDS = np.frombuffer((TWO_OVER_PI >> 25).to_bytes(32, "big"), ">u4").astype(np.uint32)


def _polynomial(x: Tracer, coefficients: Sequence[float]) -> Value:
    """Highest power first."""
    total = x.trace.lift(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = total.apply("fma", x, coefficient)
    return total


def _split_exponential(x: Tracer) -> tuple[Value, Value]:
    """2**(n - 1) and a small r, with exp(x) = 2**n * exp(r). Halved, as 2**n may overflow before exp does."""
    require(x.dtype == np.float32)
    magic = 1.5 * 2**23 + 126  # adding it leaves the nearest integer in the low bits, biased as an exponent
    shifted = x.apply("fma", 1 / math.log(2), magic)
    n = shifted - magic
    rest = n.apply("fma", -LN2_LOW, n.apply("fma", -LN2_HIGH, x))
    return (shifted.view(np.int32) << 23).view(np.float32), rest


@recipe
def exp(x: Value) -> Value:
    """Results below 2**-125 become 0, since subnormal numbers would slow all that follows."""
    half, rest = _split_exponential(np.clip(x, -86.9, 89))
    return np.where(x < -86.9, 0, half * _polynomial(rest, DOUBLED_EXP))


@recipe
def tanh(x: Value) -> Value:
    half, rest = _split_exponential(np.minimum(abs(x), 10) * 2)
    # exp(2x) - 1, which keeps its precision near 0.
    grown = half.apply("fma", rest * _polynomial(rest, DOUBLED_EXP[:-1]), half.apply("fma", 2, -1))
    return np.copysign(grown / (grown + 2), x)


@recipe
def log(x: Value) -> Value:
    require(x.dtype == np.float32)
    subnormal = x < 2.0**-126
    bits = np.where(subnormal, x * 2.0**24, x).view(np.int32)
    exponent = (bits - np.float32(math.sqrt(0.5)).view(np.int32)) >> 23
    mantissa = (bits - (exponent << 23)).view(np.float32)
    s = (mantissa - 1) / (mantissa + 1)
    series = s * _polynomial(s * s, [2 / 9, 2 / 7, 2 / 5, 2 / 3, 2])
    n = np.where(subnormal, exponent - 24, exponent).astype(np.float32)
    finite = n.apply("fma", LN2_HIGH, n.apply("fma", LN2_LOW, series))
    special = np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x))
    return np.where((x > 0) & (x < np.inf), finite, special)


def _quarter_turns(size: Value) -> tuple[Value, Value]:
    """A whole n, modulo 4, and an r between -1 and 1, with size = n * pi / 2 + r.

    This is Payne and Hanek's reduction. The mantissa is multiplied by just those 96 bits of 2 / pi that
    give neither whole turns nor too little to matter, so r is accurate however large the argument is.
    """
    require(size.dtype == np.float32)
    bits = size.view(np.uint32)
    mantissa, skipped = (bits & 0x7FFFFF) | 0x800000, (bits >> 23) - 127
    words: list[Value] = list(TWO_OVER_PI_WORDS)
    for bit, kept in ((64, 5), (32, 4)):  # selecting the words is quicker than looking them up
        words = [np.where(skipped & bit != 0, words[at + bit // 32], words[at]) for at in range(kept)]
    high, middle, low = (
        (word << (skipped & 31)) | (following >> 1 >> (~skipped & 31))
        for word, following in itertools.pairwise(words)
    )
    wide = mantissa.astype(np.uint64)
    product = wide * middle + (wide * low >> 32)
    upper, lower = mantissa * high + (product >> 32).astype(np.uint32), product.astype(np.uint32)
    # Of these 64 bits, two count quarter turns. Read as signed, the rest lead to the nearest one.
    coarse, fine = ((upper << 2) | (lower >> 30)).view(np.int32), (lower & (2**30 - 1)).view(np.int32)
    rest = fine.astype(np.float32).apply("fma", 2.0**-30, coarse) * (math.pi / 2**33)
    is_small = size < 1
    return np.where(is_small, 0, (upper + 2**29) >> 30), np.where(is_small, size, rest)


def _sine(x: Value, quarters_ahead: int) -> Value:
    """sin(|x| + quarters_ahead * pi / 2), by Taylor's series of the sine or the cosine."""
    quarters, rest = _quarter_turns(abs(x))
    quarters, square = quarters + quarters_ahead, rest * rest
    sine, cosine = (
        _polynomial(
            square, [(-1) ** (power // 2) / math.factorial(power) for power in range(highest, -1, -2)]
        )
        for highest in (9, 10)
    )
    size = np.where(quarters & 1 == 0, rest * sine, cosine)
    return np.where(np.isfinite(x), np.where(quarters & 2 == 0, size, -size), np.nan)


def _has_sign(x: Value) -> Value:
    """True for -0 too."""
    return x.view(np.int32) < 0


@recipe
def sin(x: Value) -> Value:
    sine = _sine(x, 0)
    return np.where(_has_sign(x), -sine, sine)


@recipe
def cos(x: Value) -> Value:
    return _sine(x, 1)


@recipe
def arctan2(y: Value, x: Value) -> Value:
    """Taylor's series within pi / 8 of an axis or a diagonal, mirrored into the right octant."""
    require(y.dtype == np.float32)
    x = y.trace.lift(x, np.float32)
    rise, run = abs(y), abs(x)
    slope = np.where(rise == run, np.sign(rise), np.minimum(rise, run) / np.maximum(rise, run))
    is_diagonal = slope > math.tan(math.pi / 8)
    near = np.where(is_diagonal, (slope - 1) / (slope + 1), slope)
    angle = near * _polynomial(near * near, [(-1) ** term / (2 * term + 1) for term in reversed(range(8))])
    angle = np.where(is_diagonal, angle + math.pi / 4, angle)
    angle = np.where(rise > run, math.pi / 2 - angle, angle)
    return np.copysign(np.where(_has_sign(x), math.pi - angle, angle), y)


def power(x: Value, y: Value) -> Value:
    """As C's `powf`. It works in float64, so that a result which float32 can hold comes out exactly."""
    require(x.dtype == np.float32)
    y, size = x.trace.lift(y, np.float32), abs(x)
    bits = size.astype(np.float64).view(np.int64)
    exponent = ((bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 32).astype(np.int32) >> 20
    mantissa = (bits - (exponent.astype(np.int64) << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(s * s, [2 / math.log(2) / odd for odd in range(13, 0, -2)])
    log2 = s.apply("fma", series, exponent)
    doublings = np.clip(y * np.where(size == 0, -np.inf, np.where(size < np.inf, log2, size)), -200, 200)
    magic = 1.5 * 2**52 + 1023  # as in `_split_exponential`
    shifted = doublings + magic
    terms = [math.log(2) ** term / math.factorial(term) for term in reversed(range(10))]
    scale = (shifted.view(np.int64) << 52).view(np.float64)
    result = (scale * _polynomial(doublings - (shifted - magic), terms)).astype(np.float32)
    result = np.where((y == 0) | ((size == 1) & ((x == 1) | (y == y))), 1, result)
    is_whole = np.floor(y) == y
    result = np.where(is_whole & (np.floor(y / 2) * 2 != y) & _has_sign(x), -result, result)
    return np.where((x < 0) & (x > -np.inf) & ~is_whole, np.nan, result)


def remainder(x: Value, y: Value) -> Value:
    """Exact, by long division in float64, which holds the product of `y` and a digit of 28 bits."""
    require(x.dtype == np.float32)
    rest, divisor = x.astype(np.float64), x.trace.lift(y, np.float32).astype(np.float64)
    inverse = 1 / divisor
    for bits in range(252, -1, -28):  # a quotient of two float32 values has at most 277 bits
        rest = rest - np.rint(rest * (inverse * 2.0**-bits)) * (divisor * 2.0**bits)
    rest = np.where(np.isinf(divisor) & np.isfinite(x), x, rest)
    rest = np.where((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest)
    return np.copysign(rest, divisor).astype(np.float32)
