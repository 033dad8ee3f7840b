"""The float FFT, by Stockham's method: each stage is a map that leaves its results in order.

Complex values are views by [part, point, row], where part 0 is real and 1 imaginary. The rows come last,
so that every stage has long runs of like work.
"""

import numpy as np

from ...backends import Array, DType, Program, Value, View
from ..core.node import UnsupportedError
from ..numerics.layout import pad

LARGEST_RADIX = 127  # a stage has a step and a table for each of its inputs


def _radices(length: int) -> list[int]:
    found, rest = [], length
    for radix in range(2, LARGEST_RADIX + 1):
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    if rest > 1:
        raise UnsupportedError(f"an FFT whose length has the factor {rest}; pad it to a power of two")
    return found


def _twiddles(turns: Array, dtype: DType, gain: float = 1) -> tuple[Array, Array]:
    """What complex values, and the same with their parts swapped, are multiplied by to rotate them."""
    cosine, sine = (function(2 * np.pi * (turns[..., None] % 1)) for function in (np.cos, np.sin))
    cosine, sine = (np.where(abs(wave) < 1e-15, 0, gain * wave).astype(dtype) for wave in (cosine, sine))
    return cosine, np.stack([-sine, sine])


def _add_rotated(total: Value, x: Value, swapped: Value, cosine: Value, sine: Value) -> Value:
    return total + x * cosine + swapped * sine


def transform(program: Program, x: View, direction: int = -1) -> View:
    """Each stage joins `radix` transforms of `size` points, of interleaved samples, into one."""
    (_, length, rows), size = x.shape, 1
    for radix in _radices(length):
        inputs = x.reshape(2, radix, length // (size * radix), 1, size, rows)
        turns = direction * np.arange(radix * size).reshape(1, radix, size) / (radix * size)
        total = inputs[:, 0]
        for index in range(1, radix):
            term = inputs[:, index]
            total = program.map(_add_rotated, total, term, term[::-1], *_twiddles(index * turns, x.dtype))
        x, size = total.reshape(2, length, rows), size * radix
    return x


def _untangle(program: Program, x: View, direction: int, gain: float) -> View:
    """Mix bin k with the conjugate of bin -k. It converts a packed spectrum to a real one, and back."""

    def mix(a: Value, b: Value, other_a: Value, other_b: Value, flip: Value, cos: Value, sin: Value) -> Value:
        return _add_rotated((a + b * flip) * gain, a - b * flip, other_a + other_b * flip, cos, sin)

    turns = direction * (np.linspace(0, 0.5, x.shape[1]) + 0.25)
    flip, mirrored = np.array([1, -1], x.dtype)[:, None, None], x[:, ::-1]
    return program.map(mix, x, mirrored, x[::-1], mirrored[::-1], flip, *_twiddles(turns, x.dtype, gain))


def real_to_spectrum(program: Program, x: View, length: int, dtype: type[np.floating]) -> View:
    """The first `length // 2 + 1` bins of real rows, which are cropped or padded to that length."""
    samples, rows = View.scratch((length, x.shape[0]), dtype), x.shape[0]
    pad(program, x[:, :length].transpose(1, 0), [(0, max(length - x.shape[1], 0)), (0, 0)], dtype(0), samples)
    if length % 2:
        whole = transform(program, pad(program, samples[None], [(0, 1), (0, 0), (0, 0)], dtype(0)))
        return whole[:, : length // 2 + 1]
    # Pairs of samples are transformed as complex values, which halves the work.
    packed = transform(program, samples.reshape(length // 2, 2, rows).transpose(1, 0, 2))
    return _untangle(program, pad(program, packed, [(0, 0), (0, 1), (0, 0)], packed[:, :1]), -1, 0.5)


def spectrum_to_real(program: Program, x: View) -> View:
    """The inverse, as [sample in its pair, pair, row]. The first and last bins are taken to be real."""
    spectrum, half = View.scratch(x.shape, x.dtype), x.shape[1] - 1
    program.copy(x[0], spectrum[0])
    pad(program, x[1, 1:-1], [(1, 1), (0, 0)], x.dtype.type(0), spectrum[1])
    return transform(program, _untangle(program, spectrum, 1, 0.5 / half)[:, :-1], 1)
