"""A small Python interpreter for .tflite models, bit-exact with TFLite Micro."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .interpreter import Interpreter
    from .models import Builder, cut, drop_unused, expose
    from .ops import Limits
    from .schema import ModelError, load, save

__version__ = "0.1.0"
__all__ = ["Builder", "Interpreter", "Limits", "ModelError", "cut", "drop_unused", "expose", "load", "save"]

# Imported on first use, so that a program pays only for what it calls.
_HOMES = {
    "Interpreter": "interpreter",
    "Limits": "ops",
    **dict.fromkeys(("ModelError", "load", "save"), "schema"),
    **dict.fromkeys(("Builder", "cut", "drop_unused", "expose"), "models"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
