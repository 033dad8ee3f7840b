"""Finding the channels of an integer network that are constant or unread, and removing them."""

from .drop import drop_constant_channels

__all__ = ["drop_constant_channels"]
