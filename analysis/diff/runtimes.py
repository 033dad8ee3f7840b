"""Where LiteRT or TFLite Micro first disagrees with minirt on one model."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from ...schema import Model, dump
from ..data.arrays import npz_bytes
from ..data.c_arrays import ModelSource, open_model
from ..data.ports import unsized_inputs
from ..data.preparation import Preparation
from ..data.samples import Samples
from ..data.sources import Sources
from ..graph.caller import Progress
from ..graph.nodes import byte_size
from ..micro import check_micro
from .layers import Layer, Layers, Probe, difference
from .samples import Arrays, Feed

RUNTIMES = {"litert": ("LiteRT", "ai-edge-litert"), "micro": ("TFLite Micro", "tflite-micro")}
FLOAT_TOLERANCE = 1e-4  # of a layer's largest magnitude: sums in another order differ in their last bits
SPARE_ARENA_BYTES = 32 << 20
SAMPLES_PER_PROCESS = 32  # every layer of these is kept on disk at once

Runs = Iterator[tuple[Arrays, Arrays]]


@dataclass(frozen=True)
class LayerAgreement(Layer):
    """A layer in both runtimes. The error is in codes if it is quantized, and infinite if sizes differ."""

    values: int
    differing: int
    max_error: float


@dataclass(frozen=True)
class RuntimeDiff:
    """Two runtimes compared. `first` is None if they agree everywhere."""

    runtime: str
    layers: list[LayerAgreement]
    first: LayerAgreement | None
    unscored_outputs: list[str]  # those that hold NaN, for which agreement means nothing
    samples: int
    notes: list[str]


def diff_runtime(
    model: ModelSource,
    against: str,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    backend: str = "auto",
    progress: Progress = None,
) -> RuntimeDiff:
    """Compare every layer with "litert" or "micro". Integers must be equal, and floats nearly so."""
    if against not in RUNTIMES:
        raise ValueError(f"the runtime must be one of {', '.join(RUNTIMES)}, not {against!r}")
    title, package = RUNTIMES[against]
    if not importlib.util.find_spec(package.replace("-", "_")):
        raise ImportError(f"{title} is not installed: pip install {package}")
    preparation = preparation or Preparation()
    side = Layers(open_model(model), preparation.signature)
    samples = Samples(side.original, inputs, preparation, backend)
    notes = list(samples.notes)
    feed = Feed(side, preparation, backend, len(samples), notes)
    probe = Probe(side.model, side.graph, side.numeric, backend, len(samples))
    if not probe.outputs:
        raise ValueError("the model computes no numbers to compare")
    counts = np.zeros((len(probe.outputs), 2), np.int64)
    largest = np.zeros(len(probe.outputs))
    with_nan: set[int] = set()
    for done, runs in enumerate(_run_samples(against, probe.model, map(feed.windows, samples.entries())), 1):
        for arrays, theirs in runs:
            ours = probe(arrays)
            with_nan.update(x for x in side.graph.outputs if x in side.numeric and np.isnan(ours[x]).any())
            for row, (index, actual) in enumerate(zip(probe.outputs, theirs, strict=True)):
                errors, tolerance = _compare(ours[index], actual)
                counts[row] += errors.size, np.count_nonzero(errors > tolerance)
                largest[row] = errors.max(initial=largest[row])
        probe.caller.reset()
        if progress:
            progress(done, len(samples))
    rows = zip(probe.outputs, counts.tolist(), largest.tolist(), strict=True)
    layers = [
        LayerAgreement(**vars(side.layers[index]), values=values, differing=differing, max_error=error)
        for index, (values, differing), error in rows
    ]
    first = next((layer for layer in layers if layer.differing), None)
    unscored = [side.layers[x].name for x in sorted(with_nan)]
    return RuntimeDiff(title, layers, first, unscored, len(samples), notes)


def _compare(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, float]:
    """Each value's error, and the largest that still counts as agreement."""
    if ours.size != theirs.size:
        return np.full(max(ours.size, theirs.size), np.inf), 0
    magnitude = float(abs(ours[np.isfinite(ours)]).max(initial=0)) if ours.dtype.kind in "fc" else 0
    return difference(ours, theirs), FLOAT_TOLERANCE * magnitude


def _run_samples(against: str, model: Model, samples: Iterator[Iterator[Arrays]]) -> Iterator[Runs]:
    """For each sample, the inputs of its invocations and the other runtime's outputs."""
    while True:
        with tempfile.TemporaryDirectory() as name:
            folder, starts, count = Path(name), [0], 0
            for windows in islice(samples, SAMPLES_PER_PROCESS):
                for arrays in windows:
                    named = {str(at): x for at, x in enumerate(arrays)}
                    (folder / f"in{count}.npz").write_bytes(npz_bytes(named))
                    count += 1
                starts.append(count)
            if not count:
                return
            _run_in_child(against, model, folder, starts)
            for span in pairwise(starts):
                yield ((_read(folder / f"in{n}.npz"), _read(folder / f"out{n}.npz")) for n in range(*span))


def _run_in_child(against: str, model: Model, folder: Path, starts: list[int]) -> None:
    """The other runtime has its own process, as it may crash."""
    (folder / "model.tflite").write_bytes(dump(model))
    arena = SPARE_ARENA_BYTES + 2 * sum(byte_size(x) for graph in model.subgraphs for x in graph.tensors)
    settings = [against, folder, len(model.subgraphs[0].outputs), arena, *starts]
    script = [sys.executable, "-P", Path(__file__).with_name("child.py"), *settings]
    child = subprocess.run([*map(str, script)], capture_output=True, text=True, errors="replace")
    if child.returncode:
        reasons = []
        if against == "micro":
            reasons = [f"{line}: give it a size with `minirt fix --shape`" for line in unsized_inputs(model)]
            reasons += map(str, check_micro(model).problems)
        outcome = f"crashed (signal {-child.returncode})" if child.returncode < 0 else "failed"
        lines = reasons or child.stderr.strip().splitlines()[-3:]
        raise RuntimeError("\n  ".join([f"{RUNTIMES[against][0]} {outcome} on this model", *lines]))


def _read(path: Path) -> Arrays:
    with np.load(path) as arrays:
        return [array.astype(object) if array.dtype.kind == "S" else array for array in arrays.values()]
