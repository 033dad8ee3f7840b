"""The primitives. A program is a list of these, and a back end implements nothing else."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..schema import ModelError
from .view import Memory, View

Formula: TypeAlias = Callable[..., Any]


class OperatorError(ModelError, RuntimeError):
    """An operator cannot run on what it was given. Also a RuntimeError, as in LiteRT."""


@dataclass(eq=False, kw_only=True, slots=True)
class Step:
    outputs: tuple[View, ...] = ()
    inputs: tuple[View, ...] = ()
    origins: tuple[Hashable, ...] = ()  # the operators that it works for, to name in errors and profiles

    def views(self) -> Iterable[View]:
        return (part for view in self.outputs + self.inputs for part in view.parts())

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
    """output = the input folded by `ufunc` over the trailing axes that the output lacks."""

    ufunc: np.ufunc


@dataclass(eq=False, kw_only=True, slots=True)
class Host(Step):
    """outputs = function(*inputs), in Python."""

    function: Formula


@dataclass(eq=False, kw_only=True, slots=True)
class Check(Step):
    """Stop with `message` unless the input, a boolean scalar, is true. `{}` shows the further inputs."""

    message: str


@dataclass(eq=False, kw_only=True, slots=True)
class Label(Step):
    """Where jumps land."""

    turns: int = 1  # of the loop that starts here, if that is known


@dataclass(eq=False, kw_only=True, slots=True)
class Jump(Step):
    """Go on at `target`, unless there is an input, a boolean scalar, and it is true."""

    target: Label = field(default_factory=Label)


Place: TypeAlias = Callable[[Sequence[Step]], Memory]
"""Finds memory for the scratch buffers of the steps that a back end will really run."""


class Executable(Protocol):
    """A program that is bound to its memory."""

    @property
    def run(self) -> Callable[[], None]: ...

    def timings(self) -> list[tuple[Step, float]]:
        """Run once, and give the seconds spent in each step."""
        ...
