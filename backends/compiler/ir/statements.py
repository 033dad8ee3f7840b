"""Routines: a microcontroller's code as loops, assignments and calls, to be printed as LLVM IR or as C."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...view import DType

POINTER = np.dtype("V4")
INT, BYTE = np.dtype(np.int32), np.dtype(np.uint8)


class Operand(NamedTuple):
    """A literal, or the result of a statement. Only a variable is ever assigned again."""

    name: str  # "" for a literal
    dtype: DType
    lanes: int = 1
    literal: bytes = b""
    is_variable: bool = False

    @property
    def number(self) -> Any:
        return np.frombuffer(self.literal, self.dtype)[0].item()


class Statement(NamedTuple):
    """`op` is that of a nest's instruction, one that a core adds, or one of these:

    load (pointer), store (pointer, value)    `detail` is the offset in bytes, and the address's alignment
    offset (pointer, bytes), symbol           a moved pointer, and one to the constants that `detail` names
    gather (pointer, indices)                 a vector of a table's entries
    copy (value), splat (value), join (...)   the same value, as it is, in every lane, or side by side
    repeat (count), when (flag), block        run the body; a count is at least 1
    switch (number)                           its body is cases, each with a number as its `detail`
    call (...), label, goto, return (value)   `detail` names the routine or the label
    """

    op: str
    result: Operand | None = None
    args: tuple[Operand, ...] = ()
    detail: Any = None
    body: tuple[Statement, ...] = ()

    def walk(self) -> Iterator[Statement]:
        yield self
        for inner in self.body:
            yield from inner.walk()


class Routine(NamedTuple):
    parameters: tuple[Operand, ...]
    body: tuple[Statement, ...]
    result: DType | None = None

    def statements(self) -> Iterator[Statement]:
        return (inner for statement in self.body for inner in statement.walk())


def literal(number: Any, dtype: DTypeLike = INT) -> Operand:
    return Operand("", np.dtype(dtype), literal=np.array(number, dtype).tobytes())


class Writer:
    """Collects the statements of one routine."""

    def __init__(self) -> None:
        self._parameters: list[Operand] = []
        self._body: list[Statement] = []
        self._counts: dict[str, int] = {}

    def routine(self, result: DType | None = None) -> Routine:
        return Routine(tuple(self._parameters), tuple(self._body), result)

    def parameter(self, name: str, dtype: DType = POINTER) -> Operand:
        self._parameters.append(Operand(self._unique(name), dtype, is_variable=True))
        return self._parameters[-1]

    def emit(self, op: str, dtype: DTypeLike, *args: Operand, detail: Any = None, lanes: int = 0) -> Operand:
        """A new value. Unless `lanes` is given, it has those of its widest argument, and the others too."""
        if not lanes:
            lanes = max([arg.lanes for arg in args], default=1)
            args = tuple([self.splat(arg, lanes) for arg in args])
        result = Operand(self._unique("v"), np.dtype(dtype), lanes)
        self._body.append(Statement(op, result, args, detail))
        return result

    def splat(self, value: Operand, lanes: int) -> Operand:
        if value.lanes == lanes or value.literal:
            return value._replace(lanes=lanes)
        return self.emit("splat", value.dtype, value, lanes=lanes)

    def variable(self, name: str, first: Operand) -> Operand:
        variable = Operand(self._unique(name), first.dtype, first.lanes, is_variable=True)
        self.assign(variable, "copy", first)
        return variable

    def assign(self, variable: Operand, op: str, *args: Operand, detail: Any = None) -> None:
        self._body.append(Statement(op, variable, args, detail))

    def do(self, op: str, *args: Operand, detail: Any = None) -> None:
        self._body.append(Statement(op, None, args, detail))

    def moved(self, pointer: Operand, distance: int) -> Operand:
        return self.emit("offset", POINTER, pointer, literal(distance)) if distance else pointer

    def move(self, pointer: Operand, distance: int) -> None:
        if distance:
            self.assign(pointer, "offset", pointer, literal(distance))

    @contextmanager
    def nested(self, op: str, *args: Operand, detail: Any = None) -> Iterator[None]:
        outer, self._body = self._body, []
        yield
        outer.append(Statement(op, None, args, detail, tuple(self._body)))
        self._body = outer

    def _unique(self, name: str) -> str:
        count = self._counts[name] = self._counts.get(name, 0) + 1
        return f"{name}{count}" if count > 1 or name == "v" else name
