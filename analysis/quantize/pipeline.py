"""Quantizing a model: simplify it, calibrate it, choose its codings, write it, and measure the result."""

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ...ops import UnsupportedError
from ...schema import Model, dump, validate
from ..data.c_arrays import ModelSource, open_model
from ..data.datasets import ClassLabel
from ..data.labels import Labels, labels_for, read_labels
from ..data.ports import find_ports
from ..data.preparation import Preparation
from ..data.sources import Sources
from ..diff.noise import LayerDiff
from ..evaluate.classes import match_classes
from ..graph.entry import signature_subgraph
from ..graph.nodes import StoredNode
from .calibrate.calibration import calibrate
from .calibrate.samples import Split
from .graphs import Place
from .measurement import Fidelity, measure, score_output, worst_layer
from .plan.groups import Group
from .plan.network import Network
from .plan.scheme import Scheme
from .simplify import Simplified, simplify
from .support import describe, expect_float, left_float
from .widening import rank_groups
from .write.conversion import convert
from .write.micro import for_micro

ACTIVATION_TYPES = {"int8": "INT8", "int16": "INT16"}
IO_TYPES = {**ACTIVATION_TYPES, "uint8": "UINT8", "float": "FLOAT32"}
POOR_DB = 10  # at this ratio an output's error is about a third of its size


@dataclass(frozen=True)
class Quantized(Fidelity):
    """A quantized model, and how it did on the invocations that were kept aside."""

    data: bytes
    calibrated_on: int  # invocations
    measured_on: int
    worst: LayerDiff | None  # the layer that `minirt diff` blames
    reason: str
    widened: list[str]  # the tensors that `min_snr` made int16, the worst first
    reaches_min_snr: bool
    notes: list[str]


