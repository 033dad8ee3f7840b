"""Rewrites of what TFLite Micro lacks or gets wrong, in terms of what it has."""

from .pipeline import repair

__all__ = ["repair"]
