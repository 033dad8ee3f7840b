"""Making models: the builder, edits of a graph, and a few examples."""

from .batch import with_batch_size
from .builder import Builder
from .channels import drop_constant_channels
from .edit import cut, drop_unused, expose

__all__ = ["Builder", "cut", "drop_constant_channels", "drop_unused", "expose", "with_batch_size"]
