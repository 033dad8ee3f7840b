"""Whether TFLite Micro will run a model, with its reference kernels or CMSIS-NN's, and in what arena."""

from .check import MicroReport, check_micro
from .findings import Finding

__all__ = ["Finding", "MicroReport", "check_micro"]
