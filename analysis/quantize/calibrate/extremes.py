"""From the largest values that calibration saw to the range that will lose the least on other data.

A range that is too wide rounds coarsely, and one that is too narrow clips. The highest of the runs' peaks
are taken to follow a Weibull tail, and the range ends where the two expected errors balance. So it ends
past the largest value if few were seen, and short of a rare outlier if many were.
"""

from typing import NamedTuple

import numpy as np

PEAKS = 16  # how many runs' peaks describe a tail
TAIL_POWER = 1.5  # 1 would be an exponential tail, and 2 a normal one
CLIPPED_TOGETHER = 4  # a peak that is clipped stands for about this many values, its neighbours included
MASK = 1e8  # models write a larger magnitude than this only to mean infinity, as in attention masks
MASK_GAP = 16.0  # after a softmax, nothing is left of a value that is this far below the others
MASK_ALONE = 1000.0  # stands for infinity in a tensor that holds nothing else


class Range(NamedTuple):
    low: float
    high: float


class Extremes:
    """The highest peaks and the lowest troughs of a tensor: of each channel, and last of all together."""

    def __init__(self) -> None:
        self.peaks = np.empty((2, 0, 0), np.float32)  # troughs negated, then peaks; by run; by channel
        self.count = 0  # of values
        self.has_nan = False
        self.masked = [False, False]  # whether minus and plus infinity were seen

    def add(self, values: np.ndarray) -> None:
        """Take in the tensor's values in one run."""
        if not values.size:
            return
        rows = values.reshape(-1, values.shape[-1] if values.ndim else 1)
        ends = _ends(rows)
        if not (np.abs(ends[:, 0, -1]) < MASK).all():
            self.has_nan |= bool(np.isnan(ends).any())
            self.masked = [
                seen or bool((sign * rows >= MASK).any())
                for sign, seen in zip((-1, 1), self.masked, strict=True)
            ]
            ends = _ends(np.where(np.abs(rows) < MASK, rows, 0))
        if self.count and ends.shape[2] != self.peaks.shape[2]:  # its last axis varies, so has no channels
            ends, self.peaks = ends[..., -1:], self.peaks[..., -1:]
        self.peaks = np.concatenate([self.peaks, ends], axis=1) if self.count else ends
        self.count += values.size
        if self.peaks.shape[1] > 2 * PEAKS:
            self.peaks = np.sort(self.peaks, axis=1)[:, -PEAKS - 1 :]

    @property
    def channels(self) -> int:
        return int(self.peaks.shape[2]) - 1

    def seen(self) -> Range:
        below, above = self.peaks[..., -1].max(axis=1).tolist()
        return Range(-below, above)

    def fitted(self, steps: int) -> Range:
        """The best range for the whole tensor, if it is divided into so many steps."""
        below, above = _tail_ends(self.peaks[..., -1:], self.count, steps)[:, 0].tolist()
        gap = MASK_GAP if below + above else MASK_ALONE
        return Range(-below - gap * self.masked[0], above + gap * self.masked[1])

    def fitted_channels(self, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The two ends of each channel's best range. Only the whole tensor's clips what was seen."""
        peaks = self.peaks[..., :-1]
        below, above = np.maximum(_tail_ends(peaks, self.count / self.channels, steps), peaks.max(axis=1))
        low, high = self.fitted(steps)
        return np.clip(-below, low, high), np.clip(above, low, high)


def _ends(rows: np.ndarray) -> np.ndarray:
    # NumPy is slow to reduce along a long axis into a short one, so rows are first taken 64 at a time.
    lines = rows.reshape(-1, rows.shape[1] * int(np.gcd(len(rows), 64)))
    ends = np.stack([-lines.min(axis=0), lines.max(axis=0)]).reshape(2, -1, rows.shape[1]).max(axis=1)
    return np.concatenate([ends, ends.max(axis=1, keepdims=True)], axis=1)[:, None]


def _tail_ends(peaks: np.ndarray, count: float, steps: int) -> np.ndarray:
    """For each side and channel, the end at which a wider range would cost as much as it saves."""
    top = np.sort(peaks.astype(np.float64), axis=1)[:, -PEAKS - 1 :]
    start, largest = top[:, 0], top[:, -1]
    width = np.maximum(largest.sum(axis=0), np.finfo(np.float32).tiny)
    excess = (top - start[:, None]).sum(axis=1)
    # Per unit of added range, each clipped value saves 2 * excess times the share of the tail that is left,
    # and rounding costs count * width / (6 * steps**2). They balance where that share is 1 / odds.
    odds = 12 * steps**2 * CLIPPED_TOGETHER * excess / (count * width)
    powers = _signed_power(top, TAIL_POWER)
    decay = (powers - powers[:, :1]).sum(axis=1) / max(top.shape[1] - 1, 1)
    end = _signed_power(powers[:, 0] + decay * np.log(np.maximum(odds, np.e)), 1 / TAIL_POWER)
    # A value that two runs reach exactly is a hard limit, and a tensor that kept one sign will keep it.
    is_limit = (top == largest[:, None]).sum(axis=1) > 1
    return np.where(is_limit, largest, np.where(largest <= 0, np.minimum(end, 0), end))


def _signed_power(values: np.ndarray, power: float) -> np.ndarray:
    return np.asarray(np.sign(values) * np.abs(values) ** power)
