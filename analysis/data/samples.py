"""From the user's files and arrays to a model's inputs. Every command reads its data here."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

from ...schema import Model, ModelError, validate
from .arrays import MAX_INPUT_BYTES
from .c_arrays import ModelSource, open_model
from .datasets import ClassLabel, Entry, find_datasets
from .ports import Port, find_ports
from .preparation import Preparation
from .reader import InputReader
from .sources import Given, Sources, assign, unpack
from .windows import Windows, WindowTiming, is_warning


@dataclass(frozen=True)
class Sample:
    """The inputs of one or more invocations. A model's state is reset before them, and carried along them."""

    title: str
    label: ClassLabel | None
    first: list[np.ndarray]  # the inputs of the first invocation
    windows: Iterator[list[np.ndarray]]  # each invocation's inputs; read them before the next sample's
    count: int  # of the windows
    timing: WindowTiming | None  # if it is a recording
    sources: dict[Port, Given]
    steps: dict[Port, list[str]]  # how each input was prepared; reading the windows may add a warning

    @property
    def notes(self) -> list[str]:
        """A line for each input, and its warnings."""
        lines = []
        for port, steps in self.steps.items():
            origin = self.sources[port].origin if port in self.sources else "no input given"
            lines.append(", ".join([f"{port}: {origin}", *(x for x in steps if not is_warning(x))]))
            lines += filter(is_warning, steps)
        return lines


class SampleReader:
    """Reads entries for one model. `backend` runs a front end, which is compiled if `expected` is large."""

    def __init__(
        self, model: Model, preparation: Preparation, backend: str, expected: int = 1, batches: bool = False
    ) -> None:
        self.ports, self.preparation = input_ports(model, preparation.signature), preparation
        self.readers = {
            port: InputReader(port, preparation, backend, expected, batches) for port in self.ports
        }

    def read(self, entry: Entry) -> Sample:
        """One sample. Every option must take effect on it."""
        preparation, used = self.preparation, set(entry.options)
        sources = assign(unpack(entry.group, self.ports, [])[0], self.ports)
        missing = [port for port in self.ports if port not in sources]
        if missing and sources and preparation.fill is None:
            raise ValueError(
                f"nothing was given for {', '.join(map(str, missing))}: give it, or --fill zeros"
            )
        random = np.random.default_rng(preparation.seed) if missing else None
        steps: dict[Port, list[str]] = {port: [] for port in self.ports}
        columns = []
        for port, reader in self.readers.items():
            if port in sources:
                reader.used = used
                columns.append(reader.read(sources[port].source, steps[port]))
            else:
                fill = preparation.fill or "random"
                values = f"random values (seed {preparation.seed})" if fill == "random" else fill
                steps[port].append(f"filled with {values}")
                used |= {"fill", "raw", "seed"} if fill == "random" else {"fill", "raw"}
                columns.append(Windows([_filled(port, fill, random, preparation.raw, steps[port])]))
        _, count, timing = max(columns, key=lambda x: (x.number, bool(x.timing)), default=Windows([]))
        windows = _side_by_side(columns, count)
        first = next(windows)  # so that a mistake shows now, and the steps are known
        preparation.refuse_unused(used)
        windows = chain([first], windows)
        return Sample(entry.title, entry.label, first, windows, count, timing, sources, steps)


def _side_by_side(columns: list[Windows], count: int) -> Iterator[list[np.ndarray]]:
    """All the inputs of each invocation. An input that has one tensor gives it to every window."""
    if len(counts := {column.number for column in columns} - {1}) > 1:
        raise ValueError(f"the recordings give different numbers of windows: {sorted(counts)}")
    streams = [iter(x.tensors) if x.number > 1 else repeat(next(iter(x.tensors))) for x in columns]
    return ([next(stream) for stream in streams] for _ in range(count))


class Samples:
    """The samples in files, folders, arrays, recordings and tables, read one at a time on every pass.

    With `batches`, data that fits an input whose first axis is open is one sample, and is run as one batch.
    """

    def __init__(
        self,
        model: ModelSource,
        data: Sources = (),
        preparation: Preparation | None = None,
        backend: str = "auto",
        *,
        batches: bool = False,
    ) -> None:
        model, preparation = open_model(model), preparation or Preparation()
        self.notes: list[str] = []  # on the set as a whole
        ports = input_ports(model, preparation.signature)
        self._sets = find_datasets(data, ports, preparation, batches, self.notes)
        if not len(self):
            raise ValueError("; ".join(["the data holds no samples", *self.notes]))
        is_labelled = all(each.classes for each in self._sets if each.size)
        classes = {name for each in self._sets for name in each.classes} if is_labelled else set()
        self.classes = sorted(classes, key=lambda name: (isinstance(name, str), name))  # empty with no labels
        self.read = SampleReader(model, preparation, backend, len(self), batches).read

    def __len__(self) -> int:
        return sum(each.size for each in self._sets)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.read, self.entries())

    def entries(self) -> Iterator[Entry]:
        """The samples before they are read, so that a caller can choose among them or share them out."""
        return chain.from_iterable(each.entries() for each in self._sets)


@dataclass(frozen=True)
class PreparedInputs:
    """Tensors that are ready to run, and how they were made."""

    runs: list[list[np.ndarray]]  # the inputs of each invocation: one, unless a recording has several windows
    notes: list[str]


def prepare_inputs(
    model: ModelSource, inputs: Sources = (), preparation: Preparation | None = None, backend: str = "numpy"
) -> PreparedInputs:
    """One sample, with all its windows in memory. `backend` runs the front end, if there is one."""
    samples = Samples(model, inputs, preparation, backend, batches=True)
    if len(samples) > 1:
        raise ValueError(f"the data holds {len(samples)} samples, and only one is taken here")
    (sample,) = samples
    return PreparedInputs(list(sample.windows), samples.notes + sample.notes)


def input_ports(model: Model, signature: str | None) -> list[Port]:
    """A model's inputs, after checking that the model is valid and that they are not too large."""
    validate(model)
    ports = find_ports(model, signature)[0]
    most = MAX_INPUT_BYTES // 8  # real values pass through float64
    if (count := sum(port.size for port in ports)) > most:
        raise ModelError(
            f"the model's inputs hold {count:,} values, over the limit of {most:,} for preparing them"
        )
    return ports


def _filled(
    port: Port, fill: str, random: "np.random.Generator | None", raw: bool, notes: list[str]
) -> np.ndarray:
    if port.dtype.hasobject:
        notes.append("which for strings means empty ones")
        return np.full(port.shape, b"", object)
    is_whole = port.dtype.kind in "biu" and (raw or not port.quantization)
    if fill == "random" and random:
        values = np.asarray(random.standard_normal(port.shape))
        if is_whole:  # small and never negative, since these are often indices or sizes
            return np.asarray(np.rint(abs(values)), port.dtype)
    elif fill == "iota":
        values = np.arange(port.size, dtype=float).reshape(port.shape)
        if is_whole:
            return values.astype(np.int64).astype(port.dtype)
    else:
        try:
            values = np.full(port.shape, 0.0 if fill == "zeros" else float(fill))
        except ValueError:
            raise ValueError(f"--fill takes random, zeros, iota or a number, not '{fill}'") from None
    return port.encode(values, notes, raw)
