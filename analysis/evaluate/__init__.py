"""A classifier's accuracy on labelled data."""

from .accuracy import Evaluation, evaluate_model

__all__ = ["Evaluation", "evaluate_model"]
