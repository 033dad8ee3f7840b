"""Comparing layer by layer: a model with its quantized twin, or minirt with another runtime."""

from .runtimes import RuntimeDiff, diff_runtime
from .twins import ModelDiff, diff_models

__all__ = ["ModelDiff", "RuntimeDiff", "diff_models", "diff_runtime"]
