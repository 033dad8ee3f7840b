"""The native back end: it fuses a program's steps and compiles them. `compiled.py` shows the passes."""

from .compiled import Compiled

__all__ = ["Compiled"]
