"""The files that `minirt run` writes: raw outputs, a picture, and a timeline."""

import io
from pathlib import Path

import numpy as np

from ..analysis.data.arrays import npy_bytes, npz_bytes
from ..analysis.readings.classes import window_scores
from ..analysis.run import RunResult
from ..schema import escape_controls
from .plots import BLUE, ORANGE, figure
from .printing import shorten

MOST_LANES = 10


def array_file(suffix: str, names: list[str], samples: list[list[np.ndarray]]) -> bytes:
    """An .npz or an .npy. With several samples, each array gains a first axis that counts them."""
    arrays: dict[str, np.ndarray] = {}
    for position, (name, values) in enumerate(zip(names, zip(*samples, strict=True), strict=True)):
        if len({each.shape for each in values}) > 1:
            raise ValueError(f"output '{name}' changes shape between samples: save them one at a time")
        is_usable = name and name.isprintable() and name not in arrays
        key = name if is_usable else f"output_{position}"
        arrays[key] = np.stack(values) if len(values) > 1 else values[0]
    return npz_bytes(arrays) if suffix == ".npz" else npy_bytes(*arrays.values())


def picture_file(result: RunResult) -> bytes:
    """A .png."""
    stream = io.BytesIO()
    result.draw().save(stream, "png")
    return stream.getvalue()


def draw_timeline(result: RunResult, path: Path) -> None:
    """A lane for each of the strongest classes, with its score over time and its events shaded."""
    timing, output, events = result.scene.sample.timing, result.event_output, result.events or []
    if not timing or not output:
        raise ValueError("--plot would have no effect: it draws a recording's scores over time")
    scores = window_scores(output)
    names = result.scene.labels(output, scores.shape[1])
    lanes = sorted(np.argsort(-np.fmax.reduce(scores).astype(float), kind="stable")[:MOST_LANES].tolist())
    times = [sum(timing.span(window, window)) / 2 for window in range(len(scores))]
    with figure(path, height=1 + 0.7 * len(lanes)) as drawing:
        panels = drawing.subplots(len(lanes), sharex=True, sharey=True, squeeze=False)[:, 0]
        for lane, axes in zip(lanes, panels, strict=True):
            spans = [(event.start, event.end - event.start) for event in events if event.index == lane]
            axes.broken_barh(
                spans, (0, 1), color=ORANGE, alpha=0.4, linewidth=0, transform=axes.get_xaxis_transform()
            )
            axes.plot(times, scores[:, lane], ".-" if len(times) < 200 else "-", color=BLUE, linewidth=1)
            label = shorten(escape_controls(names[lane] if names else f"class {lane}"), 24)
            axes.set_ylabel(label, rotation=0, ha="right", va="center")
        axes.set(xlabel="seconds" if timing.rate else "rows", xlim=timing.span(0, len(scores) - 1))
