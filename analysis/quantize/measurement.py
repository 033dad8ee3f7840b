"""How close a quantized model stays to the float one, on the samples that were kept aside."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from ...schema import Model
from ..data.datasets import ClassLabel
from ..data.labels import class_scores
from ..data.ports import Port
from ..diff.blame import blame
from ..diff.layers import Layers
from ..diff.noise import Comparison, LayerDiff
from ..diff.samples import translate
from ..graph.caller import ModelCaller
from .calibrate.feedback import Feedback, feed_back
from .calibrate.samples import Split

COMPARED_VALUES, MOST_COMPARED = 2**24, 100  # bounds on the runs in which every layer is compared


@dataclass(frozen=True)
class OutputNoise:
    name: str
    snr_db: float


@dataclass(frozen=True)
class Fidelity:
    """The figures that need one vector of scores, or labels, are None without them."""

    outputs: list[OutputNoise]
    snr_db: float  # of the worst output
    agreement: float | None  # the share of invocations that give the float model's class
    float_accuracy: float | None
    accuracy: float | None


class NoiseSums:
    """The power of each output, and of its error."""

    def __init__(self, outputs: int) -> None:
        self.signal, self.noise = np.zeros(outputs), np.zeros(outputs)

    def add(self, expected: Iterable[np.ndarray], actual: Iterable[np.ndarray]) -> None:
        for at, (want, got) in enumerate(zip(expected, actual, strict=True)):
            if want.dtype.kind == "f":
                is_finite = np.isfinite(want)
                error = want - got if want.shape == got.shape else want
                self.signal[at] += np.square(want[is_finite], dtype=float).sum()
                self.noise[at] += np.square(error[is_finite], dtype=float).sum()

    def decibels(self) -> list[float]:
        with np.errstate(all="ignore"):
            return list(
                map(float, np.where(self.noise == 0, np.inf, 10 * np.log10(self.signal / self.noise)))
            )


def score_output(outputs: list[Port], split: Split) -> int | None:
    """The position of the model's vector of scores, if it has just one."""
    states = split.feedback.values()
    scores = class_scores([port for at, port in enumerate(outputs) if at not in states])
    return outputs.index(scores) if scores else None


def measure(
    original: Model,
    quantized: Model,
    signature: str | None,
    split: Split,
    classes: Mapping[ClassLabel, int],
    advance: Callable[[], None],
) -> Fidelity:
    """`classes` gives each label's place among the scores, and is empty if accuracy cannot be measured."""
    reference, twin = (ModelCaller(x, signature, runs=split.kept_windows) for x in (original, quantized))
    position = score_output(reference.outputs, split)
    size = 0 if position is None else reference.outputs[position].size
    sums, agreements, correct = NoiseSums(len(reference.outputs)), [], []
    for windows, label in split.recordings(kept_aside=True):
        total, count = np.zeros(1), 0  # of both models' scores
        for expected, actual in _side_by_side(reference, twin, windows, split.feedback):
            sums.add(expected, actual)
            if position is not None and expected[position].size == actual[position].size == size:
                both = np.stack([expected[position].ravel(), actual[position].ravel()])
                total, count = total + both, count + 1
                if size > 1 or classes:
                    agreements.append(len(set(_best_classes(both))) == 1)
            advance()
        if count and classes and label is not None:
            correct.append(_best_classes(total / count) == classes[label])
    ratios = zip(reference.outputs, sums.decibels(), strict=True)
    outputs = [OutputNoise(port.name, ratio) for port, ratio in ratios if port.dtype.kind == "f"]
    agreement = float(np.mean(agreements)) if agreements else None
    float_accuracy, accuracy = np.mean(correct, axis=0).tolist() if correct else (None, None)
    worst = min((output.snr_db for output in outputs), default=math.inf)
    return Fidelity(outputs, worst, agreement, float_accuracy, accuracy)


def _side_by_side(
    reference: ModelCaller, twin: ModelCaller, windows: Iterable[list[np.ndarray]], feedback: Feedback
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """Both models' real outputs along a recording. Each carries its own state."""
    reference.reset()
    twin.reset()
    codes: list[np.ndarray] = []
    for inputs in windows:
        given = [translate(*each) for each in zip(inputs, reference.inputs, twin.inputs, strict=True)]
        codes = twin(feed_back(feedback, given, codes))
        yield reference(inputs), [port.decode(array) for port, array in zip(twin.outputs, codes, strict=True)]


def _best_classes(scores: np.ndarray) -> np.ndarray:
    """The class of each row. A lone score is the probability of class 1."""
    return np.asarray(scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0.5, int)


def first_windows(split: Split, count: int) -> list[list[list[np.ndarray]]]:
    """The first few invocations of those kept aside, by recording."""
    recordings: list[list[list[np.ndarray]]] = []
    for recording in split.recordings(kept_aside=True):
        recordings.append(list(islice(recording.windows, count)))
        if not (count := count - len(recordings[-1])):
            break
    return recordings


def affordable_runs(model: Model, values: int, most: int) -> int:
    """How many runs of the model compute about this many values."""
    written = (
        graph.tensors[x] for graph in model.subgraphs for each in graph.operators for x in each.outputs
    )
    return min(max(values // max(sum(math.prod(tensor.shape) for tensor in written), 1), 2), most)


def worst_layer(
    original: Model, quantized: Model, signature: str | None, split: Split
) -> tuple[LayerDiff | None, str]:
    """The layer that `minirt diff` blames, and why."""
    a, b = Layers(original, signature), Layers(quantized, signature)
    recordings = first_windows(split, affordable_runs(original, COMPARED_VALUES, MOST_COMPARED))
    comparison = Comparison(a, b, "auto", sum(map(len, recordings)))
    for windows in recordings:
        for inputs in windows:
            comparison.add(
                inputs, [translate(*each) for each in zip(inputs, a.inputs, b.inputs, strict=True)]
            )
        comparison.reset()
    return blame(a, b, comparison.layers())
