"""Giving two models the same real inputs, when each has its own type and quantization."""

import numpy as np

from ..inputs import PreparedInputs, Sources, prepare_inputs
from ..ports import Port
from ..preparation import Preparation
from .layers import Layers, difference
from .pairing import pair_inputs

Arrays = list[np.ndarray]


def translate(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    """One tensor's values in the type and quantization of another."""
    return target.encode(source.decode(values), [])


def prepare_twins(
    a: Layers, b: Layers, sample: Sources, preparation: Preparation, notes: list[str]
) -> list[tuple[Arrays, Arrays]]:
    """Both models' inputs for each invocation.

    The twin's reading of the sample counts, since its codes may be all that says what a pixel is worth.
    The reference keeps its own where that is the same reading but finer, so that the input's loss shows too.
    """
    order = pair_inputs(a, b)
    is_listed = isinstance(sample, list) and len(sample) == len(order)
    ours = _attempt(a, sample, preparation)
    theirs = _attempt(b, [sample[at] for at in order] if is_listed else sample, preparation)  # type: ignore[index]
    if isinstance(theirs, ValueError):
        if isinstance(ours, ValueError):
            raise ours
        notes += ours.notes
        return [
            (run, [_fitted(run[at], a.inputs[at], port) for at, port in zip(order, b.inputs, strict=True)])
            for run in ours.runs
        ]
    notes += theirs.notes
    is_made_up = isinstance(sample, list) and not sample
    is_usable = isinstance(ours, PreparedInputs) and len(ours.runs) == len(theirs.runs) and not is_made_up
    runs = []
    for number, run in enumerate(theirs.runs):
        arrays = {}
        for at, port, array in zip(order, b.inputs, run, strict=True):
            own = ours.runs[number][at] if is_usable else None  # type: ignore[union-attr]
            is_finer = own is not None and _rounds_to(own, a.inputs[at], array, port)
            arrays[at] = own if own is not None and is_finer else _fitted(array, port, a.inputs[at])
        runs.append(([arrays[at] for at in sorted(arrays)], run))
    return runs


def _attempt(side: Layers, sample: Sources, preparation: Preparation) -> PreparedInputs | ValueError:
    try:
        return prepare_inputs(side.original, sample, preparation)
    except ValueError as error:
        return error


def _fitted(values: np.ndarray, source: Port, target: Port) -> np.ndarray:
    return target.fit(translate(values, source, target))


def _rounds_to(values: np.ndarray, source: Port, codes: np.ndarray, target: Port) -> bool:
    if not target.quantization or values.size != codes.size:
        return False
    return bool(difference(translate(values, source, target), codes).max(initial=0) <= 1)
