"""Checking the user's samples, and keeping some aside to measure the result on."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from ....schema import Model
from ...data.datasets import ClassLabel
from ...data.ports import find_ports
from ...data.preparation import OptionError, Preparation
from ...data.samples import Sample, Samples
from ...data.sources import Sources
from ...graph.caller import ModelCaller
from ...graph.entry import signature_subgraph
from ...graph.nodes import StoredNode
from ..graphs import floats, walk
from .feedback import guessed_feedback, named_feedback, with_state

FEWEST_WINDOWS, ENOUGH_WINDOWS = 8, 50
KEEP_ONE_IN, MOST_KEPT = 5, 500


class Recording(NamedTuple):
    """The inputs of each invocation, from one reset of the model's state to the next."""

    windows: Iterator[list[np.ndarray]]
    label: ClassLabel | None = None


class Split:
    """The samples in two parts: one to calibrate on, and one kept aside. Each is read again on every pass."""

    def __init__(
        self,
        model: Model,
        data: Sources,
        preparation: Preparation,
        state: Mapping[str, str],
        advance: Callable[[int], None],
    ) -> None:
        """Read every sample once. `advance` is called for each, with the number of samples."""
        self.inputs, outputs = find_ports(model, signature := preparation.signature)
        self.feedback = named_feedback(self.inputs, outputs, state)
        self.samples = Samples(
            model, data, replace(preparation, fill=preparation.fill or "zeros") if state else preparation
        )
        self.notes = list(self.samples.notes)
        self.counts: dict[int, int] = {}  # the windows of each sample that can be read, by its position
        self.zeros = {at for at, port in enumerate(self.inputs) if port.dtype == np.float32}  # so far
        self._check(advance)
        self.feedback |= guessed_feedback(
            self.inputs, outputs, sorted(self.zeros - {*self.feedback}), self.notes
        )
        self.caller = ModelCaller(model, signature, runs=sum(self.counts.values())) if self.feedback else None
        # The rows of an array are separate samples, but a model that streams would then never fill its state.
        is_streaming = any(_streams(node) for _, node in walk(model, signature_subgraph(model, signature)))
        is_single = set(self.counts.values()) == {1} and not self.samples.classes
        self.is_joined = is_single and (is_streaming or bool(self.feedback))
        if self.is_joined:
            self.notes.append("the model streams, so the samples are taken in order as one recording")
        self.kept: set[int] = set()  # if this stays empty, the end of each recording is kept aside
        if len(self.counts) >= KEEP_ONE_IN and not self.is_joined:
            count = min(len(self.counts) // KEEP_ONE_IN, MOST_KEPT)
            self.kept = set(random.Random(0).sample(sorted(self.counts), count))
        lengths = [len(self.counts)] if self.is_joined else self.counts.values()
        self.kept_windows = sum(map(self.counts.__getitem__, self.kept)) or sum(map(_kept_at_end, lengths))
        self.calibration_windows = sum(lengths) - self.kept_windows

    def recordings(self, kept_aside: bool) -> Iterator[Recording]:
        """One of the two parts. Any state that is fed back is the float model's."""
        for windows, label in self._part(kept_aside):
            yield Recording(
                with_state(windows, self.feedback, self.caller) if self.caller else windows, label
            )

    def _part(self, kept_aside: bool) -> Iterator[Recording]:
        if self.kept:
            samples = self._read(lambda position: (position in self.kept) == kept_aside)
            yield from (Recording(sample.windows, sample.label) for sample in samples)
            return
        samples = self._read(lambda _: True)
        whole = ((sample.windows, sample.count, sample.label) for sample in samples)
        joined = (chain.from_iterable(sample.windows for sample in samples), len(self.counts), None)
        for windows, count, label in [joined] if self.is_joined else whole:
            cut = count - _kept_at_end(count)
            if cut < count or not kept_aside:
                yield Recording(islice(windows, cut, None) if kept_aside else islice(windows, cut), label)

    def _read(self, is_wanted: Callable[[int], bool]) -> Iterator[Sample]:
        entries = enumerate(self.samples.entries())
        return (self.samples.read(entry) for at, entry in entries if at in self.counts and is_wanted(at))

    def _check(self, advance: Callable[[int], None]) -> None:
        digests: set[bytes] = set()
        failures: list[str] = []
        for position, entry in enumerate(self.samples.entries()):
            advance(len(self.samples))
            try:
                sample = self.samples.read(entry)
            except OptionError:
                raise
            except (ValueError, OSError) as error:
                failures.append(str(error) if entry.title in str(error) else f"{entry.title}: {error}")
                continue
            for inputs in sample.windows:
                self._expect_finite(sample, inputs)
                self.zeros = {at for at in self.zeros if not inputs[at].any()}
                if len(digests) < ENOUGH_WINDOWS:
                    digests.add(hashlib.sha256(b"".join(array.tobytes() for array in inputs)).digest())
            self.notes += [] if self.counts else sample.notes
            self.counts[position] = sample.count
        if len(failures) > len(self.counts):
            raise ValueError(f"{len(failures)} of {len(self.samples)} samples cannot be read; {failures[0]}")
        if failures:
            self.notes.append(
                f"warning: samples that cannot be read are left out: {len(failures)}; {failures[0]}"
            )
        advice = "give a hundred or more that are like those that the model will meet"
        if (total := sum(self.counts.values())) < FEWEST_WINDOWS:
            raise ValueError(
                f"too few samples: there are {total}, and the least is {FEWEST_WINDOWS}; {advice}"
            )
        if len(digests) == 1:
            raise ValueError(f"the {total} samples are all alike, so they show no ranges; {advice}")
        if len(digests) < ENOUGH_WINDOWS:
            self.notes.append(f"warning: there are only {len(digests)} different samples; {advice}")

    def _expect_finite(self, sample: Sample, inputs: list[np.ndarray]) -> None:
        for port, array in zip(self.inputs, inputs, strict=True):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ValueError(
                    f"sample {sample.title} holds NaN or infinity, for {port}: remove or repair it"
                )


def _kept_at_end(count: int) -> int:
    return max(count // KEEP_ONE_IN, 1) if count > 1 else 0


def _streams(node: StoredNode) -> bool:
    """Whether it reads a variable, or is a recurrent layer that takes one step in each invocation."""
    if node.registration.gates:
        return node.input(0).shape[0 if node.option("time_major") else 1] == 1
    return node.input(0).type == "RESOURCE" and bool(floats(node.graph, node.writes))
