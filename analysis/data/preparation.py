"""The options that say how files become tensors."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_PIXELS = "pictures, and arrays of pixels from 0 to 255 for an input shaped like a picture"
_APPLIES_TO = {
    "pixel_range": f"sound, {_PIXELS}",
    "mean": _PIXELS,
    "std": _PIXELS,
    "raw": "pictures, sound and numbers",
    "rate": "sound, and tables that are cut into windows",
    "frontend": "sound",
    "hop": "sound and tables that are cut into windows",
    "frame_hop": "a --frontend that takes several frames for a window",
    "columns": "tables",
    "label_column": "tables",
    "fill": "inputs that are not given",
    "seed": "inputs that are filled with random values",
}


class OptionError(ValueError):
    """An option is missing or wrong, so no other file of the same kind could be read either."""


@dataclass(frozen=True)
class Preparation:
    """How files become tensors. Each field is the command-line option of its name."""

    pixel_range: tuple[float, ...] | None = None  # the real values of black and white
    mean: tuple[float, ...] | None = None  # a pixel of 0..255 becomes (pixel - mean) / std
    std: tuple[float, ...] | None = None
    raw: bool = False  # pixels, samples and numbers are the tensor's own codes
    rate: float | None = None  # the model's sample rate, or a table's rows per second
    frontend: str | Path | None = None  # a model that turns frames of sound into features
    hop: int | None = None  # samples of sound, or rows of a table, from one window to the next
    signature: str | None = None
    fill: str | None = None  # for inputs not given: random, zeros, iota or a number
    seed: int = 12345
    frame_hop: int | None = None  # samples from one of the front end's frames to the next
    columns: tuple[str, ...] | None = None  # the names of a table's columns, in the model's order
    label_column: str | None = None
    letterbox: bool = False  # pictures are padded to the input's proportions, as `--as yolo` has them

    def __post_init__(self) -> None:
        if self.raw + bool(self.pixel_range) + bool(self.mean or self.std) > 1:
            raise ValueError("give only one of --raw, --range and --mean with --std")
        if self.pixel_range and (len(self.pixel_range) != 2 or len(set(self.pixel_range)) != 2):
            raise ValueError("--range takes two different numbers, as in 0:1, -1:1 or 0:255")
        if any(x is not None and not 0 < x < math.inf for x in (self.hop, self.frame_hop, self.rate)):
            raise ValueError("--hop, --frame-hop and --rate take positive numbers")
        if self.label_column in (self.columns or ()):
            raise ValueError(f"'{self.label_column}' holds the labels, so it cannot be among --columns")
        numbers = (*(self.pixel_range or ()), *(self.mean or ()), *(self.std or ()))
        if not all(map(math.isfinite, numbers)) or 0 in (self.std or ()):
            raise ValueError("--range, --mean and --std take finite numbers, and --std cannot be 0")

    @property
    def scales_pixels(self) -> bool:
        """Whether the options give the real values of black and white."""
        return bool(self.pixel_range or self.mean or self.std)

    @cached_property
    def _given(self) -> list[str]:
        return [field for field in _APPLIES_TO if getattr(self, field) != getattr(Preparation, field)]

    def refuse_unused(self, used: Collection[str]) -> None:
        """Raise if a field was set that is not among those that took effect."""
        for field in self._given:
            if field not in used:
                option = field.removeprefix("pixel_").replace("_", "-")
                raise OptionError(
                    f"--{option} would have no effect here: it applies only to {_APPLIES_TO[field]}"
                )
