"""The program that an operator's Eval writes: primitives, recorded in order."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .steps import Check, Contract, Formula, Jump, Label, Map, OperatorError, PythonStep, Reduce, Step
from .view import STAY, Array, DType, Shift, View

Operand: TypeAlias = View | Array | np.generic
"""A view, or values that become a constant."""


class Program:
    """Records steps. Methods write to `out`, or else to a new temporary, and return what they wrote.

    A step's output may overlap an input only in a map, and only if the two are the same view.
    """

    def __init__(self, origin: Hashable = None) -> None:
        self.steps: list[Step] = []
        self.origin = origin

    def copy(self, source: Operand, out: View | None = None) -> View:
        """Copy with broadcasting, converting to the type of `out`."""
        return self.map(None, source, out=out)

    def fill(self, out: View, value: Any) -> View:
        return self.copy(View.of(value, out.dtype), out)

    def map(self, formula: Formula | None, *operands: Operand, out: View | None = None) -> View:
        """Apply an elementwise NumPy function, with broadcasting; `backends.scalars` says what it may use.

        It may capture scalars and lookup tables, but takes every other array as an operand.
        """
        inputs = [_view(operand) for operand in operands]
        if out is None:
            shape = np.broadcast_shapes(*(view.shape for view in inputs))
            out = View.scratch(shape, _result_type(formula, inputs))
        if out.size:
            spread = tuple(view.broadcast_to(out.shape) for view in inputs)
            self._add(Map(outputs=(out,), inputs=spread, formula=formula))
        return out

    def contract(self, a: Operand, b: Operand, axes: int, dtype: DTypeLike) -> View:
        """Sum `a * b`, broadcast together, over the last `axes` axes, in accumulators of `dtype`.

        Windows, transposes and `None` axes make this any convolution or matrix product. Weights go in `b`.
        """
        a, b = _view(a), _view(b)
        shape = np.broadcast_shapes(a.shape, b.shape)
        out = View.scratch(shape[: len(shape) - axes], dtype)
        if not math.prod(shape):
            return self.fill(out, 0)
        self._add(Contract(outputs=(out,), inputs=(a.broadcast_to(shape), b.broadcast_to(shape))))
        return out

    def reduce(self, ufunc: np.ufunc, x: View, axes: Sequence[int], dtype: DTypeLike | None = None) -> View:
        """Reduce over `axes` with add, multiply, maximum, minimum, logical_and or logical_or."""
        reduced = sorted({axis % x.ndim for axis in axes})
        kept = [axis for axis in range(x.ndim) if axis not in reduced]
        out = View.scratch([x.shape[axis] for axis in kept], x.dtype if dtype is None else dtype)
        if not x.size:
            return self.fill(out, identity(ufunc, out.dtype))
        self._add(Reduce(outputs=(out,), inputs=(x.transpose(*kept, *reduced),), ufunc=ufunc))
        return out

    def host(self, function: Formula, inputs: Sequence[Operand], outputs: Sequence[View]) -> None:
        """A Python step: a function of arrays, which returns an array or a sequence of one for each output.

        A ValueError that it raises is reported with the operator's name.
        """
        self._add(PythonStep(outputs=tuple(outputs), inputs=tuple(map(_view, inputs)), function=function))

    def check(self, condition: Formula, *operands: Operand, message: str) -> None:
        """Fail at run time unless `condition` holds everywhere. Each `{}` in `message` shows an operand."""
        holds = self.map(condition, *operands)
        if holds.size != 1:
            holds = self.reduce(np.logical_and, holds, range(holds.ndim))
        self._add(Check(inputs=(holds.reshape(), *map(_view, operands)), message=message))

    def take(
        self, source: View, axis: int, indices: Operand, message: str | None = None, size: int | None = None
    ) -> View:
        """The view whose elements are picked along `axis` by `indices`, which broadcast against the rest.

        `axis` keeps its place: its size becomes that of `indices` there (so 1 for a scalar), or, given a
        `size`, it is a run of that many elements from the index. Nothing is copied, and a view taken by a
        scalar can be written. Indices out of range fail with `message`, where `{}` shows them. Without
        a message they are clamped, which takes no check.
        """
        indices, run = _view(indices), 1 if size is None else size
        limit = source.shape[axis] - run + 1

        def inside(index: Any) -> Any:
            return (index >= 0) & (index < limit)

        if message is None:
            assert limit > 0
            clamped, last = View.scratch(indices.shape, np.int64), min(limit - 1, np.iinfo(indices.dtype).max)
            indices = self.map(lambda index: np.minimum(np.maximum(index, 0), last), indices, out=clamped)
        elif indices.is_constant:
            if not inside(indices.array()).all():
                raise OperatorError(f"{self.origin}: {message.replace('{}', brief(indices.array()))}")
            indices = View.of(indices.array(), np.int64)
        else:
            # A private copy, so that nothing can change the indices once they are checked.
            indices = self.copy(indices, View.scratch(indices.shape, np.int64))
            self.check(inside, indices, message=message)
        shape, moves = list(source.shape), [(old, 1) for old in range(source.ndim)]
        shape[axis], moves[axis] = run, (axis, 1) if run > 1 else STAY
        taken = source.remap(shape, moves).broadcast_to(np.broadcast_shapes(tuple(shape), indices.shape))
        if limit < 1:  # no index is valid, so the check above never lets this be read
            return View.scratch((), source.dtype).broadcast_to(taken.shape)
        shift = Shift(indices.broadcast_to(taken.shape), source.strides[axis], limit)
        return dataclasses.replace(taken, shifts=(*taken.shifts, shift))

    @contextmanager
    def when(self, flag: View) -> Iterator[None]:
        """Run the block's steps only if `flag`, a boolean with one element, is true."""
        skip = Jump(inputs=(self._flag(flag),))
        self._add(skip)
        yield
        self._add(skip.target)

    @contextmanager
    def loop(self, turns: int = 1) -> Iterator[Callable[[View], None]]:
        """Repeat the block's steps. It yields `go_on_if(flag)`, which leaves the loop on a false flag.

        A value that passes from one iteration to the next must be written before the loop too. `turns` is
        the number of iterations, if it is known, and serves only to estimate costs.
        """
        top, end = Label(turns=turns), Label()
        self._add(top)
        yield lambda flag: self._add(Jump(inputs=(self._flag(flag),), target=end))
        self._add(Jump(target=top))
        self._add(end)

    @contextmanager
    def each(self, *sequences: View) -> Iterator[list[View]]:
        """Repeat the block along the views' first axis, which is not empty; it yields their current items."""
        count = sequences[0].shape[0]
        assert count > 0 and all(sequence.shape[0] == count for sequence in sequences)
        assert not any(shift.indices.varies(0) for sequence in sequences for shift in sequence.shifts)
        if count == 1:
            yield [sequence[0] for sequence in sequences]
            return
        turn = self.fill(View.scratch((), np.int64), 0)
        items = []
        for sequence in sequences:
            shift = Shift(turn.broadcast_to(sequence.shape[1:]), sequence.strides[0], count)
            items.append(dataclasses.replace(sequence[0], shifts=(*sequence[0].shifts, shift)))
        with self.loop(count) as go_on_if:
            yield items
            self.map(lambda done: done + 1, turn, out=turn)
            go_on_if(self.map(lambda done: done < count, turn))

    def extend(self, other: Program) -> None:
        """Append the steps of another program, once."""
        self.steps += other.steps

    def _flag(self, flag: View) -> View:
        return (self.copy(flag) if flag.shifts else flag).reshape()

    def _add(self, step: Step) -> None:
        for view in step.outputs + step.inputs:
            view.prove_in_bounds()
        assert not any(view.buffer.constant for view in step.outputs)
        step.origins = (self.origin,)
        self.steps.append(step)


def identity(ufunc: np.ufunc, dtype: DType) -> Any:
    """What reducing no elements gives."""
    if ufunc.identity is not None:
        return dtype.type(ufunc.identity)
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if ufunc is np.maximum else np.iinfo(dtype).max)
    if dtype.kind == "b":
        return np.bool_(ufunc is np.minimum)
    return dtype.type(-np.inf if ufunc is np.maximum else np.inf)


def brief(values: Array) -> str:
    """Values short enough for a message."""
    return np.array2string(values.squeeze(), threshold=12, separator=", ").replace("\n", "")


def _view(operand: Operand) -> View:
    return operand if isinstance(operand, View) else View.of(operand)


def _result_type(formula: Formula | None, inputs: Sequence[View]) -> DType:
    if formula is None:
        return inputs[0].dtype
    result: Array = formula(*(np.empty(0, view.dtype) for view in inputs))
    return result.dtype
