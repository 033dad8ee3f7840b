"""The samples to compare on, and the same real inputs for two models of different quantization."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ..data.ports import Port
from ..data.preparation import OptionError, Preparation
from ..data.samples import prepare_inputs
from ..data.sources import Sources
from .layers import Layers, difference
from .pairing import pair_inputs

Arrays = list[np.ndarray]


def split_samples(inputs: Sources, count: int) -> list[Sources]:
    """Cut a list of inputs into samples, each with as many as the model takes."""
    if not isinstance(inputs, Sequence) or isinstance(inputs, str):
        return [inputs]
    listed = list(inputs)
    size = 1 if not count or all(str(source).endswith(".npz") for source in listed) else count
    return [listed[start : start + size] for start in range(0, len(listed), size)] or [[]]


def prepare_sample(
    side: Layers, sample: Sources, preparation: Preparation, backend: str, notes: list[str]
) -> list[Arrays]:
    """The inputs of each invocation. With none given, codes are drawn from their whole range."""
    if _is_empty(sample) and preparation.fill is None and all(port.quantization for port in side.inputs):
        preparation.refuse_unused({"seed", "raw"})
        random = np.random.default_rng(preparation.seed)
        notes.append(
            f"no input given, so the codes are random (seed {preparation.seed}): real ones tell more"
        )
        codes = [np.frombuffer(random.bytes(x.size * x.dtype.itemsize), x.dtype) for x in side.inputs]
        return [[each.reshape(x.shape) for each, x in zip(codes, side.inputs, strict=True)]]
    prepared = prepare_inputs(side.original, sample, preparation, backend)
    notes += prepared.notes
    return prepared.runs


def translate(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    """One tensor's values in the type and quantization of another."""
    return target.encode(source.decode(values), [])


def prepare_twins(
    a: Layers, b: Layers, sample: Sources, preparation: Preparation, backend: str, notes: list[str]
) -> list[tuple[Arrays, Arrays]]:
    """Both models' inputs for each invocation.

    The sample is read for the twin, whose quantization may be all that says what a pixel's value is. Where
    the reference's own reading rounds to the twin's, it is kept, so the input's rounding is measured too.
    """
    order, b_sample = pair_inputs(a, b), sample
    if isinstance(sample, list) and len(sample) == len(order):
        b_sample = [sample[at] for at in order]
    ports = [(a.inputs[at], port) for at, port in zip(order, b.inputs, strict=True)]
    try:
        b_runs = prepare_sample(b, b_sample, preparation, backend, notes)
    except ValueError as error:
        if isinstance(error, OptionError) and not any(port.metadata.mean for port in a.inputs):
            raise  # only the reference's metadata could make up for a missing option
        a_runs = prepare_sample(a, sample, preparation, backend, notes)
        return [
            (run, [_fitted(run[at], *pair) for at, pair in zip(order, ports, strict=True)]) for run in a_runs
        ]
    a_runs = []
    if not _is_empty(sample):
        with suppress(ValueError):
            a_runs = prepare_sample(a, sample, preparation, backend, [])
    runs = []
    for number, run in enumerate(b_runs):
        arrays = dict(enumerate(a_runs[number])) if len(a_runs) == len(b_runs) else {}
        for at, (ours, theirs), codes in zip(order, ports, run, strict=True):
            if at not in arrays or not _rounds_to(arrays[at], ours, codes, theirs):
                arrays[at] = _fitted(codes, theirs, ours)
        runs.append(([arrays[at] for at in sorted(arrays)], run))
    return runs


def _is_empty(sample: Sources) -> bool:
    return isinstance(sample, list) and not sample


def _fitted(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    return target.fit(translate(values, source, target))


def _rounds_to(values: np.ndarray, source: Port, codes: np.ndarray, target: Port) -> bool:
    if not target.quantization or values.size != codes.size:
        return False
    return bool(difference(translate(values, source, target), codes).max(initial=0) <= 1)
