"""Finding the position of a value in a row."""

import numpy as np

from ...backends import Array, Formula, Program, Value, View


def positions_below(count: int) -> Array:
    """0 to `count - 1`, in the narrowest type that also holds `count`."""
    return np.arange(count, dtype=np.min_scalar_type(count))


def first_position(program: Program, rows: View, wanted: View) -> View:
    """Where each row first holds its wanted value, or else the rows' length."""
    count = rows.shape[-1]
    operands = rows, wanted[..., None], positions_below(count)
    found = program.map(lambda x, value, position: np.where(x == value, position, count), *operands)
    return program.reduce(np.minimum, found, [-1])


def count_before(program: Program, ordered: View, x: View, is_before: Formula) -> View:
    """For each element of `x`, how many of a sorted vector come before it, by binary search."""
    counts = program.fill(View.scratch(x.shape, np.int32), 0)
    if not (ordered.size and x.size):
        return counts

    def advance(count: Value, step: Value, probe: Value, value: Value) -> Value:
        return np.where((count + step <= ordered.size) & is_before(probe, value), count + step, count)

    with program.each(View.of(1 << np.arange(ordered.size.bit_length())[::-1], np.int32)) as (step,):
        probes = program.take(ordered, 0, program.map(lambda count, step: count + step - 1, counts, step))
        program.map(advance, counts, step, probes, x, out=counts)
    return counts
