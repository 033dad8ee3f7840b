"""Making models: the builder, edits of a graph, and a few examples."""

from .batch import with_batch_size
from .builder import Builder
from .channels import drop_constant_channels
from .edit import cut, drop_unused, expose
from .replace import replace_operators

__all__ = [
    "Builder",
    "cut",
    "drop_constant_channels",
    "drop_unused",
    "expose",
    "replace_operators",
    "with_batch_size",
]
