"""Scoring one classifier, and summing up its answers."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...schema import Model, validate
from ..data.c_arrays import ModelSource, open_model
from ..data.labels import Labels, class_scores, labels_for, read_labels
from ..data.ports import Port, find_ports
from ..data.preparation import Preparation
from ..data.samples import Samples
from ..data.sources import Sources
from ..graph.caller import Progress
from .classes import match_classes
from .scoring import Job, Tally, Unreadable, score_batches, split_batches

if TYPE_CHECKING:
    from concurrent.futures import Executor

SAMPLES_WORTH_A_PROCESS = 2000
MOST_DEFAULT_JOBS = 8


@dataclass(frozen=True)
class ClassResult:
    """One class's figures. A ratio with nothing to count is None."""

    index: int
    label: str
    samples: int
    correct: int
    recall: float | None
    precision: float | None
    f1: float


@dataclass(frozen=True)
class Evaluation:
    """How a model did on the samples that could be scored. The others are listed in `unreadable`."""

    samples: int
    correct: int
    accuracy: float
    top_k: int
    top_k_accuracy: float
    classes: list[ClassResult]  # those that occur, in the data or as an answer
    confusion: list[list[int]]  # [true][predicted], in the order of `classes`
    unreadable: list[Unreadable]
    notes: list[str]


def evaluate_model(
    model: ModelSource,
    data: Sources,
    preparation: Preparation | None = None,
    *,
    labels: Labels = None,
    order: str | None = None,
    top: int = 5,
    backend: str = "auto",
    threads: int = 1,
    executor: "Executor | None" = None,
    jobs: int = 0,
    progress: Progress = None,
    mistakes: dict[str, tuple[str, str]] | None = None,
) -> Evaluation:
    """Score a classifier on labelled samples, resetting its state for each.

    `order` is "numeric" or "alphabetical": how the model numbered classes that no labels name.
    With no `executor`, `jobs` is the number of processes to start: none by default, and with -1 one for each
    core if the set is large. With one, it is how many of its workers to keep busy, 16 by default.
    A dict given as `mistakes` gains each wrongly answered sample, with its class and the answer.
    """
    model, preparation = open_model(model), preparation or Preparation()
    position, port = _score_output(model, preparation)
    dataset = Samples(model, data, preparation, backend)
    notes = list(dataset.notes)
    if not dataset.classes:
        ways = "a folder with a folder for each class, an .npz with x and y, or a table with --label-column"
        raise ValueError("; ".join([f"the data has no labels: give {ways}", *notes]))
    count, given = max(port.shape[-1], 2), read_labels(labels)
    names = labels_for(port, count, given, notes)
    if given is not None and names is None:
        raise ValueError(f"there are {len(given)} labels, and the model has {count} classes")
    indices = match_classes(dataset.classes, names, count, order, notes)
    top, keeps_mistakes = min(top, count), mistakes is not None
    job = Job(model, preparation, backend, threads, len(dataset), position, indices, top, keeps_mistakes)

    total = Tally()
    batches = split_batches(dataset.entries(), len(dataset))
    if jobs < 0:
        cores = (os.cpu_count() or 1) // threads
        jobs = min(cores, len(dataset) // SAMPLES_WORTH_A_PROCESS, MOST_DEFAULT_JOBS)
    for tally in score_batches(job, batches, executor, jobs or (16 if executor else 1)):
        total.add(tally)
        if progress:
            progress(total.pairs.total() + len(total.unreadable), len(dataset))
    if not total.pairs:
        reason = "".join(f"; {first.sample}: {first.reason}" for first in total.unreadable[:1])
        raise ValueError(f"the data has no sample that can be scored{reason}")
    named = {index: str(name) for name, index in indices.items()}
    if mistakes is not None:  # by the data's names, as two models may number their classes differently
        for title, (truth, answer) in total.mistakes.items():
            mistakes[title] = named[truth], named.get(answer, str(answer))
    return _summarize(total, dict(enumerate(names)) if names else named, top, notes)


def _score_output(model: Model, preparation: Preparation) -> tuple[int, Port]:
    validate(model)
    outputs = find_ports(model, preparation.signature)[1]
    if not (scores := class_scores(outputs)):
        shapes = [list(port.shape) for port in outputs]
        raise ValueError(
            f"eval needs a classifier, with one vector of scores; these outputs are {shapes}"
            + (": keep the right one with minirt.cut" if len(outputs) > 1 else "")
        )
    return outputs.index(scores), scores


def _summarize(total: Tally, labels: dict[int, str], top: int, notes: list[str]) -> Evaluation:
    present = sorted({index for pair in total.pairs for index in pair})
    confusion = np.zeros((len(present), len(present)), int)
    for pair, count in total.pairs.items():
        confusion[tuple(np.searchsorted(present, pair))] = count
    figures = np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)], axis=1).tolist()
    classes = [
        ClassResult(
            index,
            labels.get(index, str(index)),
            samples,
            correct,
            recall=correct / samples if samples else None,
            precision=correct / answers if answers else None,
            f1=2 * correct / (samples + answers),
        )
        for index, (correct, samples, answers) in zip(present, figures, strict=True)
    ]
    notes.append(f"the first sample: {total.example}")
    if total.clipped:
        notes.append(
            f"warning: {total.clipped} samples were clipped to the input's range: see --range and --raw"
        )
    samples, correct = total.pairs.total(), int(confusion.trace())
    accuracy, top_accuracy = correct / samples, total.in_top / samples
    unreadable, rows = sorted(total.unreadable, key=lambda entry: entry.sample), confusion.tolist()
    return Evaluation(samples, correct, accuracy, top, top_accuracy, classes, rows, unreadable, notes)
