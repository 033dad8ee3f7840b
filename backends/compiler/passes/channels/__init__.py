"""Passes that spare a layer the input channels that it need not multiply again and again."""

from .constant import drop_constant
from .uniform import hoist_uniform

__all__ = ["drop_constant", "hoist_uniform"]
