"""What TFLite Micro, with its reference kernels, will make of a model."""

from .check import Finding, MicroReport, check_micro

__all__ = ["Finding", "MicroReport", "check_micro"]
