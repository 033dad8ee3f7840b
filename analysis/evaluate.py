"""A classifier's accuracy on labelled data."""

import os
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..schema import Model
from .c_arrays import ModelSource, open_model
from .classes import Labels, is_vector, labels_for, read_labels
from .datasets import BATCH_SIZE, Batch, open_dataset
from .inputs import InputReader
from .ports import OptionNeededError, Port, find_ports
from .preparation import Preparation
from .runner import Runner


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
class Unreadable:
    """A sample that was left out."""

    sample: str
    reason: str


@dataclass(frozen=True)
class Evaluation:
    """How a model did on the samples that could be read."""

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
    data: str | Path,
    preparation: Preparation | None = None,
    *,
    labels: Labels = None,
    top: int = 5,
    backend: str = "auto",
    threads: int = 1,
    executor: Executor | None = None,
    in_flight: int = 32,
    progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Score a classifier on a folder of class folders, or on an .npz, resetting its state for each sample.

    An executor gets batches of samples, at most `in_flight` at a time. Its workers must see the folder.
    """
    model, preparation = open_model(model), preparation or Preparation()
    dataset = open_dataset(Path(data))
    notes = [f"files in no class folder are left out: {dataset.loose_files}"] * bool(dataset.loose_files)
    position, port = _score_output(model, preparation)
    count, given = max(port.shape[-1], 2), read_labels(labels)
    names = labels_for(port, count, given, notes)
    if given is not None and names is None:
        raise ValueError(f"there are {len(given)} labels, and the model has {count} classes")
    indices = _class_indices(dataset.classes, names, count, notes)
    job = _Job(model, preparation, backend, threads, dataset.count, position, indices, min(top, count))

    total = _Tally()
    batches = dataset.batches(min(BATCH_SIZE, dataset.count // 16 + 1))
    for tally in _spread(job, batches, executor, in_flight) if executor else map(_Scorer(job).score, batches):
        total.add(tally)
        if progress:
            progress(total.pairs.total() + len(total.unreadable), dataset.count)
    if not total.pairs:
        reason = f": {total.unreadable[0].reason}" if total.unreadable else ""
        raise ValueError(f"{data} has no sample that can be read{reason}")
    shown = dict(enumerate(names)) if names else {index: str(name) for name, index in indices.items()}
    return _summarize(total, shown, job.top, notes)


def _score_output(model: Model, preparation: Preparation) -> tuple[int, Port]:
    inputs, outputs = find_ports(model, preparation.signature)
    vectors = [(position, port) for position, port in enumerate(outputs) if is_vector(port.shape)]
    if len(vectors) > 1:
        vectors = [
            (position, port) for position, port in vectors if port.dtype.kind == "f" or port.quantization
        ]
    if (
        len(inputs) != 1
        or len(vectors) != 1
        or not (
            vectors[0][1].dtype.kind == "f" or vectors[0][1].dtype.itemsize == 1 or vectors[0][1].quantization
        )
    ):
        raise ValueError(
            "eval needs a classifier, with one input and one vector of scores; this model has "
            f"{len(inputs)} inputs, and outputs shaped {[list(port.shape) for port in outputs]}"
        )
    return vectors[0]


def _class_indices(
    classes: Sequence[str | int], labels: list[str] | None, count: int, notes: list[str]
) -> dict[str | int, int]:
    """The model's index for each class of the data: by label, else by number, else in alphabetical order."""

    def key(name: str) -> str:
        return re.sub(r"[\s_-]+", " ", name).strip().casefold()

    numbered = list(enumerate(labels or ()))[::-1]  # so that the first of two equal labels wins
    known = {key(synonym): index for index, label in numbered for synonym in label.split(",")}
    known |= {key(label): index for index, label in numbered}
    unknown = [name for name in classes if not isinstance(name, str) or key(name) not in known]
    if not unknown:
        return {name: known[key(str(name))] for name in classes}
    if all(re.fullmatch(r"-?\d+", str(name)) for name in classes):
        if outside := [name for name in classes if not 0 <= int(name) < count]:
            raise ValueError(f"the data has a class {outside[0]}, and the model's are 0 to {count - 1}")
        return {name: int(name) for name in classes}
    if labels:
        raise ValueError(f"the classes {unknown[:5]} are not among the labels: rename them, or give --labels")
    if len(classes) != count:
        raise ValueError(f"the data has {len(classes)} classes, and the model {count}: give --labels")
    notes.append("classes are numbered in alphabetical order (else give --labels)")
    return {name: index for index, name in enumerate(classes)}


