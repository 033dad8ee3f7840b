"""A model as C source, with all that a firmware needs to run and test it on TFLite Micro."""

from .files import ExportedModel, export_model

__all__ = ["ExportedModel", "export_model"]
