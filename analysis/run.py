"""Running a model on what the user has."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backends import Shape
from ..schema import Model, escape_controls, validate
from .data.c_arrays import ModelSource, open_model
from .data.labels import Labels, holds_scores, read_labels
from .data.ports import Port, find_ports
from .data.preparation import Preparation
from .data.samples import Sample, Samples
from .data.sources import Sources
from .graph.caller import ModelCaller, Progress
from .readings.choose import READINGS, Readings, read_outputs
from .readings.scene import Output, Scene

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass
class RunResult(Readings):
    """One sample's outputs, what they show, and how its inputs were prepared."""

    outputs: list[Output]
    windows: int
    notes: list[str]
    input_shapes: list[Shape]
    scene: Scene
    is_one_of_many: bool

    @property
    def title(self) -> str:
        """The sample's file, or its place in an array."""
        return self.scene.sample.title

    def draw(self) -> "Image":
        """The photo with what was found in it, or else the first output that is a picture."""
        from .readings.drawing import draw

        return draw(self.scene, self)


def run_model(
    model: ModelSource, inputs: Sources = (), preparation: Preparation | None = None, **options: Any
) -> RunResult:
    """Run a model on one sample. The options are those of `run_samples`."""
    result = next(run_samples(model, inputs, preparation, **options))
    if result.is_one_of_many:
        raise ValueError("the inputs hold several samples: use run_samples")
    return result


def run_samples(
    model: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    labels: Labels = None,
    top: int | None = None,
    read_as: str | None = None,
    threshold: float | None = None,
    backend: str = "auto",
    threads: int = 1,
    progress: Progress = None,
) -> Iterator[RunResult]:
    """Run a model on each sample. Its state carries on from window to window, and is reset between samples.

    Each vector of scores is ranked, down to its `top` classes or else 5. `read_as` names a layout of outputs
    that the model does not declare, and boxes, keypoints and events must score above `threshold`.
    """
    if read_as not in (None, *READINGS):
        raise ValueError(f"--as takes {', '.join(READINGS)}, not '{read_as}'")
    if threshold is not None and np.isnan(threshold):
        raise ValueError("--threshold takes a number")
    model, preparation, names = open_model(model), preparation or Preparation(), read_labels(labels)
    if read_as == "yolo":
        preparation = replace(preparation, letterbox=True)
    ranks_rows = (top or names) and _scores_a_batch(model, preparation.signature)
    samples, caller = Samples(model, inputs, preparation, backend, batches=not ranks_rows), None
    for number, sample in enumerate(samples):
        runs = len(samples) * sample.count
        caller = caller or ModelCaller(model, preparation.signature, backend, threads, runs)
        outputs = _gather(_invoke(caller, sample, progress), sample.count, caller.outputs)
        notes = sample.notes if number else samples.notes + sample.notes
        scene = Scene(sample, preparation, outputs, names, threshold, notes)
        found = read_outputs(scene, read_as, top)
        _refuse_unused(scene, found, {"labels": names, "top": top, "threshold": threshold})
        scene.notes += _remarks(outputs, found)
        shapes = [array.shape for array in sample.first]
        yield RunResult(outputs, sample.count, scene.notes, shapes, scene, len(samples) > 1, **vars(found))


def run_to_sound(
    model: ModelSource,
    path: str | Path,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    backend: str = "auto",
    threads: int = 1,
    progress: Progress = None,
) -> list[str]:
    """Write a model's output to a .wav file, keeping none of it in memory. The result is the notes."""
    from .readings.sound import write_sound

    model, preparation = open_model(model), preparation or Preparation()
    samples = Samples(model, inputs, preparation, backend, batches=True)
    if len(samples) > 1:
        raise ValueError(f"a .wav holds one sample's output, and the inputs hold {len(samples)} samples")
    sample = samples.read(next(samples.entries())._replace(options=("rate",)))  # it is the output's rate too
    caller = ModelCaller(model, preparation.signature, backend, threads, sample.count)
    windows = _invoke(caller, sample, progress)
    written = write_sound(Path(path), caller.outputs, windows, sample.timing, preparation)
    return samples.notes + sample.notes + written


def _scores_a_batch(model: Model, signature: str | None) -> bool:
    """Whether an output has a vector of scores for each row of an open batch."""
    validate(model)
    outputs = find_ports(model, signature)[1]
    return any(holds_scores(x, x.shape) and x.open_shape[:-1][:1] == (-1,) for x in outputs)


def _invoke(caller: ModelCaller, sample: Sample, progress: Progress) -> Iterator[list[np.ndarray]]:
    """The outputs for each window, which must keep their shapes."""
    caller.reset()
    shapes = None
    for done, arrays in enumerate(sample.windows, 1):
        try:
            outputs = caller(arrays)
        except ValueError as error:  # the inputs may be the cause, especially random ones
            error.add_note("\n".join(map(escape_controls, sample.notes)))
            raise
        shapes = shapes or [array.shape for array in outputs]
        if shapes != [array.shape for array in outputs]:
            raise ValueError("an output changes shape between windows: give one window at a time")
        if progress and sample.count > 1:
            progress(done, sample.count)
        yield outputs


def _gather(windows: Iterable[list[np.ndarray]], count: int, ports: list[Port]) -> list[Output]:
    outputs: list[Output] = []
    for number, arrays in enumerate(windows):
        outputs = outputs or [
            Output(port, np.empty((count, *x.shape), x.dtype) if count > 1 else x, x.shape)
            for port, x in zip(ports, arrays, strict=True)
        ]
        for output, array in zip(outputs, arrays, strict=True) if count > 1 else ():
            output.values[number] = array
    return outputs


def _refuse_unused(scene: Scene, found: Readings, options: dict[str, object]) -> None:
    needs = {
        "labels": f"has as many classes as the {len(scene.given_labels or ())} labels",
        "top": "is a vector of class scores",
        "threshold": "is read as boxes, keypoints, a mask or a recording's events",
    }
    for option, value in options.items():
        if value is not None and option not in scene.used:
            advice = f"; see --as {found.suggestion}" if found.suggestion else ""
            raise ValueError(
                f"--{option} would have no effect: no output {needs[option]} among {scene.shapes}{advice}"
            )


def _remarks(outputs: list[Output], found: Readings) -> Iterator[str]:
    for output in outputs:
        if output.values.dtype.kind == "f" and (count := np.count_nonzero(np.isnan(output.values))):
            yield f"warning: {count} of the {output.values.size} values of output '{output.name}' are NaN"
    if found.suggestion:
        yield f"the outputs are shaped like {found.suggestion}: if so, give --as {found.suggestion}"
