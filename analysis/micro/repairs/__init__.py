"""Rewrites of what TFLite Micro lacks or gets wrong, in terms of what it has."""

from .pipeline import mended_share, repair

__all__ = ["mended_share", "repair"]
