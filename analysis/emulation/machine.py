"""What the profile needs of an emulator."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol


class BasicBlock(NamedTuple):
    """Straight-line code that ran."""

    address: int
    size: int
    runs: int
    jumps: int  # the runs that a taken branch led to


class Machine(Protocol):
    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def call(self, function: str, *arguments: int) -> int:
        """Run one of the image's functions until it returns."""

    def count(self, code: range) -> None:
        """From now on, count the blocks at these addresses."""

    def blocks(self) -> Iterator[BasicBlock]:
        """Those that were counted. Nothing can run after this."""

    def close(self) -> None: ...
