"""Running a model on what the user has."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..backends import Shape
from ..schema import plain
from .data.c_arrays import ModelSource, open_model
from .data.labels import Labels, holds_scores, labels_for, read_labels
from .data.ports import Port
from .data.preparation import Preparation
from .data.samples import prepare_inputs
from .data.sources import Sources
from .graph.caller import ModelCaller

DEFAULT_TOP = 5


@dataclass(frozen=True)
class Score:
    """One class of a score vector."""

    index: int
    label: str | None
    score: float


@dataclass(frozen=True)
class Output:
    """One output. With several windows of sound, its arrays gain a first axis that counts them."""

    name: str
    values: np.ndarray  # as the model gives them: codes, if the tensor is quantized
    real: np.ndarray  # dequantized
    top: list[Score] | None  # the best classes, if this is a score vector


@dataclass(frozen=True)
class RunResult:
    """A model's outputs, and how its inputs were prepared."""

    outputs: list[Output]
    windows: int
    notes: list[str]
    input_shapes: list[Shape]


def run_model(
    model: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    labels: Labels = None,
    top: int | None = None,
    backend: str = "auto",
    threads: int = 1,
    progress: Callable[[int, int], None] | None = None,
) -> RunResult:
    """Run a model on files, literals or arrays. A model's state carries on from window to window.

    Each vector of scores is ranked, down to its `top` classes or else 5.
    """
    model, preparation, names = open_model(model), preparation or Preparation(), read_labels(labels)
    prepared = prepare_inputs(model, inputs, preparation, backend)
    caller = ModelCaller(model, preparation.signature, backend, threads, len(prepared.runs))
    windows = []
    for arrays in prepared.runs:
        try:
            windows.append(caller(arrays))
        except ValueError as error:  # the inputs may be to blame, above all if they were made up
            error.add_note("\n".join(map(plain, prepared.notes)))
            raise
        if progress and len(prepared.runs) > 1:
            progress(len(windows), len(prepared.runs))

    shapes, notes, outputs = [array.shape for array in windows[0]], prepared.notes, []
    are_labels_used = False
    for port, shape, arrays in zip(caller.outputs, shapes, zip(*windows, strict=True), strict=True):
        if any(array.shape != shape for array in arrays):
            raise ValueError(f"output '{port.name}' changes shape between windows: give one window at a time")
        values = np.stack(arrays) if len(arrays) > 1 else arrays[0]
        real = port.decode(values)
        best = None
        if _is_score_vector(port, shape, shapes):
            class_names = labels_for(port, shape[-1], names, notes)
            are_labels_used |= class_names is not None
            best = _rank(real, class_names, top or DEFAULT_TOP)
        if real.dtype.kind == "f" and (count := np.count_nonzero(np.isnan(real))):
            notes.append(f"warning: {count} of the {real.size} values of output '{port.name}' are NaN")
        outputs.append(Output(port.name, values, real, best))
    if (names is not None or top) and all(output.top is None for output in outputs):
        option = "--top" if names is None else "--labels"
        raise ValueError(
            f"{option} would have no effect: no output is a vector of class scores among {shapes}"
        )
    if names is not None and not are_labels_used:
        raise ValueError(f"there are {len(names)} labels, but no vector of as many scores among {shapes}")
    return RunResult(outputs, len(windows), notes, [array.shape for array in prepared.runs[0]])


def _is_score_vector(port: Port, shape: Shape, all_shapes: list[Shape]) -> bool:
    counts_boxes = (*shape, 4) in all_shapes  # a detector's vectors have an entry for each box, not class
    return holds_scores(port, shape) and shape[-1] > 1 and not counts_boxes


def _rank(real: np.ndarray, names: list[str] | None, top: int) -> list[Score]:
    """The best classes by their mean score. There are none if a score is NaN, since that one may be best."""
    with np.errstate(invalid="ignore"):
        scores = real.reshape(-1, real.shape[-1]).mean(axis=0, dtype=float)
    best = [] if np.isnan(scores).any() else np.argsort(-scores, kind="stable")[:top].tolist()
    return [Score(index, names[index] if names else None, float(scores[index])) for index in best]
