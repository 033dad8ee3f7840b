"""AudioSpectrogram and Mfcc: the float front end of TensorFlow's speech command models."""

import numpy as np

from ...backends import Array, Program, View
from ..core.attributes import Attributes
from ..core.node import Node
from ..core.registry import register
from .float_fft import real_to_spectrum


def prepare_spectrogram(node: Node) -> View:
    """Gives the samples as [channels, frames, window]."""
    x, options = node.input(0), Attributes(node)
    node.expect(x, np.float32, rank=2)
    window, stride = options.integer("window_size", 2), options.integer("stride", 1)
    frames = max((x.shape[0] - window) // stride + 1, 0)
    node.define([x.shape[1], frames, (1 << (window - 1).bit_length()) // 2 + 1], np.float32)
    return x.view.transpose(1, 0).windows(1, frames, window, stride)


@register("AudioSpectrogram", prepare_spectrogram, inputs=1)
def eval_spectrogram(node: Node, program: Program, frames: View) -> None:
    out, squared = node.output.view, Attributes(node).flag("magnitude_squared")
    if not out.size:
        return
    weighted = program.map(np.multiply, frames, np.hanning(frames.shape[-1] + 1)[:-1])
    bins, finish = out.shape[-1], np.positive if squared else np.sqrt
    parts = real_to_spectrum(program, weighted.reshape(-1, frames.shape[-1]), 2 * bins - 2, np.float64)
    real, imaginary = (parts[part].transpose(1, 0) for part in range(2))
    program.map(lambda re, im: finish(re * re + im * im), real, imaginary, out=out.reshape(-1, bins))


def _mel(hertz: Array | int) -> Array:
    return np.asarray(1127 * np.log1p(hertz / 700))


def prepare_mfcc(node: Node) -> tuple[Array, Array]:
    """Gives the triangular filters as [channels, bins], and the cosines as [coefficients, channels]."""
    (x, rate), options = node.inputs, Attributes(node)
    node.expect(x, np.float32, rank=3)
    (hertz,), bins = node.integers(rate, 1), x.shape[2]
    node.require(hertz > 0 and bins > 1, f"{x} has {bins} bins at {hertz} Hz, but needs two and a rate")
    low = options.integer("lower_frequency_limit")
    high = options.integer("upper_frequency_limit", low + 1)
    channels = options.integer("filterbank_channel_count", 1)
    count = options.integer("dct_coefficient_count", 1, channels)
    node.define([*x.shape[:2], count], np.float32)
    node.context.reserve(32 * channels * (bins + count), "its filters")
    width, places = hertz / 2 / (bins - 1), np.arange(bins)
    first, last = int(1.5 + low / width), int(high / width)
    node.require(last < bins, f"its option upper_frequency_limit is {high}, above half of {hertz} Hz")
    steps = (_mel(places * width) - _mel(low)) / (_mel(high) - _mel(low)) * (channels + 1)
    filters = np.maximum(1 - abs(steps - np.arange(1, channels + 1)[:, None]), 0)
    angles = np.outer(np.arange(count), np.arange(channels) + 0.5) * np.pi / channels
    return filters * ((first <= places) & (places <= last)), np.sqrt(2 / channels) * np.cos(angles)


@register("Mfcc", prepare_mfcc, inputs=2)
def eval_mfcc(node: Node, program: Program, matrices: tuple[Array, Array]) -> None:
    filters, cosines = (matrix.astype(np.float32) for matrix in matrices)
    bands = program.contract(program.map(np.sqrt, node.input(0).view)[..., None, :], filters, 1, np.float32)
    levels = program.map(lambda band: np.log(np.maximum(band, 1e-12)), bands)
    node.output.assign(program, program.contract(levels[..., None, :], cosines, 1, np.float32))
