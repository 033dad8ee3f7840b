"""The primitives. A program is a list of these, and a back end implements nothing else."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..schema import ModelError
from .view import Array, View

Formula: TypeAlias = Callable[..., Any]


class OperatorError(ModelError, RuntimeError):
    """An operator cannot run on what it was given. Also a RuntimeError, as in LiteRT."""


@dataclass(eq=False, kw_only=True, slots=True)
class Step:
    outputs: tuple[View, ...] = ()
    inputs: tuple[View, ...] = ()
    origins: tuple[Hashable, ...] = ()  # the operators that it works for, to name in errors and profiles

    def views(self) -> Iterable[View]:
        return [part for view in self.outputs + self.inputs for part in view.parts()]

    def reads(self) -> list[View]:
        """Its inputs, and the indices of all its views."""
        indices = [shift.indices for view in self.outputs for shift in view.shifts]
        return [part for view in (*self.inputs, *indices) for part in view.parts()]

    def error(self, message: str) -> OperatorError:
        return OperatorError(": ".join([*map(str, self.origins[-1:]), message]))


@dataclass(eq=False, kw_only=True, slots=True)
class Map(Step):
    """output = formula(*inputs), element by element; a copy if there is no formula."""

    formula: Formula | None = None


@dataclass(eq=False, kw_only=True, slots=True)
class Contract(Step):
    """output = the sum of the two inputs' products over the trailing axes that the output lacks."""


@dataclass(eq=False, kw_only=True, slots=True)
class Reduce(Step):
    """output = the input reduced by `ufunc` over the trailing axes that the output lacks."""

    ufunc: np.ufunc


@dataclass(eq=False, kw_only=True, slots=True)
class PythonStep(Step):
    """outputs = function(*inputs), in Python."""

    function: Formula


@dataclass(eq=False, kw_only=True, slots=True)
class Check(Step):
    """Fail with `message` if the first input, a boolean scalar, is false. Each `{}` shows another input."""

    message: str


@dataclass(eq=False, kw_only=True, slots=True)
class Label(Step):
    """Where jumps land."""

    turns: int = 1  # the iterations of the loop that starts here, if they are known


@dataclass(eq=False, kw_only=True, slots=True)
class Jump(Step):
    """Jump to `target`. With an input, a boolean scalar, jump only if that is false."""

    target: Label = field(default_factory=Label)


class Executable(Protocol):
    """A program that is bound to its memory."""

    backend: str
    python_steps: Sequence[Step]  # those for which native code returns to Python

    @property
    def runs(self) -> int:
        """How often it has run."""
        ...

    def run(self) -> object: ...

    def timings(self) -> list[tuple[Step, float]]:
        """Run once, and give the seconds spent in each step."""
        ...

    def transfers(self, array: Array) -> tuple[Callable[[Any], bool], Callable[[], Array]] | None:
        """Functions that write and read a small array faster than NumPy does, if the back end has them."""
        ...
