"""How the instruction "multiply_high" rounds a 64-bit product to its high 32 bits."""

from typing import NamedTuple


class Rounding(NamedTuple):
    quarters: int = 0  # so many times 2**30 are added to the product
    ties_down: bool = False  # whether 2**31 is then taken off, if the first factor is negative
    doubled: bool = False  # whether the result is then doubled


ROUNDING_DOUBLING = Rounding(quarters=1, doubled=True)
"""The rounding doubling multiply of TFLite's fixed-point arithmetic, which is Arm's VQRDMULH."""
