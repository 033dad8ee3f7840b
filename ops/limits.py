"""How much a model may ask for."""

from dataclasses import dataclass

from ..schema import ModelError


@dataclass(frozen=True)
class Limits:
    """Pass another as `Interpreter(..., limits=Limits(...))`."""

    memory_bytes: int = 2 << 30
    loop_iterations: int = 1_000_000  # in one invocation
    call_depth: int = 64

    def check_memory(self, nbytes: int, subject: object) -> None:
        if nbytes > self.memory_bytes:
            raise ModelError(
                f"{subject} needs {nbytes:,} bytes, over the limit of {self.memory_bytes:,};"
                " raise it with limits=minirt.Limits(memory_bytes=...)"
            )
