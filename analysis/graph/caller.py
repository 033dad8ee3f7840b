"""Calling one signature of a model, on whichever back end will finish the expected runs first."""

from collections.abc import Callable, Sequence

import numpy as np

from ...interpreter import Interpreter
from ...schema import Model
from ..data.ports import find_ports

Progress = Callable[[int, int], None] | None
"""An optional function that is told how many steps are done, and how many there are."""


class ModelCaller:
    """Arrays in, arrays out, in the order of the ports. `runs` says how many calls to expect."""

    def __init__(
        self,
        model: Model,
        signature: str | None = None,
        backend: str = "auto",
        threads: int = 1,
        runs: int = 1,
    ) -> None:
        self.inputs, self.outputs = find_ports(model, signature)
        self.interpreter = Interpreter(
            model_content=model, num_threads=threads, backend=backend, expected_runs=runs
        )
        self._signature = None if signature is None else self.interpreter.get_signature_runner(signature)

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._signature is None:
            result = self.interpreter(*arrays)
            return list(result) if isinstance(result, tuple) else [result]
        named = self._signature(**{port.name: array for port, array in zip(self.inputs, arrays, strict=True)})
        return [named[port.name] for port in self.outputs]

    def reset(self) -> None:
        """Forget the state that earlier calls left."""
        self.interpreter.reset_state()
