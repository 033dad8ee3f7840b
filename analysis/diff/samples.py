"""The samples to compare on, and the same real inputs for two models of different quantization."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ..data.datasets import Entry
from ..data.ports import Port
from ..data.preparation import OptionError, Preparation
from ..data.samples import Sample, SampleReader
from ..data.windows import is_warning
from .layers import Layers, difference

Arrays = list[np.ndarray]
MOST_NOTES = 100


class Feed:
    """Reads one model's samples, and keeps their notes, up to a limit."""

    def __init__(
        self, side: Layers, preparation: Preparation, backend: str, count: int, notes: list[str]
    ) -> None:
        self.inputs, self.preparation, self.notes = side.inputs, preparation, notes
        self.reader = SampleReader(side.original, preparation, backend, count, batches=True)

    def windows(self, entry: Entry) -> Iterator[Arrays]:
        """The inputs of each invocation. With none given, codes are drawn from their whole range."""
        if entry.group or self.preparation.fill or not all(port.quantization for port in self.inputs):
            return self._noted(self.reader.read(entry))
        self.preparation.refuse_unused({"seed", "raw"})
        seed = self.preparation.seed
        self.notes.append(
            f"no input given, so the codes are random (seed {seed}): real inputs are a better test"
        )
        random = np.random.default_rng(seed)
        codes = [np.frombuffer(random.bytes(x.size * x.dtype.itemsize), x.dtype) for x in self.inputs]
        return iter([[each.reshape(x.shape) for each, x in zip(codes, self.inputs, strict=True)]])

    def _noted(self, sample: Sample) -> Iterator[Arrays]:
        yield from sample.windows
        new = [x for x in sample.notes if x not in self.notes]
        self.notes += [x for x in new if len(self.notes) < MOST_NOTES * (1 + is_warning(x))]


def translate(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    """One tensor's values in the type and quantization of another."""
    return target.encode(source.decode(values), [])


def twin_windows(a: Feed, b: Feed, order: list[int], entry: Entry) -> Iterator[tuple[Arrays, Arrays]]:
    """Both models' inputs for each invocation. `order` has the reference's position of each of the twin's.

    The sample is read for the twin, whose quantization may be all that says what a pixel's value is. Where
    the reference's own reading rounds to the twin's, it is kept, so the input's rounding is measured too.
    """
    ports = [(at, a.inputs[at], port) for at, port in zip(order, b.inputs, strict=True)]
    group = [entry.group[at] for at in order] if len(entry.group) == len(order) else entry.group
    try:
        b_windows = b.windows(entry._replace(group=group))
    except ValueError as error:
        if isinstance(error, OptionError) and not any(port.metadata.mean for port in a.inputs):
            raise  # only the reference's metadata could make up for a missing option
        for window in a.windows(entry):
            yield window, [_fitted(window[at], ours, theirs) for at, ours, theirs in ports]
        return
    a_windows: Iterator[Arrays] = iter(())
    with suppress(ValueError):
        a_windows = a.reader.read(entry).windows if entry.group else a_windows
    for window in b_windows:
        arrays = dict(enumerate(next(a_windows, [])))
        for (at, ours, theirs), codes in zip(ports, window, strict=True):
            if at not in arrays or not _rounds_to(arrays[at], ours, codes, theirs):
                arrays[at] = _fitted(codes, theirs, ours)
        yield [arrays[at] for at in sorted(arrays)], window


def _fitted(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    return target.fit(translate(values, source, target))


def _rounds_to(values: np.ndarray, source: Port, codes: np.ndarray, target: Port) -> bool:
    if not target.quantization or values.size != codes.size:
        return False
    return bool(difference(translate(values, source, target), codes).max(initial=0) <= 1)
