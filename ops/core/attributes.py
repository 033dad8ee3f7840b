"""A custom operator's numeric options, checked as they are read."""

import math

import numpy as np

from ...schema import ModelError
from .node import Node


class Attributes:
    """An option that is absent reads as `default`, which is 0 in both reference runtimes."""

    def __init__(self, node: Node) -> None:
        self._values = node.attributes

    def integer(self, name: str, low: int = 0, high: int = 2**31 - 1, default: int = 0) -> int:
        return int(self._number(name, low, high, default))

    def real(self, name: str) -> np.float32:
        return np.float32(self._number(name, -math.inf, math.inf, 0))

    def flag(self, name: str) -> bool:
        return bool(self.real(name))

    def _number(self, name: str, low: float, high: float, default: int) -> float:
        value = self._values.get(name, default)
        if not isinstance(value, int | float):
            raise ModelError(f"its option {name} is not a number")
        if not low <= value <= high:
            raise ModelError(f"its option {name} is {value}, outside {low} to {high}")
        return value
