"""The NumPy back end: it replays a program's steps, one array operation each."""

from .replay import Replay, bind

__all__ = ["Replay", "bind"]
