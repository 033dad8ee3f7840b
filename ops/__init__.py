"""The operators. Every module here is imported, so a new file registers its own."""

import importlib
import pkgutil

from .limits import Limits
from .node import Context, Dynamic, Eager, NeedsValue, Node, Site, UnsupportedError
from .registry import REGISTRY, Kernel, register
from .tensor import Tensor

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)

__all__ = [
    "REGISTRY",
    "Context",
    "Dynamic",
    "Eager",
    "Kernel",
    "Limits",
    "NeedsValue",
    "Node",
    "Site",
    "Tensor",
    "UnsupportedError",
    "register",
]
