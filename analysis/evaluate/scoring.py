"""Running a classifier on batches of labelled samples, here or on workers."""

import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...schema import Model
from ..data.datasets import Entry
from ..data.preparation import OptionError, Preparation
from ..data.samples import Sample, SampleReader
from ..data.windows import is_warning
from ..graph.caller import ModelCaller

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

BATCH_SIZE, BATCH_BYTES = 500, 8 * 2**20
GROUP_VALUES = 2**17

Batch = list[Entry]


@dataclass(frozen=True)
class Unreadable:
    """A sample that could not be read, or whose scores were not numbers."""

    sample: str
    reason: str


@dataclass(frozen=True)
class Job:
    """All that a worker needs."""

    model: Model
    preparation: Preparation
    backend: str
    threads: int
    samples: int
    output: int
    indices: Mapping[Any, int]  # the model's index for each label of the data
    top: int
    keeps_mistakes: bool
    token: bytes = field(default_factory=lambda: os.urandom(16))  # lets a worker reuse its interpreter


@dataclass
class Tally:
    """What became of some samples. The counts take the same memory however many there are."""

    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)  # of true and predicted classes
    in_top: int = 0
    clipped: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)
    mistakes: dict[str, tuple[int, int]] = field(default_factory=dict)  # by sample, if the job keeps them
    example: str = ""  # how one sample was prepared

    def add(self, other: "Tally") -> None:
        self.pairs += other.pairs
        self.in_top += other.in_top
        self.clipped += other.clipped
        self.unreadable += other.unreadable
        self.mistakes |= other.mistakes
        self.example = self.example or other.example


class _Scorer:
    """One worker's interpreter."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.caller = ModelCaller(job.model, job.preparation.signature, job.backend, job.threads, job.samples)
        self.reader = SampleReader(job.model, job.preparation, job.backend, job.samples)
        self.port = self.caller.outputs[job.output]
        self.group = max(GROUP_VALUES // max(sum(port.size for port in self.caller.inputs), 1), 1)

    def score(self, batch: Batch) -> Tally:
        tally, titles, truths, rows = Tally(), [], [], []
        for sample in self._samples(batch, tally):
            with _noting_failure(sample.title, tally):
                rows.append(self._mean_codes(sample))
                titles.append(sample.title)
                truths.append(self.job.indices[sample.label])
            steps = [step for each in sample.steps.values() for step in each]
            tally.clipped += any(map(is_warning, steps))
            tally.example = tally.example or ", ".join(step for step in steps if not is_warning(step))
        if rows:
            self._count(titles, truths, self._scores(np.array(rows)), tally)
        return tally

    def _count(self, titles: list[str], truths: list[int], scores: np.ndarray, tally: Tally) -> None:
        are_scored = np.isfinite(scores.max(axis=1))  # a log-probability may be -inf, but not the best one
        rankings = np.argsort(-scores, axis=1, kind="stable")[:, : self.job.top].tolist()
        for title, truth, ranking, is_scored in zip(titles, truths, rankings, are_scored, strict=True):
            if not is_scored:
                tally.unreadable.append(Unreadable(title, "its scores are NaN or infinite"))
                continue
            tally.pairs[truth, ranking[0]] += 1
            tally.in_top += truth in ranking
            if self.job.keeps_mistakes and truth != ranking[0]:
                tally.mistakes[title] = truth, ranking[0]

    def _samples(self, batch: Batch, tally: Tally) -> Iterator[Sample]:
        """Samples, read several at a time because a decoder and a model evict each other from the cache."""
        group: list[Sample] = []
        for entry in batch:
            with _noting_failure(entry.title, tally):
                group.append(self.reader.read(entry))
            if len(group) >= self.group or (group and group[-1].timing):  # a recording is still being read
                yield from group
                group = []
        yield from group

    def _mean_codes(self, sample: Sample) -> np.ndarray:
        """The output's mean over a sample's windows."""
        self.caller.reset()
        total = np.zeros(self.port.size)
        for arrays in sample.windows:
            if (row := self.caller(arrays)[self.job.output]).size != total.size:
                raise ValueError("it gives several vectors of scores: it must hold one input, not a batch")
            total += row.ravel()
        return total / sample.count

    def _scores(self, codes: np.ndarray) -> np.ndarray:
        """Each sample's real scores. A lone score is the probability of class 1."""
        scale, zero_point = self.port.quantization or (np.ones(1), np.zeros(1))
        scores: np.ndarray = (codes - zero_point.ravel()) * scale.ravel()
        if self.port.size > 1:
            return scores
        if ((scores < 0) | (scores > 1 + 1e-6)).any():
            raise ValueError(f"output '{self.port.name}' is one score, but not a probability between 0 and 1")
        return np.hstack([1 - scores, scores])


@contextmanager
def _noting_failure(title: str, tally: Tally) -> Iterator[None]:
    """Count a sample that fails as unreadable, unless an option is to blame."""
    try:
        yield
    except OptionError:
        raise
    except (ValueError, OSError) as error:
        tally.unreadable.append(Unreadable(title, str(error).removeprefix(f"cannot read {title}: ")))


def split_batches(entries: Iterator[Entry], count: int) -> Iterator[Batch]:
    """Batches that are small enough to send to a worker, and numerous enough to share out."""
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        size += sum(given.source.nbytes for given in entry.group if isinstance(given.source, np.ndarray))
        if len(batch) >= min(BATCH_SIZE, count // 16 + 1) or size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


_worker = threading.local()


def _score_in_worker(job: Job, batch: Batch) -> Tally:
    if getattr(_worker, "token", None) != job.token:
        _worker.scorer, _worker.token = _Scorer(job), job.token
    tally: Tally = _worker.scorer.score(batch)
    return tally


def _spread(job: Job, batches: Iterator[Batch], executor: "Executor", in_flight: int) -> Iterator[Tally]:
    """Like `executor.map`, which would take in every batch at once."""
    pending: deque[Future[Tally]] = deque()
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


def score_batches(
    job: Job, batches: Iterator[Batch], executor: "Executor | None", jobs: int
) -> Iterator[Tally]:
    """Each batch's tally, from the executor's `jobs` workers, or from as many new processes, or from here."""
    if executor:
        yield from _spread(job, batches, executor, 2 * jobs)
    elif jobs == 1:
        yield from map(_Scorer(job).score, batches)
    else:
        from concurrent.futures import ProcessPoolExecutor

        # Ctrl-C reaches the workers too; only this process should answer it.
        with ProcessPoolExecutor(
            jobs, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
        ) as pool:
            yield from _spread(job, batches, pool, 2 * jobs)
