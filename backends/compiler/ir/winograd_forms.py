"""The transforms of Winograd's minimal filtering, along one axis.

A tile of outputs is a product of polynomials. Inputs and weights are evaluated at a few points, multiplied
there, and interpolated back.

For floats a tile is two outputs, so that each is computed from its own window alone. In a larger tile the
inputs of other windows cancel only up to rounding, and one huge value would spoil its neighbours. Integers
cancel exactly, so their tile can be four.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ...scalars import Value
from ...view import Array

POINTS = {3: (0, 1, -1), 5: (0, 0.625, -0.625, 1.5, -1.5)}
"""For each number of taps, the points besides infinity. They are chosen to keep float errors small."""

Transform: TypeAlias = Callable[..., Sequence[Value]]


class Form(NamedTuple):
    tile: int
    inputs: Transform  # from a tile's inputs to their values at the points
    weights: Array  # a matrix, from the taps to their values there
    outputs: Transform  # from the products there to a tile's outputs, times `gain`
    gain: int = 1  # which makes the weights' matrix whole


def tile_of_two(taps: int, gain: int = 1) -> Form:
    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[taps], terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(taps + 1)).T.round(12)
    scales = np.array([row[row != 0][-1] for row in inputs])[:, None]  # each row gets a factor of 1
    weights = gain * evaluation(taps) * scales
    return Form(2, partial(_times, inputs / scales), weights, partial(_times, evaluation(2).T), gain)


def _times(matrix: Array, *cells: Value) -> list[Value]:
    """Multiply by a small matrix, skipping its zeros."""
    results = []
    for row in matrix.tolist():
        terms = [(factor, cell) for factor, cell in zip(row, cells, strict=True) if factor]
        (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = total if factor == 1 else total * factor
        for factor, cell in others:
            if abs(factor) == 1:
                total = total + cell if factor > 0 else total - cell
            else:
                total = cell.apply("fma", factor, total)
        results.append(total)
    return results


def _six_inputs(*x: Value) -> list[Value]:
    """At 0, 1, -1, 2, -2 and infinity. Opposite points share their even and odd terms."""
    even, odd = x[4] - (x[2] << 2), x[3] - (x[1] << 2)
    far_even, far_odd = x[4] - x[2], (x[3] - x[1]) << 1
    first, last = ((x[0] - x[2]) << 2) + far_even, x[5] - x[3] - (far_odd << 1)
    return [first, even + odd, even - odd, far_even + far_odd, far_even - far_odd, last]


def _four_outputs(*y: Value) -> list[Value]:
    even, odd, far_even, far_odd = y[1] + y[2], y[1] - y[2], y[3] + y[4], y[3] - y[4]
    return [
        y[0] + even + far_even,
        odd + (far_odd << 1),
        even + (far_even << 2),
        odd + (far_odd << 3) + (y[5] << 1),
    ]


# The last point's weight is halved, and its product doubled, so that weights on two axes still fit int16.
_SIX_WEIGHTS = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 12]])

INTEGER_FORMS = tile_of_two(3, gain=2), Form(4, _six_inputs, _SIX_WEIGHTS, _four_outputs, gain=24)
"""For three taps. The transformed bytes of two axes fit int16."""
