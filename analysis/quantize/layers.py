"""Convolutions and dense layers seen as matrix products: each output position is a row of inputs."""

import math

import numpy as np

from ...backends import Shape
from ...ops import Weights
from ...ops.numerics.window import Window
from ...schema import Model
from ..graph.nodes import StoredNode
from .graphs import Runs

ROWS_PER_COLUMN, FEWEST_ROWS = 32, 8192  # how many rows fit a layer well
MOST_VALUES = 2**22  # in all of a layer's rows


def is_layer(node: StoredNode) -> bool:
    """Whether the operator sums products of its input and its weights."""
    return bool(node.registration.weights and node.registration.weights.layout)


def weights_of(layer: StoredNode) -> Weights:
    """Where the layer takes its weights and its bias."""
    assert layer.registration.weights
    return layer.registration.weights


def pads_with_zeros(node: StoredNode) -> bool:
    """Whether some of the layer's taps may read a zero that is not in its input."""
    facts = weights_of(node)
    taps = math.prod(node.input(facts.input).shape[axis] for axis in facts.layout[1:-1])
    return facts.transposed or (taps > 1 and node.option("padding") != "VALID")


def weight_matrices(model: Model, node: StoredNode, channels: int) -> np.ndarray:
    """The weights as [groups, outputs of a group, taps and inputs of a group], for so many input channels."""
    facts = weights_of(node)
    weights = np.asarray(model.constant(node.input(facts.input))).transpose(facts.layout)
    groups = channels // weights.shape[-1] if weights.ndim > 2 else 1
    return weights.reshape(groups, len(weights) // groups, -1)


def stored_weights(node: StoredNode, matrices: np.ndarray) -> np.ndarray:
    """The inverse of `weight_matrices`."""
    facts = weights_of(node)
    shape = [node.input(facts.input).shape[axis] for axis in facts.layout]
    return matrices.reshape(shape).transpose(np.argsort(facts.layout))


def by_column(values: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """A value for each input channel, or one for all, as one for each column of the matrices."""
    groups, _, columns = matrices.shape
    each_group = np.resize(values, max(len(values), groups)).reshape(groups, 1, -1)
    return np.tile(each_group, columns // each_group.shape[2])


def sample_rows(
    node: StoredNode, matrices: np.ndarray, real: Runs, codes: Runs, zero_point: int, outputs: Runs
) -> tuple[np.ndarray, np.ndarray]:
    """The same random rows of a layer's real input and of its centred codes, as [groups, rows, columns]."""
    facts = weights_of(node)
    groups, _, columns = matrices.shape
    size = [node.input(facts.input).shape[axis] for axis in facts.layout[1:-1]]
    if not size:
        return dense_rows(columns, real, codes, zero_point)
    window, random = (
        Window.from_options(node.registration.read_options(node.operator.options), size),
        np.random.default_rng(0),
    )
    rows = []
    for x, code, output in zip(real, codes, outputs, strict=True):
        positions = _choose(random, math.prod(output.shape[:-1]), groups, columns, len(outputs))
        index, inside = _taps(window, facts.transposed, positions, x.shape, output.shape)
        cells = _both(x, code, zero_point, x.shape[-1], index) * inside[..., None]
        rows.append(cells.reshape(2, *index.shape, groups, -1).transpose(0, 3, 1, 2, 4))
    real_rows, code_rows = np.concatenate(rows, axis=2).reshape(2, groups, -1, columns)
    return real_rows, code_rows


def dense_rows(columns: int, real: Runs, codes: Runs, zero_point: int) -> tuple[np.ndarray, np.ndarray]:
    """As `sample_rows`, for an input that is just cut into rows."""
    random = np.random.default_rng(0)
    rows = [
        _both(x, code, zero_point, columns, _choose(random, x.size // columns, 1, columns, len(real)))
        for x, code in zip(real, codes, strict=True)
    ]
    real_rows, code_rows = np.concatenate(rows, axis=1)[:, None]
    return real_rows, code_rows


def _both(real: np.ndarray, codes: np.ndarray, zero_point: int, width: int, index: np.ndarray) -> np.ndarray:
    centred = codes.reshape(-1, width)[index].astype(np.float32) - zero_point
    return np.stack([np.nan_to_num(real.reshape(-1, width)[index], posinf=0, neginf=0), centred])


def _choose(random: np.random.Generator, count: int, groups: int, columns: int, runs: int) -> np.ndarray:
    """One run's share of the rows."""
    wanted = min(max(ROWS_PER_COLUMN * columns, FEWEST_ROWS), MOST_VALUES // (groups * columns))
    share = max(wanted // runs, 1)
    return np.arange(count) if count <= share else random.choice(count, share, replace=False)


def _taps(
    window: Window, transposed: bool, positions: np.ndarray, source: Shape, result: Shape
) -> tuple[np.ndarray, np.ndarray]:
    """For each output position and tap, the input's cell that it reads, and whether it reads one at all."""
    batch, *coordinates = np.unravel_index(positions, result[:-1])
    index, inside = batch[:, None], np.ones((len(positions), 1), bool)
    spans = window.spans((result if transposed else source)[1:-1])
    for coordinate, span, length in zip(coordinates, spans, source[1:-1], strict=True):
        offsets = span.start + np.arange(span.taps) * span.dilation
        if transposed:
            cell, between = np.divmod(coordinate[:, None] - offsets, span.stride)
        else:
            cell, between = coordinate[:, None] * span.stride + offsets, np.zeros(1, int)
        exists = (cell >= 0) & (cell < length) & (between == 0)
        index = (index[:, :, None] * length + (cell * exists)[:, None]).reshape(len(positions), -1)
        inside = (inside[:, :, None] & exists[:, None]).reshape(len(positions), -1)
    return index, inside
