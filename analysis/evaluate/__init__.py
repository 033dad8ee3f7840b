"""Classifiers' accuracy on labelled data."""

from .accuracy import Evaluation, evaluate_model
from .comparison import Evaluations, evaluate_models

__all__ = ["Evaluation", "Evaluations", "evaluate_model", "evaluate_models"]
