"""Binding each step to its arrays once, and running the bound steps in order."""

import math
import time
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from ..program import brief
from ..steps import Check, Contract, Jump, Label, Map, OperatorError, PythonStep, Reduce, Step
from ..view import Array, Memory, View, coalesce
from .contract import bind_contract
from .operands import reader, writer
from .pieces import LONG_ELEMENTS, Action, Slices, in_pieces

MAP_ELEMENTS = 1 << 15  # a formula's temporaries stay in cache
SHORT_REDUCTION = 64
_scalar = itemgetter(())


class Replay:
    """Runs steps on NumPy arrays."""

    backend = "numpy"
    python_steps: Sequence[Step] = ()

    def __init__(self, steps: Sequence[Step], memory: Memory) -> None:
        positions = {step: position for position, step in enumerate(steps)}
        self._steps = steps
        self._actions = [bind(step, memory) for step in steps]
        self._targets = [positions[step.target] if isinstance(step, Jump) else None for step in steps]
        self.runs = 0

    def run(self) -> None:
        self.runs += 1
        _run(self._actions, self._targets)

    def transfers(self, array: Array) -> None:
        return None

    def timings(self) -> list[tuple[Step, float]]:
        seconds = dict.fromkeys(self._steps, 0.0)

        def timed(step: Step, action: Action) -> object:
            start = time.perf_counter()
            result = action()
            seconds[step] += time.perf_counter() - start
            return result

        _run([partial(timed, *pair) for pair in zip(self._steps, self._actions, strict=True)], self._targets)
        return list(seconds.items())


def _run(actions: Sequence[Action], targets: Sequence[int | None]) -> None:
    position, end = 0, len(actions)
    with np.errstate(all="ignore"):
        while position < end:
            goes_on, target = actions[position](), targets[position]
            position = position + 1 if target is None or goes_on else target


def bind(step: Step, memory: Memory) -> Action:
    """A function that performs one step. For a jump, it returns true if the jump is not taken."""
    match step:
        case Map():
            return _bind_map(step, memory)
        case Contract():
            return bind_contract(step, memory)
        case Reduce():
            return _bind_reduce(step, memory)
        case PythonStep():
            return _bind_python(step, memory)
        case Check():
            return _bind_check(step, memory)
        case Jump(inputs=(flag,)):
            return reader(flag, memory)
    assert isinstance(step, Jump | Label)
    return lambda: False


def _bind_map(step: Map, memory: Memory) -> Action:
    (out, *inputs), _ = coalesce(step.outputs + step.inputs)
    formula = step.formula
    if formula is None:
        (source,) = inputs
        if out.ndim > 1 and source.dtype == out.dtype and not out.dtype.hasobject:
            width = out.dtype.itemsize
            is_gathered = any(shift.indices.varies(-1) for shift in source.shifts)
            if out.strides[-1] == source.strides[-1] == width and not is_gathered:
                # NumPy moves one wide element much faster than a short row.
                out, source = (view[..., 0].bitcast(f"V{width * view.shape[-1]}") for view in (out, source))
        write, read = writer(out, memory), reader(source.compact(), memory)
        return lambda: write(read())

    def piece(key: Slices) -> Action:
        write, operands = writer(out[key], memory), [view[key].compact() for view in inputs]
        if any(view.shifts for view in operands):
            reads = [reader(view, memory) for view in operands]
            return lambda: write(formula(*[read() for read in reads]))
        arrays = [view.array(memory) for view in operands]
        if not out.ndim and all(view.dtype.kind in "biu" for view in operands):
            return lambda: write(formula(*map(_scalar, arrays)))  # a loop's counters; much faster than arrays
        return lambda: write(formula(*arrays))

    return in_pieces(out.shape, MAP_ELEMENTS, piece)


def _bind_reduce(step: Reduce, memory: Memory) -> Action:
    (out,), (source,) = step.outputs, step.inputs
    limit = max(LONG_ELEMENTS * out.size // source.size, 1)
    return in_pieces(out.shape, limit, lambda key: _bind_piece(step.ufunc, source[key], out[key], memory))


def _bind_piece(ufunc: np.ufunc, source: View, out: View, memory: Memory) -> Action:
    result, read = out.array(memory), reader(source, memory)
    cells = source.shape[out.ndim :]
    if math.prod(cells) > min(SHORT_REDUCTION, out.size // SHORT_REDUCTION):
        # Along an outer axis NumPy adds one by one, which loses float32 precision on long sums.
        dtype = np.float64 if ufunc is np.add and out.dtype == np.float32 else out.dtype
        write, axes = writer(out, memory), tuple(range(out.ndim, source.ndim))
        return lambda: write(ufunc.reduce(read(), axes, dtype))
    first, *others = [(..., *cell) for cell in np.ndindex(cells)]

    def run() -> None:  # many small windows: one pass for each of their cells
        values = read()
        result[...] = values[first]
        for cell in others:
            ufunc(result, values[cell], out=result, dtype=out.dtype, casting="unsafe")

    return run


def _bind_python(step: PythonStep, memory: Memory) -> Action:
    reads = [reader(view, memory, writeable=False) for view in step.inputs]
    writes, expected = [writer(view, memory) for view in step.outputs], [view.shape for view in step.outputs]

    def run() -> None:
        try:
            results = step.function(*[read() for read in reads])
        except OperatorError:
            raise
        except ValueError as error:
            raise step.error(str(error)) from error
        if not writes:
            return
        arrays = list(map(np.asarray, results if isinstance(results, (tuple, list)) else [results]))
        if (shapes := [array.shape for array in arrays]) != expected:
            raise step.error(f"Eval gave results of shapes {shapes}, but Prepare sized them {expected}")
        for write, array in zip(writes, arrays, strict=True):
            write(array)

    return run


def _bind_check(step: Check, memory: Memory) -> Action:
    holds, *shown = [reader(view, memory) for view in step.inputs]

    def run() -> None:
        if not holds():
            message = step.message
            for read in shown:
                message = message.replace("{}", brief(read()), 1)
            raise step.error(message)

    return run
