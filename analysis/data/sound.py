"""Sound to tensors: mixed, resampled and cut into windows, by way of a feature model if there is one."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from ...interpreter import Interpreter
from .arrays import MAX_INPUT_BYTES, decoding
from .c_arrays import open_model
from .ports import Port, find_ports
from .preparation import OptionError, Preparation

MAX_CHANNELS = 8
FRONTEND_RATE = 16_000  # that of TFLite Micro's audio front end, whose file does not state it


class SoundReader:
    """Fits sound to one input. The number of `files` to expect decides if compiling the front end pays."""

    def __init__(self, port: Port, preparation: Preparation, backend: str, files: int) -> None:
        self.port, self.preparation, self.backend, self.files = port, preparation, backend, files
        self.frontend: Interpreter | None = None  # made when the first sound shows how much work there is
        self.sound_input = port
        if preparation.frontend:
            inputs, outputs = find_ports(open_model(preparation.frontend))
            if len(inputs) != 1 or len(outputs) != 1:
                raise OptionError("a front end must have one input and one output")
            self.sound_input, self.features = inputs[0], outputs[0]
        self.length, self.channels, self.channels_first = _sound_layout(self.sound_input)
        assumed_rate = FRONTEND_RATE if preparation.frontend else 0
        self.rate = preparation.rate or self.sound_input.metadata.sample_rate or assumed_rate
        self.first_rate = 0  # of the files, which must all agree if the model's rate is unknown
        self.options = {"pixel_range", "raw", "rate", "frontend"} | ({"hop"} if self.length > 0 else set())

    def read(self, path: Path, notes: list[str]) -> list[np.ndarray]:
        """A sound file as the input's tensors, one for each window."""
        samples = self._load(path, notes)
        length = self.length if self.length > 0 else len(samples)
        if not self.preparation.frontend:
            step = self.preparation.hop or length
            return self._frames(_whole_windows(samples, length, step, notes), length, step, notes)

        if self.frontend is None:
            runs = self.files * (len(samples) // (self.preparation.hop or length) + 1)
            self.frontend = Interpreter(
                model_content=self.features.model, backend=self.backend, expected_runs=runs
            )
        self.frontend.reset_state()
        features = np.asarray(self.frontend(np.zeros(self.sound_input.shape, self.sound_input.dtype)))
        if not features.size or self.port.size % features.size or not self.port.size:
            raise OptionError(f"{self.port} is no whole number of the front end's {features.size} features")
        count = self.port.size // features.size
        hop = self.preparation.hop or (length if count == 1 else min(max(self.rate // 50, 1), length))
        samples = _whole_windows(samples, length + (count - 1) * hop, count * hop, notes)
        notes.append(f"through the front end in frames of {length}, hop {hop}")
        self.frontend.reset_state()
        features = np.stack([self.frontend(frame) for frame in self._frames(samples, length, hop, notes)])
        features = self.features.decode(features).reshape(-1, *self.port.shape)
        return list(self.port.encode(features, notes))

    def _load(self, path: Path, notes: list[str]) -> np.ndarray:
        """Samples of -1..1 by channel, at the model's rate."""
        with decoding(path), soundfile.SoundFile(path) as sound:
            rate, channels = sound.samplerate, sound.channels
            most_frames = sound.frames * max(1, self.rate / rate)
            if most_frames * max(channels, self.channels) * 4 > MAX_INPUT_BYTES:
                raise ValueError(f"its samples take over {MAX_INPUT_BYTES:,} bytes")
            samples: np.ndarray = sound.read(dtype="float32", always_2d=True)
        notes.append(f"{len(samples) / rate:.2f} s of sound at {rate} Hz")
        if channels != self.channels:
            notes.append(f"mixed from {channels} to {self.channels} channels")
            samples = samples.mean(axis=1, keepdims=True).repeat(self.channels, axis=1)
        if not self.rate:
            self.first_rate = self.first_rate or rate
            if rate != self.first_rate:
                raise OptionError(
                    f"there is sound at {self.first_rate} and {rate} Hz: give the model's --rate"
                )
            notes.append("taken as the model's rate (else give --rate)")
        elif rate != self.rate:
            import soxr  # only here, since some platforms have no wheel of it

            notes.append(f"resampled to {self.rate} Hz")
            samples = soxr.resample(samples, rate, self.rate)
        if not len(samples):
            raise ValueError(f"{path} holds no sound")
        return samples

    def _frames(self, samples: np.ndarray, length: int, step: int, notes: list[str]) -> list[np.ndarray]:
        frames = sliding_window_view(self._encode(samples, notes), length, axis=0)[::step]
        frames = frames if self.channels_first else frames.transpose(0, 2, 1)
        shape = [1 if size < 0 else size for size in self.sound_input.open_shape]
        if self.length < 0:
            shape[_time_axis(self.sound_input)] = -1
        return [frame.reshape(shape) for frame in frames]

    def _encode(self, samples: np.ndarray, notes: list[str]) -> np.ndarray:
        port, raw = self.sound_input, self.preparation.raw
        if self.preparation.pixel_range:
            low, high = self.preparation.pixel_range
            samples = (samples + 1) * ((high - low) / 2) + low
        elif port.dtype.kind in "iu" and (raw or not port.quantization):
            limits = np.iinfo(port.dtype)
            half = 2.0 ** (min(limits.bits, 32) - 1)
            codes = np.rint(np.nan_to_num(samples).astype(float) * half).clip(-half, half - 1)
            return np.asarray(codes + (0 if limits.min else half), port.dtype)
        elif raw:
            samples = samples * 32768
        elif port.quantization and port.quantization[1].min() == np.iinfo(port.dtype).min:
            raise ValueError(f"{port} has no negative values, so it takes features: give --frontend MODEL")
        return port.encode(samples, notes, slack=1)


def _time_axis(port: Port) -> int:
    """The one long axis, or else the last open one."""
    long = [axis for axis, size in enumerate(port.open_shape) if size > MAX_CHANNELS]
    if long or -1 not in port.open_shape:
        return long[0] if long else int(np.argmax(port.shape))
    return len(port.shape) - 1 - port.open_shape[::-1].index(-1)


def _sound_layout(port: Port) -> tuple[int, int, bool]:
    """Samples in a window (-1 if open), channels, and whether each channel's samples lie together."""
    if port.shape and port.size and port.dtype.kind in "iuf":
        axis = _time_axis(port)
        length, channels = port.open_shape[axis], port.size // port.shape[axis]
        interleaved = port.metadata.channels
        if channels == 1 and 1 < interleaved <= MAX_CHANNELS and length % interleaved == 0:
            return length // interleaved, interleaved, False
        if channels <= MAX_CHANNELS:
            return length, channels, channels in port.shape[:axis]
    raise ValueError(f"{port} does not have the shape of sound: if it takes features, give --frontend MODEL")


def _whole_windows(samples: np.ndarray, length: int, step: int, notes: list[str]) -> np.ndarray:
    """Fill the sound's last window with silence, or drop that window if it would be mostly silence."""
    count = 1 + max(0, (len(samples) - length + min(step, length) // 2) // step)
    missing = length + (count - 1) * step - len(samples)
    notes.append(f"{count} window{'s' * (count > 1)} of {length} samples")
    if missing:
        notes.append(
            f"{missing} samples of silence added" if missing > 0 else f"the last {-missing} left out"
        )
    return np.pad(samples, ((0, missing), (0, 0))) if missing > 0 else samples[: len(samples) + missing]
