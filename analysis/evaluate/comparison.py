"""Several classifiers on the same samples."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data.c_arrays import ModelSource
from ..data.preparation import Preparation
from ..data.sources import Sources
from .accuracy import Evaluation, evaluate_model


@dataclass(frozen=True)
class Disagreement:
    """A sample that every model could score, and that they answer differently."""

    sample: str
    label: str
    answers: list[str]  # one for each model


@dataclass(frozen=True)
class Evaluations:
    """Each model's figures, and the samples on which they disagree."""

    models: list[Evaluation]
    disagreements: list[Disagreement]


def evaluate_models(
    models: Sequence[ModelSource], data: Sources, preparation: Preparation | None = None, **options: Any
) -> Evaluations:
    """Score each classifier as `evaluate_model` does, whose options these are."""
    mistakes: list[dict[str, tuple[str, str]]] = [{} for _ in models]
    results = [
        evaluate_model(model, data, preparation, mistakes=own, **options)
        for model, own in zip(models, mistakes, strict=True)
    ]
    unscored = {entry.sample for result in results for entry in result.unreadable}
    labels = {title: label for own in mistakes for title, (label, _) in own.items() if title not in unscored}
    missed = (
        Disagreement(sample, label, [own[sample][1] if sample in own else label for own in mistakes])
        for sample, label in sorted(labels.items(), key=lambda item: _in_counting_order(item[0]))
    )
    return Evaluations(results, [each for each in missed if len(set(each.answers)) > 1])


def _in_counting_order(title: str) -> str:
    """A key by which sample #2 comes before #10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), title)
