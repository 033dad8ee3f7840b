"""The inputs of some invocations in a row, and the outputs that they must give."""

from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...schema import Model
from ..data.preparation import Preparation
from ..data.samples import Samples
from ..data.sources import Sources
from .caller import ModelCaller
from .entry import with_stored_batch
from .nodes import nodes

USUAL_INVOCATIONS = 16  # of those that are given, unless more are asked for
STATEFUL_INVOCATIONS = 3  # the fewest that show whether state is carried along


class Goldens(NamedTuple):
    """For each input and output, its values in all the invocations, stacked along a new first axis."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    invocations: int
    notes: list[str]


def wants_goldens(inputs: Sources, preparation: Preparation) -> bool:
    return bool(isinstance(inputs, Path | np.ndarray) or inputs or preparation.fill)


def record_goldens(
    model: Model,
    inputs: Sources,
    preparation: Preparation,
    backend: str,
    invocations: int | None = None,
    fewest: int = 1,
) -> Goldens:
    """Every window of every sample is an invocation, with no reset between them. Too few are repeated."""
    samples = Samples(with_stored_batch(model, preparation.signature), inputs, preparation, backend)
    most = invocations or USUAL_INVOCATIONS
    windows: list[list[np.ndarray]] = []
    notes = list(samples.notes)
    for number, sample in enumerate(samples):
        windows += islice(sample.windows, most + 1 - len(windows))
        notes += sample.notes if number == 0 else []
        if len(windows) > most:
            notes.append(f"only the first {most} invocations are kept as goldens")
            break
    count = invocations or min(max(len(windows), fewest, STATEFUL_INVOCATIONS * _has_state(model)), most)
    caller = ModelCaller(model, preparation.signature, backend, runs=count)
    runs = [[*arrays, *map(np.array, caller(arrays))] for arrays in islice(cycle(windows), count)]
    alike = list(takewhile(lambda run: [*map(np.shape, run)] == [*map(np.shape, runs[0])], runs))
    if len(alike) < len(runs):
        notes.append(
            f"only the first {len(alike)} invocations are kept as goldens, as the next has other shapes"
        )
    stacked = [np.stack(values) for values in zip(*alike, strict=True)]
    return Goldens(stacked[: len(caller.inputs)], stacked[len(caller.inputs) :], len(alike), notes)


def _has_state(model: Model) -> bool:
    return any(node.registration.stateful for graph in model.subgraphs for node in nodes(model, graph))
