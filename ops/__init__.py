"""The operators. A new file here registers its own, and is imported when a model first needs one of them."""

from .core.custom import custom_operator, register_operator
from .core.limits import LOOP_COUNTS, Limits
from .core.node import MAX_RANK, Context, Dynamic, Eager, NeedsValue, Node, Site, State, UnsupportedError
from .core.registry import ALL_INPUTS, REGISTRY, Meanings, Registration, Weights, register
from .core.tensor import Tensor

__all__ = [
    "ALL_INPUTS",
    "LOOP_COUNTS",
    "MAX_RANK",
    "REGISTRY",
    "Context",
    "Dynamic",
    "Eager",
    "Limits",
    "Meanings",
    "NeedsValue",
    "Node",
    "Registration",
    "Site",
    "State",
    "Tensor",
    "UnsupportedError",
    "Weights",
    "custom_operator",
    "register",
    "register_operator",
]
