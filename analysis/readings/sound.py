"""An output that is sound, joined from its windows and written as it comes."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile

from ...schema import write_atomically
from ..data.arrays import PIECE_BYTES
from ..data.ports import Port, long_axes
from ..data.preparation import Preparation
from ..data.sound import MAX_CHANNELS
from ..data.windows import WindowTiming


def write_sound(
    path: Path,
    ports: list[Port],
    windows: Iterator[list[np.ndarray]],
    timing: WindowTiming | None,
    preparation: Preparation,
) -> list[str]:
    """Write the first output that is sound as 16-bit PCM, and say how."""
    first = next(windows)
    position = _find_sound(first, timing)
    port = ports[position]
    if not (rate := port.metadata.sample_rate or (timing.rate if timing else preparation.rate)):
        raise ValueError("the sound's sample rate is unknown: give --rate")
    blocks: Iterable[np.ndarray] = (_samples(x[position], port, preparation) for x in chain([first], windows))
    length, channels = _samples(first[position], port, preparation).shape
    if timing:
        blocks = _cut(_overlap(blocks, timing.hop) if length != timing.hop else blocks, timing.total)
    clipped = 0
    with tempfile.TemporaryFile() as draft:
        with soundfile.SoundFile(draft, "w", max(round(rate), 1), channels, "PCM_16", format="WAV") as sound:
            for block in blocks:
                clipped += int(np.count_nonzero(~(abs(block) <= 1)))
                codes = np.rint(np.nan_to_num(block).clip(-1, 1) * 32768)
                sound.write(codes.clip(max=32767).astype(np.int16))
            notes = [f"output '{port.name}' written as {sound.frames / rate:.2f} s of sound at {rate:g} Hz"]
        draft.seek(0)
        write_atomically(path, iter(partial(draft.read, PIECE_BYTES), b""))
    if clipped:
        notes.append(f"warning: {clipped} samples were NaN, or were clipped to -1..1")
    return notes


def _find_sound(outputs: list[np.ndarray], timing: WindowTiming | None) -> int:
    """Sound has one long axis. From a recording, that is as long as a window or as the hop."""
    for position, values in enumerate(outputs):
        *channels, length = sorted(long_axes(values.shape)) or [1]
        is_long = length in timing[:2] if timing else length > MAX_CHANNELS
        if is_long and len(channels) < 2 and sum(channels) <= MAX_CHANNELS and values.dtype.kind in "iuf":
            return position
    wanted = f" of {timing.length} or {timing.hop} samples" if timing else ""
    raise ValueError(f"no output is shaped like sound{wanted}: {[list(x.shape) for x in outputs]}")


def _samples(values: np.ndarray, port: Port, preparation: Preparation) -> np.ndarray:
    """Samples of -1..1 by channel, undoing the scaling that input sound is given."""
    samples = port.decode(values).astype(float)
    if preparation.pixel_range:
        low, high = preparation.pixel_range
        samples = (samples - low) * 2 / (high - low) - 1
    elif values.dtype.kind in "iu" and (preparation.raw or not port.quantization):
        limits = np.iinfo(values.dtype)
        samples = values / 2.0 ** (min(limits.bits, 32) - 1) - (0 if limits.min else 1)
    elif preparation.raw:
        samples /= 32768
    return np.moveaxis(samples, int(np.argmax(values.shape)), 0).reshape(max(values.shape), -1)


def _overlap(windows: Iterable[np.ndarray], hop: int) -> Iterator[np.ndarray]:
    """Windows laid `hop` apart: their mean where they overlap, and silence in any gap."""
    held = np.zeros((0, 1))  # sums, with the number of their terms as a last column
    for window in windows:
        sums = np.zeros((max(len(window), hop), window.shape[1] + 1))
        sums[: len(window)] = np.pad(window, ((0, 0), (0, 1)), constant_values=1)
        sums[: len(held)] += held
        yield sums[:hop, :-1] / np.maximum(sums[:hop, -1:], 1)
        held = sums[hop:]
    yield held[:, :-1] / held[:, -1:]


def _cut(blocks: Iterable[np.ndarray], total: int) -> Iterator[np.ndarray]:
    """The first `total` samples. Any after those come from the silence that filled the last window."""
    for block in blocks:
        yield block[: max(total, 0)]
        total -= len(block)
