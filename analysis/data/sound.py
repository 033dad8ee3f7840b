"""Sound to tensors: mixed, resampled and cut into windows, by way of a feature model if there is one."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from ...interpreter import Interpreter
from .arrays import MAX_INPUT_BYTES, reading_file
from .c_arrays import open_model
from .ports import Port, find_ports
from .preparation import OptionError, Preparation
from .windows import Windows, WindowTiming, convert_each, cut_windows

BLOCK_SAMPLES = 2**17
MAX_CHANNELS = 8
FRONTEND_RATE = 16_000  # that of TFLite Micro's audio front end, whose file does not state it
FRONTEND_FRAMES = range(320, 641)  # the 20 to 40 ms that such front ends take at that rate
ONE_SECOND_WINDOWS = (16_000, 22_050, 44_100)  # 48,000 samples are as often three seconds
HIGHEST_USUAL_RATE = 22_050  # of models; phones and computers record at higher ones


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
        self.length, self.channels, self.channels_first = sound_layout(self.sound_input)
        self.shape = [1 if size < 0 else size for size in self.sound_input.open_shape]
        if self.length < 0:
            self.shape[_time_axis(self.sound_input)] = -1
        is_usual_frontend = preparation.frontend and self.length in (*FRONTEND_FRAMES, FRONTEND_RATE)
        assumed_rate = FRONTEND_RATE if is_usual_frontend else 0
        self.rate = preparation.rate or self.sound_input.metadata.sample_rate or assumed_rate
        self.first_rate = 0  # of the files, which must all agree if the model's rate is unknown
        self.options = {"pixel_range", "raw", "rate", "frontend"} | ({"hop"} if self.length > 0 else set())
        self.options |= {"frame_hop"} if preparation.frontend and self.length > 0 else set()

    def read(self, path: Path, notes: list[str]) -> Windows:
        """A sound file as the input's tensors. It is decoded a block at a time, as they are asked for."""
        total, rate = self._measure(path, notes)
        frame = self.length if self.length > 0 else total
        if frame * self.channels * 4 > MAX_INPUT_BYTES:
            raise ValueError(f"{path} is one input, whose samples take over {MAX_INPUT_BYTES:,} bytes")
        hop = self.preparation.hop
        frames, frame_hop, stride = 1, hop or frame, 1
        if self.preparation.frontend:
            frames, frame_hop, stride = self._plan_frames(frame, total, rate)
        timing = WindowTiming(frame + (frames - 1) * frame_hop, stride * frame_hop, total, rate)
        number, needed = _count_windows(timing, notes)
        blocks = convert_each(self._blocks(path, rate, total, needed), self._encode, notes)
        tensors: Iterator[np.ndarray] = map(self._shape, cut_windows(blocks, frame, frame_hop))
        if self.preparation.frontend:
            notes.append(f"through the front end in frames of {frame}, hop {frame_hop}")
            tensors = convert_each(
                cut_windows(self._extract(tensors), frames, stride), self._from_features, notes
            )
        return Windows(islice(tensors, number), number, timing)

    def _measure(self, path: Path, notes: list[str]) -> tuple[int, float]:
        """How many samples the sound has at the model's rate, and that rate."""
        with reading_file(path), soundfile.SoundFile(path) as sound:
            samples, rate, channels = sound.frames, sound.samplerate, sound.channels
        notes.append(f"{samples / rate:.2f} s of sound at {rate} Hz")
        if channels != self.channels:
            notes.append(f"mixed from {channels} to {self.channels} channels")
        if not self.rate:
            self.first_rate = self.first_rate or rate
            if rate != self.first_rate:
                raise OptionError(
                    f"there is sound at {self.first_rate} and {rate} Hz: give the model's --rate"
                )
            if not self._may_be_model_rate(rate, samples):
                raise OptionError(
                    f"{path} is at {rate} Hz, and the model does not say what it was trained on: "
                    f"give its rate, as in --rate 16000, or --rate {rate} to take the sound as it is"
                )
            notes.append("taken as the model's rate (else give --rate)")
        elif rate != self.rate:
            notes.append(f"resampled to {self.rate:g} Hz")
        if not (total := round(samples * (self.rate or rate) / rate)):
            raise ValueError(f"{path} holds no sound")
        return total, self.rate or rate

    def _may_be_model_rate(self, rate: int, samples: int) -> bool:
        """Whether a file's rate is likely enough to be that of a model that does not state its own."""
        if samples == self.length:
            return True
        if self.preparation.frontend:
            return rate == FRONTEND_RATE
        return rate == self.length if self.length in ONE_SECOND_WINDOWS else rate <= HIGHEST_USUAL_RATE

    def _blocks(self, path: Path, rate: float, total: int, needed: int) -> Iterator[np.ndarray]:
        """Samples of -1..1 by channel, at the model's rate, and then silence until there are enough."""
        done = 0
        with reading_file(path), soundfile.SoundFile(path) as sound:
            resampler = None
            if rate != sound.samplerate:
                import soxr  # only here, since some platforms have no wheel of it

                resampler = soxr.ResampleStream(sound.samplerate, rate, self.channels)
            size, is_last = max(int(BLOCK_SAMPLES * min(sound.samplerate / rate, 1)), 1), False
            while not is_last:
                block = sound.read(size, dtype="float32", always_2d=True)
                is_last = len(block) < size
                if sound.channels != self.channels:
                    block = block.mean(axis=1, keepdims=True).repeat(self.channels, axis=1)
                block = resampler.resample_chunk(block, last=is_last) if resampler else block
                done += len(block)
                yield block
            if total - done > rate:  # a compressed file may state its length only roughly
                raise ValueError("it is cut short")
        yield np.zeros((max(needed - done, 0), self.channels), np.float32)

    def _shape(self, frame: np.ndarray) -> np.ndarray:
        return (frame.T if self.channels_first else frame).reshape(self.shape)

    def _plan_frames(self, frame: int, total: int, rate: float) -> tuple[int, int, int]:
        """The frames in a window, the samples from frame to frame, and the frames from window to window."""
        hop, frame_hop = self.preparation.hop, self.preparation.frame_hop
        if self.frontend is None:
            self.frontend = Interpreter(
                model_content=self.features.model,
                backend=self.backend,
                expected_runs=self.files * (total // frame + 1),
            )
        size = np.size(self.frontend(np.zeros(self.sound_input.shape, self.sound_input.dtype)))
        if not size or self.port.size % size or not self.port.size:
            raise OptionError(f"{self.port} is no whole number of the front end's {size} features")
        frames = self.port.size // size
        if hop and not frame_hop and (hop <= frame or frames == 1):  # a hop this short means --frame-hop
            hop, frame_hop = None, hop
        frame_hop = frame_hop or (frame if frames == 1 else min(max(int(rate) // 50, 1), frame))
        return frames, frame_hop, max(round(hop / frame_hop), 1) if hop else frames

    def _extract(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A row of features for each frame."""
        assert self.frontend
        self.frontend.reset_state()
        for frame in frames:
            yield np.asarray(self.frontend(frame))[None]

    def _from_features(self, features: np.ndarray, notes: list[str]) -> np.ndarray:
        return self.port.encode(self.features.decode(features).reshape(self.port.shape), notes)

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


def sound_layout(port: Port) -> tuple[int, int, bool]:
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


def _count_windows(timing: WindowTiming, notes: list[str]) -> tuple[int, int]:
    """How many windows there are, and the samples that they need. One of mostly silence is left out."""
    length, hop, total, _ = timing
    count = 1 + max(0, (total - length + min(hop, length) // 2) // hop)
    missing = length + (count - 1) * hop - total
    notes.append(f"{count} window{'s' * (count > 1)} of {length} samples" + f", hop {hop}" * (count > 1))
    if missing:
        notes.append(
            f"{missing} samples of silence added" if missing > 0 else f"the last {-missing} left out"
        )
    return count, total + missing
