"""The sum of two 8-bit tensors with one rescaling, where TFLite has three, and with the same answers.

There are only 65,536 pairs of codes. So integer weights for the two can be fitted, and proved right on all.
"""

import itertools
import math

import numpy as np

from ...backends import Array, Formula, Value
from ..core.tensor import Tensor
from .quantization import CodeLimits, centred, max_centred

NUDGES = 0, 1, -1, 2, -2, 3, -3  # that are tried on each weight
FEWEST_BITS, MOST_BITS = 14, 26  # of a weighted sum's fraction
DOUBT = 4096
"""A weighted sum this far from a rounding threshold is on the same side of it as TFLite's.

Rounding the weights moves it by at most 255, TFLite's own roundings by under 150, and nudges by 1,530.
"""


def fitted_sum(
    exact: Formula, a: Tensor, b: Tensor, ratios: tuple[float, float], codes: CodeLimits
) -> Formula:
    """`exact` rounds `ratios[0] * a + ratios[1] * b`. Gives a cheaper equal of it, or else itself."""
    largest = max_centred(a) * abs(ratios[0]) + max_centred(b) * abs(ratios[1])
    bits = min(31 - math.frexp(largest + 1)[1], MOST_BITS)
    if bits < FEWEST_BITS:
        return exact
    (zero_point, low, high), half = codes, 1 << bits - 1
    first, second = (round(math.ldexp(ratio, bits)) for ratio in ratios)
    left, right = (np.arange(256).astype(x.dtype) for x in (a, b))
    left_zero, right_zero = a.zero_point, b.zero_point
    # Only the pairs whose sum is within DOUBT of a threshold need to be checked.
    sums = np.add.outer(centred(left, left_zero) * first + half + DOUBT, centred(right, right_zero) * second)
    rows, columns = np.divmod(np.flatnonzero(sums & (2 * half - 1) < 2 * DOUBT), 256)
    left, right = left[rows], right[columns]
    answers = exact(left, right).astype(np.int64) - zero_point
    above_low, below_high = answers > low - zero_point, answers < high - zero_point

    for more_left, more_right in itertools.product(NUDGES, NUDGES):
        weights = first + more_left, second + more_right
        sums = centred(left, left_zero) * weights[0] + centred(right, right_zero) * weights[1]
        least, most = _offsets((answers << bits) - sums, above_low, below_high, half)
        if least <= most:
            offset = least - left_zero * weights[0] - right_zero * weights[1]
            return _weighted(weights, offset, bits, codes)
    return exact


def _offsets(lowest: Array, above_low: Array, below_high: Array, half: int) -> tuple[int, int]:
    """The range of offsets that give every answer. `lowest` is the least that gives each."""
    least = lowest[above_low].max(initial=half - DOUBT // 2)
    most = (lowest[below_high] + 2 * half - 1).min(initial=half + DOUBT // 2)
    return int(least), int(most)


def _weighted(weights: tuple[int, int], offset: int, bits: int, codes: CodeLimits) -> Formula:
    """The products may wrap, but their sum with the offset does not."""
    zero_point, low, high = codes
    first, second, start = np.array([*weights, offset]).astype(np.int32)

    def formula(a: Value, b: Value) -> Value:
        total = a.astype(np.int32) * first + b.astype(np.int32) * second + start
        return np.clip(total >> bits, low - zero_point, high - zero_point) + zero_point

    return formula
