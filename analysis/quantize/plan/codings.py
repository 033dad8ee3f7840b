"""How real values are held: a type, a scale and a zero point."""

from typing import NamedTuple

import numpy as np

from ....ops.core.registry import range_quantization
from ....ops.numerics.quantization import quantize
from ....schema import DTYPES, Quantization
from ..calibrate.extremes import MASK, MASK_ALONE, Range

STEPS = {"INT8": 255, "INT16": 65534}
FINEST_RANGE = 1e-12  # a tensor with a narrower range counts as all zeros


class Coding(NamedTuple):
    type: str
    scale: float = 1.0
    zero_point: int = 0

    @staticmethod
    def covering(span: Range, type: str) -> "Coding":
        """The finest coding that holds the whole range, and 0 exactly. That of int16 is symmetric."""
        below, above = max(-span.low, 0), max(span.high, 0)
        if below + above < FINEST_RANGE:
            above = 1.0
        if type == "INT16":
            return Coding(type, _float32(max(below, above) / 32767))
        steps = round(255 * below / (below + above))
        steps = min(max(steps, int(below > above / 510)), 255 - (above > below / 510))
        scale = max(below / steps if steps else 0, above / (255 - steps) if steps < 255 else 0)
        return Coding(type, _float32(scale), int(np.iinfo(DTYPES[type]).min) + steps)

    @staticmethod
    def fixed(output_range: tuple[float, float], type: str) -> "Coding":
        """The coding that the format demands of a result with this range."""
        return Coding(type, *range_quantization(output_range, DTYPES[type]))

    @staticmethod
    def of_constant(values: np.ndarray, type: str) -> "Coding":
        return Coding.covering(constant_range(values), type)

    def encode(self, values: np.ndarray) -> np.ndarray:
        if self == FLOAT:
            return values
        with np.errstate(over="ignore"):
            return np.asarray(quantize(values, self.scale, self.zero_point, DTYPES[self.type]))

    def quantization(self) -> Quantization | None:
        return (
            None
            if self == FLOAT
            else Quantization(np.array([self.scale], np.float32), np.array([self.zero_point], np.int64))
        )


FLOAT = Coding("FLOAT32")


def constant_range(values: np.ndarray) -> Range:
    """A constant's range, in which a magnitude that stands for infinity is only large."""
    finite = np.nan_to_num(np.where(np.abs(values) >= MASK, np.sign(values) * MASK_ALONE, values))
    return Range(float(finite.min(initial=0)), float(finite.max(initial=0)))


def _float32(scale: float) -> float:
    return float(np.float32(scale))
