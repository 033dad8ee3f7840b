"""TFLite Micro's audio front end: from a frame of samples to the logarithms of its bands' energies."""

from functools import cache, partial

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array, Program, Value, lookup
from ..core.attributes import Attributes
from ..core.node import Node
from ..core.registry import register
from ..numerics.fixed_point import nearest_root, top_bit
from ..state import own_state

GAIN_TABLE_SIZE = 125  # 2 single values, then 4 for each further bit of a uint32, less the last padding
LN_2 = 45426  # with 16 fraction bits


def prepare_vector(node: Node, source: DTypeLike, result: DTypeLike) -> Attributes:
    """For an operator that maps a vector to another of its length."""
    node.expect(node.input(0), source, rank=1)
    node.define(node.input(0).shape, result)
    return Attributes(node)


def prepare_window(node: Node) -> int:
    x, weights = node.inputs
    node.expect(x, np.int16)
    node.expect(weights, np.int16, rank=1)
    node.require(weights.size and x.size % weights.size == 0, f"{x} is not whole windows of {weights}")
    node.define(x.shape, np.int16)
    return Attributes(node).integer("shift", high=31)


@register("SignalWindow", prepare_window, inputs=2)
def eval_window(node: Node, program: Program, shift: int) -> None:
    x, weights = node.inputs
    program.map(
        lambda sample, weight: np.clip(sample.astype(np.int32) * weight >> shift, -32768, 32767),
        *(x.view.reshape(-1, weights.size), weights.view),
        out=node.output.view.reshape(-1, weights.size),
    )


def prepare_auto_scale(node: Node) -> None:
    prepare_vector(node, np.int16, np.int16)
    node.define([], np.int32, output=1)


@register("SignalFftAutoScale", prepare_auto_scale, inputs=1, outputs=2)
def eval_auto_scale(node: Node, program: Program, _: None) -> None:
    """Shift the samples left as far as the loudest allows."""
    x, (scaled, bits) = node.input(0).view, (output.view for output in node.outputs)
    peak = program.reduce(np.maximum, program.map(lambda x: np.abs(x.astype(np.int32)), x), [0])
    program.map(lambda peak: np.where(peak > 0, np.maximum(14 - top_bit(peak), 0), 0), peak, out=bits)
    program.map(lambda x, bits: x.astype(np.int32) << bits, x, bits, out=scaled)


