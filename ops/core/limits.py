"""How much a model may ask for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...schema import ModelError

LOOP_COUNTS = "loop counts"
"""The key of the state that counts the iterations and the operations of an invocation's loops."""


@dataclass(frozen=True)
class Limits:
    """Pass another as `Interpreter(..., limits=Limits(...))`."""

    memory_bytes: int = 2 << 30  # of arenas, computed constants and state together
    operations: int = 10**11  # elements visited, in one allocation or invocation
    loop_iterations: int = 1_000_000  # in one invocation, over all loops
    call_depth: int = 64
    repeated_operators: int = 50_000  # prepared again for further calls and shapes, in one invocation
    compiled_steps: int = 30_000  # past it, NumPy runs the model; a step that needs new code counts more

    def exceeded(self, limit: str, subject: str) -> ModelError:
        """The error for going past the limit of that name."""
        return ModelError(
            f"{subject}, over the limit of {getattr(self, limit):,};"
            f" raise it with limits=minirt.Limits({limit}=...)"
        )

    def check_memory(self, nbytes: int, subject: object) -> None:
        if nbytes > self.memory_bytes:
            raise self.exceeded("memory_bytes", f"{subject} needs {nbytes:,} bytes")

    def check_tensor(self, shape: Sequence[int], itemsize: int, subject: object) -> None:
        # Empty axes count as 1, since NumPy refuses an empty array whose other axes overflow.
        self.check_memory(math.prod([size or 1 for size in shape]) * itemsize, subject)
