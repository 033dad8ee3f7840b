"""The int16 and int32 real FFT, rounding at the same places as TFLite Micro's (KISS FFT).

Complex values are views by [row, part, ...], where part 0 is real and 1 imaginary. Each stage of radix r
divides by r, so nothing overflows, and takes two maps: one applies the twiddle factors, and one adds.
"""

import numpy as np

from ...backends import Array, DType, Program, Value, View
from ..core.node import UnsupportedError


def radices(length: int) -> list[int]:
    """The stages' radices, in the order that they run."""
    found, rest = [], length
    for radix in (4, 2, 3, 5):
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    if rest > 1:
        raise UnsupportedError(f"an integer FFT of length {2 * length}; use one with no prime factor over 5")
    return found[::-1] or [1]


def _parts(interleaved: View) -> View:
    rows, width = interleaved.shape
    return interleaved.reshape(rows, width // 2, 2).transpose(0, 2, 1)


class FixedFft:
    def __init__(self, program: Program, dtype: DType, inverse: bool) -> None:
        self.program, self.dtype, self.direction = program, dtype, 1 if inverse else -1
        self.bits = 8 * dtype.itemsize - 1
        self.one = 1 << self.bits
        self.wide = np.dtype(f"i{2 * dtype.itemsize}")

    def real_to_spectrum(self, x: View, out: View) -> None:
        """Transform pairs of samples as complex values, then separate the two spectra."""
        packed, spectrum = self._transform(_parts(x)), _parts(out)
        self._untangle(packed, spectrum)
        first, ends = packed[:, :, :1], spectrum[:, :, :: packed.shape[2]]
        self.program.map(
            lambda real, imaginary, sign: self._divide(real, 2) + sign * self._divide(imaginary, 2),
            *(first[:, 0], first[:, 1], np.array([1, -1], self.wide)),
            out=ends[:, 0],
        )
        self.program.fill(ends[:, 1], 0)

    def spectrum_to_real(self, x: View, out: View) -> None:
        spectrum = _parts(x)
        packed = View.scratch(_parts(out).shape, self.dtype)
        self._untangle(spectrum[:, :, :-1], packed)
        self.program.map(
            lambda first, last, sign: self._divide(first + sign * last, 2),
            *(spectrum[:, :1, 0], spectrum[:, :1, -1], np.array([1, -1], self.dtype)),
            out=packed[:, :, 0],
        )
        self.program.copy(self._transform(packed), _parts(out))

    def _round(self, product: Value) -> Value:
        return (product + (self.one >> 1)) >> self.bits

    def _divide(self, x: Value, divisor: int) -> Value:
        return self._round(x.astype(self.wide) * ((self.one - 1) // divisor))

    def _unit(self, phase: Array) -> Array:
        """The cosine and sine, stacked, in fixed point: 1.0 is the largest code."""
        waves = np.stack([np.cos(self.direction * phase), np.sin(self.direction * phase)])
        return np.asarray(np.floor(0.5 + (self.one - 1) * waves), self.wide)

    def _rotate(self, x: View, twiddles: Array, divisor: int | None = None) -> View:
        """The complex product, rounded once; `x` is first divided if there is a divisor."""

        def product(real: Value, imaginary: Value, by_real: Value, by_imaginary: Value) -> Value:
            if divisor:
                real, imaginary = self._divide(real, divisor), self._divide(imaginary, divisor)
            return self._round(real * by_real + imaginary * by_imaginary).astype(self.dtype)

        return self.program.map(product, x[:, :1], x[:, 1:], twiddles, np.stack([-twiddles[1], twiddles[0]]))

    def _transform(self, x: View) -> View:
        """Each stage joins `radix` transforms of `size` points, of interleaved samples, into one."""
        rows, _, length = x.shape
        size = 1
        for radix in radices(length):
            groups = length // (size * radix)
            steps = np.arange(radix)[:, None, None] * np.arange(size) * groups
            twiddles = self._unit(2 * np.pi * steps / length)
            twiddles[0, 0] = self.one  # the first of a butterfly's inputs has no twiddle factor
            turned = self._rotate(x.reshape(rows, 2, radix, groups, size), twiddles, radix)
            x = self._butterflies(turned, length).reshape(rows, 2, length)
            size *= radix
        return x

    def _butterflies(self, x: View, length: int) -> View:
        """From [row, part, input, group, point] to [row, part, group, output, point]."""
        radix = x.shape[2]
        inputs = [x[:, :, index, :, None] for index in range(radix)]
        outputs = np.arange(radix)[:, None]
        total = inputs[0]
        if radix % 2 == 0:
            signs = (1 - 2 * (outputs % 2)).astype(self.dtype)
            total = self.program.map(lambda a, b, sign: a + sign * b, total, inputs[radix // 2], signs)
        for index in range(1, (radix + 1) // 2):  # inputs `index` and `-index` have conjugate factors
            steps = outputs * index % radix
            phase = 2 * np.pi * (np.minimum(steps, radix - steps) * (length // radix)) / length
            factors, exact = self._unit(phase), np.stack([np.cos(phase), self.direction * np.sin(phase)])
            is_shift = np.isclose(2 * exact, np.round(2 * exact))
            cosine, sine = np.where(is_shift, np.round(exact * self.one).astype(self.wide), factors)
            signs = np.where(2 * steps > radix, -1, 1) * np.array([-1, 1])[:, None, None, None]
            pair = inputs[index], inputs[-index]
            swapped = [view[:, ::-1] for view in pair]
            total = self.program.map(
                self._add_pair, total, *pair, *swapped, cosine, sine, signs.astype(self.wide)
            )
        return total

    def _add_pair(self, total: Value, *operands: Value) -> Value:
        a, b, other_a, other_b, cos, sin, sign = operands
        total = total + self._round((a + b) * cos) + sign * self._round((other_a - other_b) * sin)
        return total.astype(self.dtype)

    def _untangle(self, x: View, out: View) -> None:
        """Mix bin k with the conjugate of bin -k, for all but bin 0: it converts packed to real, and back."""
        length = x.shape[2]
        half, halving = length // 2, int(self.direction < 0)
        conjugate = np.array([[1], [-1]], self.dtype)
        low, high = x[:, :, 1 : half + 1], x[:, :, : -half - 1 : -1]

        def mixed(sign: int) -> View:
            def formula(a: Value, b: Value, flip: Value) -> Value:
                return (self._divide(a, 2) + sign * self._divide(b * flip, 2)).astype(self.dtype)

            return self.program.map(formula, low, high, conjugate)

        def joined(even: Value, odd: Value, even_sign: Value, odd_sign: Value) -> Value:
            return (even.astype(np.int32) * even_sign + odd.astype(np.int32) * odd_sign) >> halving

        twiddles = self._unit(np.pi * (np.arange(1, half + 1) / length + 0.5))
        even, odd = mixed(1), self._rotate(mixed(-1), twiddles)
        self.program.map(joined, even, odd, np.int32(1), np.int32(1), out=out[:, :, 1 : half + 1])
        upper_bins = out[:, :, :length][:, :, : -half - 1 : -1]
        self.program.map(joined, even, odd, conjugate, -conjugate, out=upper_bins)
