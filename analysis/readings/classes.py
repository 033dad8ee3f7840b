"""Vectors of class scores: the best classes, and when each occurs in a recording."""

from dataclasses import dataclass

import numpy as np

from ..data.labels import holds_scores
from .scene import Output, Scene, Score, label_of

DEFAULT_TOP = 5
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Event:
    """Successive windows in which a class is above the threshold, and its best score there."""

    index: int
    label: str | None
    start: float  # in seconds, or in rows if no rate is known
    end: float
    score: float


def score_vectors(scene: Scene) -> list[Output]:
    """The outputs that score classes. A detector's vectors have an entry for each box, so they do not."""
    return [
        output
        for output in scene.outputs
        if holds_scores(output.port, output.window_shape) and [*output.window_shape, 4] not in scene.shapes
    ]


def window_scores(output: Output) -> np.ndarray:
    """Real scores by window and class."""
    return output.real.reshape(-1, output.window_shape[-1])


def rank(output: Output, names: list[str] | None, top: int | None) -> list[Score]:
    """The best classes by their mean score. There are none if a score is NaN, since that one may be best."""
    with np.errstate(invalid="ignore"):
        scores = window_scores(output).mean(axis=0, dtype=float)
    best = [] if np.isnan(scores).any() else np.argsort(-scores, kind="stable")[: top or DEFAULT_TOP].tolist()
    return [Score(index, label_of(index, names), float(scores[index])) for index in best]


def read_events(scene: Scene, output: Output, names: list[str] | None) -> list[Event] | None:
    """The events in a recording, in order of time. Scores outside 0..1 have no default threshold."""
    assert scene.sample.timing
    scores = window_scores(output)
    if scene.given_threshold is not None or not ((scores < 0) | (scores > 1.001)).any():
        is_on = scores > scene.threshold(DEFAULT_THRESHOLD)
    elif names and scores.shape[1] > 1:
        scene.notes.append(
            f"output '{output.name}' is outside 0..1, so each window's best class is its event"
        )
        is_on = scores == scores.max(axis=1, keepdims=True)
    else:
        return None
    timing, events = scene.sample.timing, []
    for index in np.flatnonzero(is_on.any(axis=0)).tolist():
        windows = np.flatnonzero(is_on[:, index])
        for run in np.split(windows, np.flatnonzero(np.diff(windows) > 1) + 1):
            start, end = timing.span(int(run[0]), int(run[-1]))
            events.append(Event(index, label_of(index, names), start, end, float(scores[run, index].max())))
    return sorted(events, key=lambda event: (event.start, -event.score))
