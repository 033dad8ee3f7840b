"""A model as a microcontroller's code."""

from .files import TARGETS, CompiledFiles, compile_model

__all__ = ["TARGETS", "CompiledFiles", "compile_model"]
