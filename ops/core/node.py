"""One operator of a graph, as its Prepare and Eval see it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array, OperatorError, Program, Shape, View
from ...schema import Model, ModelError, Options, escape_controls, read_flexbuffer
from .limits import Limits
from .tensor import Tensor

INDEX_TYPES = (np.int32, np.int64)
MAX_RANK = 16


class UnsupportedError(ModelError):
    """The model is sound, but asks for something that minirt lacks."""


class Dynamic(Exception):  # noqa: N818 - a signal to the interpreter, not an error
    """Raised in Prepare: the outputs cannot be sized before run time."""


@dataclass
class NeedsValue(Dynamic):
    """Prepare must run again, just before Eval, with this tensor's value."""

    tensor: Tensor


@dataclass
class Eager(Dynamic):
    """Only computing the outputs tells their sizes: `function` maps input arrays to a list of outputs."""

    function: Callable[..., Sequence[Array]]

    def run(self, site: Site, inputs: Sequence[Array | None]) -> Sequence[Array]:
        try:
            with np.errstate(all="ignore"):
                return self.function(*inputs)
        except OperatorError:
            raise
        except ValueError as error:
            raise OperatorError(f"{site}: {error}") from error


class Site(NamedTuple):
    """Where an operator stands in its model."""

    subgraph: int
    position: int
    name: str

    def __str__(self) -> str:
        where = f" of subgraph {self.subgraph}" if self.subgraph else ""
        return f"{escape_controls(self.name)} (operator {self.position}{where})"


class State(NamedTuple):
    """Memory that keeps its value between invocations."""

    view: View
    initial: Any
    owner: int | None  # the subgraph whose variable it is; None for a resource, which they all share

    def reset(self) -> None:
        self.view.array()[...] = self.initial


class Context(Protocol):
    """What the interpreter offers to operators that call subgraphs or keep state."""

    model: Model
    limits: Limits
    resources: dict[Hashable, State]
    has_builtin_kernels: bool  # whether no builtin was replaced, so operators mean what their names say
    bytes_held: int  # bytes held by the stages that are running or being prepared

    def state(
        self, key: Hashable, shape: Shape, dtype: DTypeLike, initial: Any = 0, owner: int | None = None
    ) -> View:
        """The state of that key, made on first use. The interpreter resets it and pickles it."""
        ...

    def reserve(self, nbytes: int, subject: object) -> None:
        """Count a constant that is about to be made against the memory limit."""
        ...

    def spend(self, operations: int, subject: object) -> None:
        """Count work that is about to be done against its limit."""
        ...

    def trace(
        self, subgraph: int, inputs: Sequence[Tensor], stand_ins: Mapping[int, Any] | None = None
    ) -> tuple[Program, list[Tensor]]:
        """Prepare a subgraph on these tensors, and give its steps and outputs. It may raise Dynamic.

        `stand_ins` maps operator positions to registrations that replace theirs. It is ignored under a hook
        or with custom operators, where the user could see the difference.
        """
        ...

    def call(self, subgraph: int, inputs: Sequence[Array | View]) -> list[Array]:
        """Run any subgraph now, and give copies of its outputs. An input that is a view is a constant."""
        ...


@dataclass(slots=True)
class Node:
    """An operator's tensors and options. Errors need not name the operator, as the interpreter adds that."""

    site: Site
    operands: list[Tensor | None]  # None where an optional input is absent
    outputs: list[Tensor]
    options: Options
    context: Context
    custom_options: bytes = b""
    intermediates: Sequence[Tensor] = ()
    departures: tuple[str, ...] = ()  # filled by Prepare, through `departs`

    @property
    def inputs(self) -> list[Tensor]:
        """All the inputs, none of which may be absent."""
        return [self.input(position) for position in range(len(self.operands))]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def attributes(self) -> dict[str, Any]:
        """A custom operator's options."""
        return read_flexbuffer(self.custom_options) if self.custom_options else {}

    def input(self, position: int) -> Tensor:
        if (tensor := self.optional(position)) is None:
            raise ModelError(f"input {position} is required, but absent")
        return tensor

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def spread(self, present: Sequence[Array]) -> list[Array | None]:
        """The arrays of the inputs that are present, with None put back for the others."""
        arrays = iter(present)
        return [None if tensor is None else next(arrays) for tensor in self.operands]

    def value(self, tensor: Tensor) -> Array:
        """An input's data, for Prepare. Asking for what only a run can tell makes the outputs dynamic."""
        if not tensor.is_constant:
            raise NeedsValue(tensor)
        return tensor.view.array()

    def integers(self, tensor: Tensor, count: int | None = None) -> list[int]:
        """As `value`, for a short list of sizes, axes or indices."""
        self.expect(tensor, np.int8, np.int16, *INDEX_TYPES)
        self.require(count in (None, tensor.size), f"{tensor} has {tensor.size} values, but needs {count}")
        return [int(number) for number in self.value(tensor).flat]

    def axis(self, axis: int, rank: int) -> int:
        """Check an axis, and count a negative one from the end."""
        self.require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def require(self, condition: object, message: str) -> None:
        if not condition:
            raise ModelError(message)

    def departs(self, reason: str) -> None:
        """Record that TFLite Micro gets this node wrong, so that its answer is not minirt's.

        The reason continues a sentence that starts "TFLite Micro": "ignores the weights' zero point".
        """
        if reason not in self.departures:
            self.departures += (reason,)

    def expect(self, tensor: Tensor, *dtypes: DTypeLike, rank: int | Collection[int] | None = None) -> None:
        """Check that a tensor has one of the types, if any are given, and the rank."""
        if dtypes and tensor.dtype not in dtypes:
            names = " or ".join(np.dtype(dtype).name for dtype in dtypes)
            raise UnsupportedError(f"{tensor} is {tensor.dtype}; convert the model so that it is {names}")
        if rank is not None and tensor.ndim not in ([rank] if isinstance(rank, int) else rank):
            raise ModelError(f"{tensor} has shape {list(tensor.shape)}, but needs rank {rank}")

    def same_type(self, first: Tensor, *others: Tensor) -> None:
        for other in others:
            if other.dtype != first.dtype:
                raise ModelError(f"{other} is {other.dtype}, but must be {first.dtype} like {first}")

    def define(self, shape: Sequence[int], dtype: DTypeLike | None = None, output: int = 0) -> Tensor:
        """Size an output, which must be of `dtype` if that is given, and return it."""
        tensor, sizes = self.outputs[output], tuple(map(int, shape))
        if dtype is not None and tensor.dtype != dtype:
            self.require(tensor.inferred, f"its output, {tensor}, is {tensor.dtype}, not {np.dtype(dtype)}")
            tensor.dtype = np.dtype(dtype)
        if min(sizes, default=0) < 0 or len(sizes) > MAX_RANK:
            raise ModelError(f"its output, {tensor}, would have the shape {list(sizes)}")
        self.context.limits.check_tensor(sizes, tensor.dtype.itemsize, tensor)
        tensor.shape = sizes
        return tensor
