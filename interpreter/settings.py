"""What the user chose when making an interpreter."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ..backends import Array
from ..ops import Limits, Registration, Site

Hook: TypeAlias = Callable[[Site, list[Array | None], list[Array]], object]


class Settings(NamedTuple):
    backend: str = "numpy"
    threads: int = 1
    limits: Limits = Limits()
    operators: tuple[Registration, ...] = ()
    hook: Hook | None = None
    preserve_all_tensors: bool = False
    expected_runs: int | None = None
    is_on_disk: bool = False  # if not, the model is unlikely to recur, and no whole build of it is cached
