"""Pictures, drawn with matplotlib from the `plot` extra."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..schema import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, PALE_BLUE, ORANGE, RED, INK = "#2f6fa7", "#a9cce8", "#f5a65b", "#b03a2e", "#33475b"


@contextmanager
def figure(path: Path, width: float = 9, height: float = 5) -> Iterator["Figure"]:
    """Give a figure of this many inches to draw on, then save it in the format that `path` ends in."""
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("--plot needs matplotlib: pip install matplotlib") from error

    # A name from a model may hold dollar signs, which must not start a formula.
    with rc_context({"text.parse_math": False, "text.usetex": False}):
        drawing = Figure(figsize=(width, height), dpi=120, layout="constrained")
        yield drawing
        picture = io.BytesIO()
        drawing.savefig(picture, format=path.suffix.removeprefix(".") or "png")
    write_atomically(path, picture.getvalue())