def prepare_energy(node: Node) -> slice:
    x, options = node.input(0), Attributes(node)
    node.expect(x, np.int16, rank=1)
    node.require(x.size % 2 == 0, f"{x} must hold pairs of a real and an imaginary part")
    end = options.integer("end_index", high=x.size // 2)
    declared = node.output.shape  # Micro keeps any length that has room for the bins
    node.define(declared if len(declared) == 1 and declared[0] >= end else [x.size // 2], np.uint32)
    return slice(options.integer("start_index", high=end), end)


@register("SignalEnergy", prepare_energy, inputs=1)
def eval_energy(node: Node, program: Program, bins: slice) -> None:
    def energy(real: Value, imaginary: Value) -> Value:
        return real.astype(np.int32) * real + imaginary.astype(np.int32) * imaginary

    spectrum, out = node.input(0).view.reshape(-1, 2)[bins], node.output.view
    program.fill(out, 0)
    program.map(energy, spectrum[:, 0], spectrum[:, 1], out=out[bins])


def prepare_filter_bank(node: Node) -> tuple[Array, Array]:
    """Gives each channel's first bin and weights. A band rises into one channel and falls into the next."""
    x, *tables = node.inputs
    node.expect(x, np.uint32, rank=1)
    for table in tables:
        node.expect(table, np.int16, rank=1)
    channels = Attributes(node).integer("num_channels", high=min(table.size for table in tables[2:]) - 1)
    node.define([channels], np.uint64)
    node.context.limits.check_memory(8 * (channels + 2) * x.size, "its matrix of filters")
    weights, unweights, *layout = (node.value(table) for table in tables)
    filters = np.zeros((channels + 2, x.size), np.int64)
    bands = zip(*(table[: channels + 1].tolist() for table in layout), strict=True)
    for band, (first_bin, first, width) in enumerate(bands):
        room = min(x.size - first_bin, weights.size - first, unweights.size - first)
        is_inside = min(first_bin, first, width) >= 0 and width <= room
        node.require(is_inside, f"band {band} lies outside {x} or the weights")
        for channel, slope in enumerate((weights, unweights), band):
            filters[channel, first_bin : first_bin + width] += slope[first : first + width]
    filters = filters[1:-1]
    used = [np.flatnonzero(row) if row.any() else [0] for row in filters]
    width = min(max((bins[-1] + 1 - bins[0] for bins in used), default=1), x.size)
    starts = np.array([min(bins[0], x.size - width) for bins in used], np.int32)[:, None]
    filters = np.take_along_axis(filters, starts + np.arange(width), axis=1)
    return starts, filters.astype(np.int16 if np.abs(filters).max(initial=0) < 2**15 else np.int32)


@register("SignalFilterBank", prepare_filter_bank, inputs=6)
def eval_filter_bank(node: Node, program: Program, plan: tuple[Array, Array]) -> None:
    starts, filters = plan
    energies = program.take(node.input(0).view[None], 1, starts, "{} is not a bin", size=filters.shape[1])
    program.copy(program.contract(energies, filters, 1, np.int64), node.output.view)


def prepare_square_root(node: Node) -> None:
    prepare_vector(node, np.uint64, np.uint32)
    node.expect(node.input(1), np.int32, rank=0)


@register("SignalFilterBankSquareRoot", prepare_square_root, inputs=2)
def eval_square_root(node: Node, program: Program, _: None) -> None:
    def scaled_root(x: Value, bits: Value) -> Value:
        largest = np.where(x >> 32 == 0, np.int64(2**16 - 1), np.int64(2**32 - 1))
        return np.minimum(nearest_root(x), largest).astype(np.uint32) >> bits.astype(np.uint32)

    x, bits = node.inputs
    program.check(
        lambda bits: (bits >= 0) & (bits < 32), bits.view, message=f"{bits} is {{}}, outside 0 to 31"
    )
    program.map(scaled_root, x.view, bits.view, out=node.output.view)


def prepare_subtraction(node: Node) -> Attributes:
    node.define(node.input(0).shape, np.uint32, output=1)
    options = prepare_vector(node, np.uint32, np.uint32)
    options.integer("num_channels", node.output.size, node.output.size)
    return options


@register("SignalFilterBankSpectralSubtraction", prepare_subtraction, inputs=1, outputs=2, stateful=True)
def eval_subtraction(node: Node, program: Program, options: Attributes) -> None:
    """Track each channel's noise with a low-pass filter, and take it away."""
    x, (cleaned, estimate) = node.input(0).view, (output.view for output in node.outputs)
    headroom = options.integer("smoothing_bits", high=31)
    bits = options.integer("spectral_subtraction_bits", high=31)
    least, clamping = options.integer("min_signal_remaining"), options.flag("clamping")
    gains = (  # odd channels have their own
        np.resize(np.array([options.integer(name), options.integer(f"alternate_{name}")], np.uint64), x.size)
        for name in ("smoothing", "one_minus_smoothing")
    )

    def track(x: Value, noise: Value, new_gain: Value, old_gain: Value) -> Value:
        noise = (((x << headroom) * new_gain + noise * old_gain) >> bits).astype(np.uint32)
        return np.minimum(noise, x << headroom) if clamping else noise

    def subtract(x: Value, noise: Value) -> Value:
        floor = (x.astype(np.uint64) * least >> bits).astype(np.uint32)
        return np.maximum((np.maximum(x << headroom, noise) - noise) >> headroom, floor)

    noise = own_state(node, "noise", x.shape, np.uint32)
    program.map(track, x, noise, *gains, out=estimate)
    program.copy(estimate, noise)
    program.map(subtract, x, estimate, out=cleaned)


def _split(x: Value, bits: int) -> tuple[Value, Value]:
    """The position of a uint32's highest bit, and the `bits` bits that follow it."""
    octave = top_bit(x)
    return octave.astype(np.int32), ((x << (31 - octave) >> (31 - bits)) & (2**bits - 1)).astype(np.int32)


def prepare_pcan(node: Node) -> Array:
    x, noise, table = node.inputs
    prepare_vector(node, np.uint32, np.uint32)
    node.expect(noise, np.uint32)
    node.require(noise.shape == x.shape, f"{noise} must have the shape of {x}")
    node.expect(table, np.int16, rank=1)
    node.require(table.size >= GAIN_TABLE_SIZE, f"{table} needs {GAIN_TABLE_SIZE} values")
    return node.value(table).astype(np.int32)


@register("SignalPCAN", prepare_pcan, inputs=3)
def eval_pcan(node: Node, program: Program, table: Array) -> None:
    """Per-channel amplitude normalization. The table has a parabola of gains for each octave of noise."""
    shift = Attributes(node).integer("snr_shift", high=63)

    def normalize(x: Value, noise: Value) -> Value:
        octave, fraction = _split(noise, 10)
        base, slope, curve = (lookup(table, 4 * octave - 2 + term) for term in range(3))
        gain = base + ((((curve * fraction >> 5) + (slope << 5)) * fraction + (1 << 14)) >> 15)
        gain = np.where(noise <= 2, lookup(table, noise.astype(np.int32)), gain).astype(np.int16)
        ratio = (x.astype(np.uint64) * gain.astype(np.uint32) >> shift).astype(np.uint32)
        return np.where(ratio < 1 << 13, ratio * ratio >> 20, (ratio >> 6) - 64)

    program.map(normalize, node.input(0).view, node.input(1).view, out=node.output.view)


@cache
def _log_corrections() -> Array:
    """log2(1 + f) - f with 16 fraction bits, at 128 steps of f."""
    fractions = np.arange(129) / 128
    corrections: Array = np.round(65536 * (np.log2(1 + fractions) - fractions)).astype(np.int32)
    return corrections


@register("SignalFilterBankLog", partial(prepare_vector, source=np.uint32, result=np.int16), inputs=1)
def eval_log(node: Node, program: Program, options: Attributes) -> None:
    correction, scale = options.integer("input_correction_bits", high=31), options.integer("output_scale")

    def logarithm(x: Value) -> Value:
        octave, fraction = _split(x << correction, 16)
        left, right = (lookup(_log_corrections(), (fraction >> 9) + side) for side in range(2))
        log2 = (octave << 16) + fraction + left + ((right - left) * (fraction & 511) >> 16)
        natural = ((log2.astype(np.int64) * LN_2 + 32768) >> 16).astype(np.uint32)
        return np.minimum((natural * scale + 32768) >> 16, 32767)

    program.map(logarithm, node.input(0).view, out=node.output.view)
