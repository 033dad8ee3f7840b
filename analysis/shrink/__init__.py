"""Rewrites a model so that an unmodified TFLite Micro runs it in less RAM, with the same answers."""

from .choose import Footprint, Shrunk, shrink_model

__all__ = ["Footprint", "Shrunk", "shrink_model"]