def quantize_model(
    model: ModelSource,
    data: Sources,
    preparation: Preparation | None = None,
    *,
    activations: str = "int8",
    io: str | None = None,
    min_snr: float | None = None,
    allow_float: bool = False,
    state: Mapping[str, str] | None = None,
    labels: Labels = None,
    order: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Quantized:
    """Quantize a float model with samples of its inputs, a fifth of which are kept aside to measure it.

    `activations` is "int8" or "int16". `io` is the type of the inputs and outputs: by default the same, or
    else one of those, "uint8" or "float". `min_snr` widens the worst layers to int16 until each output
    has so many decibels. `allow_float` lets operators with no int8 form stay float. `state` names, for
    each input that holds state, the output that is fed back to it. `labels` and `order` match the data's
    classes to the model's, as for `evaluate_model`.
    """
    io = io or activations
    for option, value, choices in (("activations", activations, ACTIVATION_TYPES), ("io", io, IO_TYPES)):
        if value not in choices:
            raise ValueError(f"--{option} takes {', '.join(choices)}, not '{value}'")
    if min_snr is not None and not math.isfinite(min_snr):
        raise ValueError("--min-snr takes a finite number of decibels")
    job = _Job(
        open_model(model), preparation or Preparation(), IO_TYPES[io], allow_float, _Progress(progress)
    )
    type = ACTIVATION_TYPES[activations]
    simplified = job.simplified(type)  # first, so that a model is refused before any data is read
    job.read(data, state or {}, labels, order)
    attempt = job.attempt(Scheme(job.calibrated(simplified), type, job.io))
    if min_snr is not None and type == "INT8" and attempt.fidelity.snr_db < min_snr:
        attempt = job.widen(attempt, min_snr)
    return job.finish(attempt, min_snr)


class _Progress:
    """Reports the steps of one stage after another, as the number of stages is not known beforehand."""

    def __init__(self, report: Callable[[int, int], None] | None) -> None:
        self.report = report

    def stage(self, steps: int = 0) -> Callable[..., None]:
        """A function to call after each step. It takes their number, if that was not known here."""
        done = 0

        def advance(total: int = steps) -> None:
            nonlocal done
            done += 1
            if self.report:
                self.report(done, total)

        return advance


class _Attempt(NamedTuple):
    scheme: Scheme
    model: Model
    fidelity: Fidelity


class _Job:
    """What all the attempts at quantizing one model share."""

    def __init__(
        self, model: Model, preparation: Preparation, io: str, allow_float: bool, progress: _Progress
    ) -> None:
        validate(model)
        find_ports(model, preparation.signature)
        expect_float(model, signature_subgraph(model, preparation.signature))
        self.original, self.preparation, self.signature = model, preparation, preparation.signature
        self.io, self.allow_float, self.progress = io, allow_float, progress

    def entry(self, model: Model) -> int:
        return signature_subgraph(model, self.signature)

    def simplified(self, type: str) -> Simplified:
        simplified = model, _ = simplify(self.original, type, may_assume=not self.allow_float)
        self.refuse(left_float(model, self.entry(model)))
        return simplified

    def refuse(self, obstacles: list[str]) -> None:
        if obstacles and not self.allow_float:
            raise UnsupportedError("; ".join([*obstacles, "give --allow-float to leave that in float32"]))

    def read(self, data: Sources, state: Mapping[str, str], labels: Labels, order: str | None) -> None:
        self.split = Split(self.original, data, self.preparation, state, self.progress.stage())
        self.notes = self.split.notes
        self.classes: dict[ClassLabel, int] = {}
        found, outputs = self.split.samples.classes, find_ports(self.original, self.signature)[1]
        if not found or (position := score_output(outputs, self.split)) is None:
            if labels or order:
                raise ValueError(
                    f"--{'labels' if labels else 'order'} would have no effect: "
                    "accuracy needs data with labels, and a model with one vector of scores"
                )
            return
        scores, count = outputs[position], max(outputs[position].size, 2)
        names = labels_for(scores, count, read_labels(labels), self.notes)
        try:
            self.classes = match_classes(found, names, count, order, self.notes)
        except ValueError as error:
            if labels or order:
                raise
            self.notes.append(f"accuracy is not measured, as {error}")  # the folders need not be classes

    def calibrated(self, simplified: Simplified) -> Network:
        (model, assumptions), advance = simplified, self.progress.stage(self.split.calibration_windows)
        calibration = calibrate(model, self.entry(model), self.signature, self.split, advance)
        with_nan = (place.tensor(model).name for place, seen in calibration.extremes.items() if seen.has_nan)
        self.refuse([assumptions[name] for name in with_nan if name in assumptions][:1])
        inputs, outputs = (
            [Place(x.subgraph, x.index) for x in side] for side in find_ports(model, self.signature)
        )
        fed_back: list[Group] = [(inputs[x], outputs[y]) for x, y in self.split.feedback.items()]
        return Network(model, self.entry(model), calibration, fed_back)

    def attempt(self, scheme: Scheme) -> _Attempt:
        model = convert(scheme, self.progress.stage(len(scheme.network.operators)))
        advance = self.progress.stage(self.split.kept_windows)
        return _Attempt(
            scheme, model, measure(self.original, model, self.signature, self.split, self.classes, advance)
        )

    def widen(self, narrow: _Attempt, min_snr: float) -> _Attempt:
        """The attempt with the fewest int16 tensors that reaches the ratio, or else the best one."""
        scheme, simplified = narrow.scheme, self.simplified("INT16")
        if dump(simplified.model) != dump(scheme.model):  # some operators can be int16 only in parts
            scheme = Scheme(self.calibrated(simplified), "INT8", self.io)
        ranked = rank_groups(scheme, self.signature, self.split, self.progress.stage())

        @cache
        def widened(count: int) -> _Attempt:
            return self.attempt(Scheme(scheme.network, "INT8", self.io, ranked[:count]))

        def is_enough(count: int) -> bool:
            return widened(count).fidelity.snr_db >= min_snr

        if not is_enough(len(ranked)):
            return max(narrow, widened(len(ranked)), key=lambda attempt: attempt.fidelity.snr_db)
        return widened(bisect.bisect(range(len(ranked)), False, key=is_enough))

    def finish(self, attempt: _Attempt, min_snr: float | None) -> Quantized:
        scheme, model, fidelity = attempt
        self.notes += [f"left in float32: {line}" for line in left_float(scheme.model, scheme.network.entry)]
        self.notes += [f"left in int8: {describe(alike)} has no int16 form" for alike in _left_narrow(scheme)]
        if fidelity.snr_db < POOR_DB and min_snr is None and scheme.type == "INT8":
            self.notes.append("warning: int8 damages this model; try --min-snr, or --activations int16")
        worst, reason = worst_layer(scheme.model, model, self.signature, self.split)
        model, on_micro = for_micro(model)
        return Quantized(
            **vars(fidelity),
            data=dump(model),
            calibrated_on=self.split.calibration_windows,
            measured_on=self.split.kept_windows,
            worst=worst,
            reason=reason,
            widened=[place.tensor(scheme.model).name for place in scheme.wide],
            reaches_min_snr=min_snr is None or fidelity.snr_db >= min_snr,
            notes=self.notes + on_micro,
        )


def _left_narrow(scheme: Scheme) -> list[list[StoredNode]]:
    """The operators of each kind that are int8 in a model that should be int16."""
    found: dict[str, list[StoredNode]] = {}
    for site, node in scheme.network.quantized.items():
        if scheme.type == "INT16" and scheme.operator_type(site) == "INT8":
            found.setdefault(node.name, []).append(node)
    return list(found.values())
