"""The operators. Every module here is imported, so a new file registers its own."""

import importlib
import pkgutil

from .custom import custom_operator, register_operator
from .limits import LOOP_COUNTS, Limits
from .node import MAX_RANK, Context, Dynamic, Eager, NeedsValue, Node, Site, State, UnsupportedError
from .registry import REGISTRY, Kernel, register
from .tensor import Tensor

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f".{_module.name}", __name__)

__all__ = [
    "LOOP_COUNTS",
    "MAX_RANK",
    "REGISTRY",
    "Context",
    "Dynamic",
    "Eager",
    "Kernel",
    "Limits",
    "NeedsValue",
    "Node",
    "Site",
    "State",
    "Tensor",
    "UnsupportedError",
    "custom_operator",
    "register",
    "register_operator",
]
