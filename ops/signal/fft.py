"""Fourier transforms of real data: RFFT2D, SignalRfft and SignalIrfft."""

from functools import partial

import numpy as np

from ...backends import Program, View
from ..core.attributes import Attributes
from ..core.node import Node
from ..core.registry import register
from ..numerics.layout import complex_parts, pad
from . import float_fft
from .fixed_fft import FixedFft


def prepare_rfft2d(node: Node) -> list[int]:
    x, lengths = node.inputs
    node.expect(x, np.float32)
    node.require(x.ndim >= 2, f"{x} has rank {x.ndim}, but needs at least 2")
    height, width = sizes = node.integers(lengths, 2)
    node.require(min(sizes) > 0, f"{lengths} holds {sizes}, but lengths must be positive")
    node.context.limits.check_memory(64 * max(sizes), "its table of twiddle factors")
    node.define([*x.shape[:-2], height, width // 2 + 1], np.complex64)
    return sizes


@register("RFFT2D", prepare_rfft2d, inputs=2, output_types=("COMPLEX64",))
def eval_rfft2d(node: Node, program: Program, sizes: list[int]) -> None:
    """In float64, as LiteRT: quiet bins would otherwise drown in the rounding of loud ones."""
    x, out, (height, width) = node.input(0).view, node.output.view, sizes
    if not x.size:
        program.fill(out, 0)
        return
    images = x.reshape(-1, *x.shape[-2:])[:, :height]
    batch, rows, bins = *images.shape[:2], out.shape[-1]
    by_rows = images if rows == x.shape[-2] else program.copy(images)
    spectra = float_fft.real_to_spectrum(program, _rows(by_rows), width, np.float64)
    spectra = spectra.reshape(2, bins, batch, rows).transpose(0, 3, 2, 1)
    if height > 1:
        columns = View.scratch((2, height, batch, bins), np.float64)
        pad(program, spectra, [(0, 0), (0, height - rows), (0, 0), (0, 0)], np.float64(0), columns)
        spectra = float_fft.transform(program, columns.reshape(2, height, -1)).reshape(*columns.shape)
    program.copy(spectra.transpose(2, 1, 3, 0), complex_parts(out.reshape(batch, height, bins)))


def prepare_signal_fft(node: Node, inverse: bool) -> int:
    """A spectrum holds `length / 2 + 1` bins, each a real and an imaginary part."""
    x, length = node.input(0), Attributes(node).integer("fft_length", 2)
    node.expect(x, np.float32, np.int16, np.int32)
    node.require(length % 2 == 0, f"its option fft_length is {length}, but must be even")
    fits = x.ndim and (x.shape[-1] == length + 2 if inverse else 0 < x.shape[-1] <= length)
    node.require(fits, f"{x} has shape {list(x.shape)}, which does not fit an FFT of length {length}")
    node.context.limits.check_memory(64 * length, "its table of twiddle factors")
    node.define([*x.shape[:-1], length if inverse else length + 2], x.dtype)
    return length


def _rows(view: View) -> View:
    return view.reshape(-1, view.shape[-1])


def _pairs(rows: View) -> View:
    return rows.reshape(rows.shape[0], rows.shape[1] // 2, 2).transpose(2, 1, 0)


@register("SignalRfft", partial(prepare_signal_fft, inverse=False), inputs=1)
def eval_rfft(node: Node, program: Program, length: int) -> None:
    x, out = _rows(node.input(0).view), _rows(node.output.view)
    if x.dtype == np.float32:
        program.copy(float_fft.real_to_spectrum(program, x, length, np.float32), _pairs(out))
    else:
        padded = pad(program, x, [(0, 0), (0, length - x.shape[1])], x.dtype.type(0))
        FixedFft(program, x.dtype, inverse=False).real_to_spectrum(padded, out)


@register("SignalIrfft", partial(prepare_signal_fft, inverse=True), inputs=1)
def eval_irfft(node: Node, program: Program, length: int) -> None:
    x, out = _rows(node.input(0).view), _rows(node.output.view)
    if x.dtype == np.float32:
        program.copy(float_fft.spectrum_to_real(program, _pairs(x)), _pairs(out))
    else:
        FixedFft(program, x.dtype, inverse=True).spectrum_to_real(x, out)
