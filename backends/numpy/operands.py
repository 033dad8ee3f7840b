"""Reading and writing views, run-time shifts included, as NumPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..scalars import convert
from ..view import Array, Memory, View


def reader(view: View, memory: Memory, writeable: bool = True) -> Callable[[], Array]:
    """A function that gives the view's current elements."""
    shifted = view.shifts and view.size
    choices: Any = _choices(view, memory) if shifted else view.array(memory)
    if not writeable:
        choices.flags.writeable = False
    if not shifted:
        return lambda: choices
    indexed = [axis for axis in range(view.ndim) if any(s.indices.varies(axis) for s in view.shifts)]
    rest = [axis for axis in range(view.ndim) if axis not in indexed]
    picks = tuple(slice(None) if axis in indexed else 0 for axis in range(view.ndim))
    indices = [reader(shift.indices[picks].compact(), memory) for shift in view.shifts]
    if not indexed:
        return lambda: choices[(*(int(index()) for index in indices), ...)]
    # With the indexed axes in front, the rest are copied as whole runs.
    count = len(indices)
    choices = choices.transpose(*range(count), *(count + axis for axis in indexed + rest))
    grid = np.ix_(*(np.arange(view.shape[axis]) for axis in indexed))
    order = np.argsort(indexed + rest)
    return lambda: choices[(*(index() for index in indices), *grid)].transpose(order)


def writer(view: View, memory: Memory) -> Callable[[Any], None]:
    """A function that stores values in the view."""
    assert all(shift.indices.compact().size <= 1 for shift in view.shifts), "only scalars may shift an output"
    destination = reader(view, memory)
    if not view.shifts:
        return partial(assign, destination())
    return lambda values: assign(destination(), values)


def assign(destination: Array, values: Any) -> None:
    if getattr(values, "dtype", destination.dtype).kind == "f" and destination.dtype.kind in "iu":
        values = convert(values, destination.dtype)
    destination[...] = values


def _choices(view: View, memory: Memory) -> Array:
    """The view with one more leading axis for each shift, which runs over the possible indices."""
    shape = tuple(shift.limit for shift in view.shifts) + view.shape
    strides = tuple(shift.stride for shift in view.shifts) + view.strides
    return View(view.buffer, view.dtype, shape, strides, view.offset).array(memory)