@dataclass(frozen=True)
class _Job:
    """All that a worker needs."""

    model: Model
    preparation: Preparation
    backend: str
    threads: int
    samples: int
    output: int
    indices: dict[str | int, int]
    top: int
    token: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass
class _Tally:
    """Counts, which take the same memory however many samples they cover."""

    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)  # of true and predicted classes
    in_top: int = 0
    clipped: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)
    example: str = ""  # how one sample was prepared

    def add(self, other: "_Tally") -> None:
        self.pairs += other.pairs
        self.in_top += other.in_top
        self.clipped += other.clipped
        self.unreadable += other.unreadable
        self.example = self.example or other.example


class _Scorer:
    """One worker's interpreter."""

    def __init__(self, job: _Job) -> None:
        self.job = job
        self.runner = Runner(job.model, job.preparation.signature, job.backend, job.threads, job.samples)
        self.reader = InputReader(self.runner.inputs[0], job.preparation, job.backend)

    def score(self, batch: Batch) -> _Tally:
        tally, truths, windows = _Tally(), [], []
        for position, (sample, name) in enumerate(
            zip(batch.samples, batch.classes, strict=True), batch.start
        ):
            steps: list[str] = []
            try:
                tensors = (
                    self.reader.read_file(sample, steps)
                    if isinstance(sample, str)
                    else self.reader.read(sample, steps)
                )
            except OptionNeededError:
                raise
            except (ValueError, OSError) as error:
                tally.unreadable.append(
                    Unreadable(sample if isinstance(sample, str) else f"#{position}", str(error))
                )
                continue
            tally.clipped += steps[-1].startswith("warning")
            tally.example = tally.example or ", ".join(
                step for step in steps if not step.startswith("warning")
            )
            self.runner.reset()
            windows.append([self.runner([tensor])[self.job.output] for tensor in tensors])
            truths.append(self.job.indices[name])
        if truths:
            order = np.argsort(-self._scores(windows), axis=1, kind="stable")[:, : self.job.top]
            tally.pairs.update(zip(truths, order[:, 0].tolist(), strict=True))
            tally.in_top = int((order == np.array(truths)[:, None]).sum())
        return tally

    def _scores(self, windows: list[list[np.ndarray]]) -> np.ndarray:
        """Each sample's mean scores. A lone score is the probability of class 1."""
        port = self.runner.outputs[self.job.output]
        rows = [row for sample in windows for row in sample]
        if any(row.size != port.size for row in rows):
            raise ValueError("a sample gave several vectors of scores: each must hold one input, not a batch")
        counts = np.array([len(sample) for sample in windows])
        real = port.decode(np.array(rows)).reshape(len(rows), -1).astype(float)
        scores: np.ndarray = np.add.reduceat(real, counts.cumsum() - counts) / counts[:, None]
        if port.size > 1:
            return scores
        if ((scores < 0) | (scores > 1)).any():
            raise ValueError(f"output '{port.name}' is one score, but not a probability between 0 and 1")
        return np.hstack([1 - scores, scores])


_worker = threading.local()


def _score_in_worker(job: _Job, batch: Batch) -> _Tally:
    if getattr(_worker, "token", None) != job.token:
        _worker.scorer, _worker.token = _Scorer(job), job.token
    tally: _Tally = _worker.scorer.score(batch)
    return tally


def _spread(job: _Job, batches: Iterator[Batch], executor: Executor, in_flight: int) -> Iterator[_Tally]:
    """Like `executor.map`, which would take in every batch at once."""
    pending: deque[Future[_Tally]] = deque()
    try:
        for batch in batches:
            pending.append(executor.submit(_score_in_worker, job, batch))
            if len(pending) >= in_flight:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _summarize(total: _Tally, labels: dict[int, str], top: int, notes: list[str]) -> Evaluation:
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
            f"warning: {total.clipped} samples were clipped to the input's range (pixels need --range)"
        )
    samples, correct = total.pairs.total(), int(confusion.trace())
    unreadable = sorted(total.unreadable, key=lambda entry: entry.sample)
    return Evaluation(
        samples,
        correct,
        correct / samples,
        top,
        total.in_top / samples,
        classes,
        confusion.tolist(),
        unreadable,
        notes,
    )
