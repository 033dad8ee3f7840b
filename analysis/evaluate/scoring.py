"""Running a classifier on batches of labelled samples, here or on workers."""

import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...schema import Model
from ..data.datasets import Batch
from ..data.preparation import OptionError, Preparation
from ..data.reader import InputReader
from ..graph.caller import ModelCaller

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

GROUP_VALUES = 2**17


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
    indices: dict[str | int, int]
    top: int
    token: bytes = field(default_factory=lambda: os.urandom(16))


@dataclass
class Tally:
    """Counts, which take the same memory however many samples they cover."""

    pairs: Counter[tuple[int, int]] = field(default_factory=Counter)  # of true and predicted classes
    in_top: int = 0
    clipped: int = 0
    unreadable: list[Unreadable] = field(default_factory=list)
    example: str = ""  # how one sample was prepared

    def add(self, other: "Tally") -> None:
        self.pairs += other.pairs
        self.in_top += other.in_top
        self.clipped += other.clipped
        self.unreadable += other.unreadable
        self.example = self.example or other.example


class _Sample(NamedTuple):
    title: str
    truth: int
    tensors: list[np.ndarray]  # one for each window


class _Scorer:
    """One worker's interpreter."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.caller = ModelCaller(job.model, job.preparation.signature, job.backend, job.threads, job.samples)
        self.reader = InputReader(self.caller.inputs[0], job.preparation, job.backend, job.samples)

    def score(self, batch: Batch) -> Tally:
        tally, titles, truths, windows = Tally(), [], [], []
        for group in self._groups(batch, tally):
            for sample in group:
                self.caller.reset()
                windows.append([self.caller([tensor])[self.job.output] for tensor in sample.tensors])
                titles.append(sample.title)
                truths.append(sample.truth)
        if windows:
            scores = self._scores(windows)
            is_scored = np.isfinite(scores.max(axis=1))  # a log-probability may be -inf, but not the best one
            tally.unreadable += [
                Unreadable(titles[at], "its scores are NaN or infinite") for at in np.flatnonzero(~is_scored)
            ]
            truth = np.array(truths)[is_scored]
            order = np.argsort(-scores[is_scored], axis=1, kind="stable")[:, : self.job.top]
            tally.pairs.update(zip(truth.tolist(), order[:, 0].tolist(), strict=True))
            tally.in_top = int((order == truth[:, None]).sum())
        return tally

    def _groups(self, batch: Batch, tally: Tally) -> Iterator[list[_Sample]]:
        """Samples, read several at a time because a decoder and a model evict each other from the cache."""
        group, held = [], 0
        for at, name in enumerate(batch.classes):
            source, steps = batch.samples[at], list[str]()
            title = source if isinstance(batch.samples, list) else f"#{batch.start + at}"
            try:
                tensors = self._read(source if isinstance(batch.samples, list) else np.asarray(source), steps)
            except OptionError:
                raise
            except (ValueError, OSError) as error:
                tally.unreadable.append(Unreadable(title, str(error).removeprefix(f"cannot read {title}: ")))
                continue
            is_clipped = steps[-1].startswith("warning")
            tally.clipped += is_clipped
            tally.example = tally.example or ", ".join(steps[: len(steps) - is_clipped])
            group.append(_Sample(title, self.job.indices[name], tensors))
            if (held := held + len(tensors) * tensors[0].size) > GROUP_VALUES:
                yield group
                group, held = [], 0
        yield group

    def _read(self, source: str | np.ndarray, steps: list[str]) -> list[np.ndarray]:
        """One sample's tensors. Each option must take effect on every sample."""
        reader = self.reader
        reader.used.clear()
        tensors = reader.read_file(source, steps) if isinstance(source, str) else reader.read(source, steps)
        self.job.preparation.refuse_unused(reader.used)
        return tensors

    def _scores(self, windows: list[list[np.ndarray]]) -> np.ndarray:
        """Each sample's mean scores. A lone score is the probability of class 1."""
        port = self.caller.outputs[self.job.output]
        rows = [row for sample in windows for row in sample]
        if any(row.size != port.size for row in rows):
            raise ValueError("a sample gave several vectors of scores: each must hold one input, not a batch")
        counts = np.array([len(sample) for sample in windows])
        real = port.decode(np.array(rows)).reshape(len(rows), -1).astype(float)
        with np.errstate(invalid="ignore"):
            scores: np.ndarray = np.add.reduceat(real, counts.cumsum() - counts) / counts[:, None]
        if port.size > 1:
            return scores
        if ((scores < 0) | (scores > 1)).any():
            raise ValueError(f"output '{port.name}' is one score, but not a probability between 0 and 1")
        return np.hstack([1 - scores, scores])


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
