"""Choosing a layer's integer weights and its bias, so that it gives the float layer's results on the data.

The layer will be fed codes that carry the errors of all the layers before. First its weights are corrected
for those by ridge regression. Then they are rounded a column at a time, and the columns that remain make up
for each one's error (Frantar et al., "GPTQ", 2022). The bias takes up the mean error that is left.

Weights are shaped [groups, outputs, columns], and data [groups, rows, columns or outputs].
"""

from typing import NamedTuple

import numpy as np

LARGEST_CODE = 127
RIDGES = (10.0, 1.0, 0.1, 0.01, 0.001)  # as shares of the inputs' mean variance
LEAST_DAMPING = 0.003  # likewise
MOST_COLUMNS = 1024  # that are fitted together, as the work grows with the cube of their number
FEW_COLUMNS, COARSER = 128, np.linspace(1, 1.25, 32)  # a layer with so few tries these multiples of its steps
BLOCK = 64  # columns whose errors are handed on in one matrix product


class Rounded(NamedTuple):
    codes: np.ndarray
    steps: np.ndarray  # of each output's weights, as [groups, outputs]
    bias: np.ndarray  # likewise shaped, and not rounded


def round_to_nearest(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and steps that take no account of any data."""
    least = (np.abs(weights).max() or 1) / LARGEST_CODE**2  # so that a dead channel's bias still fits
    steps = _steps(weights, least, per_channel=True)
    return np.rint(weights / steps[..., None]).astype(np.int8), steps


def fit(
    weights: np.ndarray,
    inputs: np.ndarray,
    targets: np.ndarray,
    least_steps: np.ndarray,
    per_channel: bool = True,
    has_bias: bool = True,
) -> Rounded:
    """Integer weights near `weights`, and a bias, that take the `inputs` to the `targets`."""
    mean_input, mean_target = (
        x.mean(axis=1, keepdims=True, dtype=np.float64) * has_bias for x in (inputs, targets)
    )
    inputs, targets = (inputs - mean_input).astype(np.float32), (targets - mean_target).astype(np.float32)
    weights = weights.astype(np.float64)
    parts = [slice(start, start + MOST_COLUMNS) for start in range(0, weights.shape[2], MOST_COLUMNS)]
    errors = targets - _product(inputs, weights)
    for part in parts:
        correction = _regress(inputs[..., part], errors)
        weights[..., part] += correction
        errors -= _product(inputs[..., part], correction)
    steps = _steps(weights, least_steps, per_channel)
    grams = [_trusted_gram(inputs[..., part]) for part in parts]
    if per_channel and weights.shape[2] <= FEW_COLUMNS:
        steps = _best_steps(weights, steps, grams[0])
    in_steps = weights / steps[..., None]
    codes = np.concatenate([_round(in_steps[..., x], gram) for x, gram in zip(parts, grams, strict=True)], 2)
    return Rounded(codes, steps, (mean_target - mean_input @ _transposed(codes * steps[..., None]))[:, 0])


def _steps(weights: np.ndarray, least: np.ndarray | float, per_channel: bool) -> np.ndarray:
    steps = np.maximum(np.abs(weights).max(axis=2) / LARGEST_CODE, least)
    return np.asarray(steps if per_channel else np.full_like(steps, steps.max()))


def _regress(inputs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The change of weights that best explains the errors. The last quarter of the rows picks the ridge."""
    split = inputs.shape[1] * 3 // 4
    (gram, cross), (other_gram, other_cross) = (
        (_gram(inputs[:, rows], inputs[:, rows]), _gram(inputs[:, rows], errors[:, rows]))
        for rows in (slice(split), slice(split, None))
    )
    best, least_loss = None, 0.0
    for ridge in RIDGES:
        change = np.linalg.solve(_damped(gram, ridge), cross)
        loss = float(np.sum(change * (other_gram @ change - 2 * other_cross)))  # less that of no change
        if loss >= least_loss:
            break
        best, least_loss = ridge, loss
    if best is None:
        return np.zeros_like(_transposed(cross))
    return _transposed(np.linalg.solve(_damped(gram + other_gram, best), cross + other_cross))


def _trusted_gram(inputs: np.ndarray) -> np.ndarray:
    """With few rows, most of the correlations in the data are chance, so they are trusted less."""
    _, rows, columns = inputs.shape
    return _damped(_gram(inputs, inputs), LEAST_DAMPING + columns / rows / 2)


def _best_steps(weights: np.ndarray, finest: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """A few weights may all fall near the codes of a slightly coarser step, so each channel tries several."""
    steps = finest[..., None] * COARSER
    tried = (weights[:, :, None] / steps[..., None]).reshape(len(weights), -1, weights.shape[2])
    errors = tried - _round(tried, gram)
    losses = np.sum(errors @ gram * errors, axis=2).reshape(steps.shape) * COARSER**2
    return np.asarray(finest * COARSER[losses.argmin(axis=2)])


def _round(weights: np.ndarray, gram: np.ndarray) -> np.ndarray:
    """Round weights that are in units of their steps, starting with the columns that vary the most."""
    columns = gram.shape[1]
    order = np.argsort(-np.einsum("gii->i", gram), kind="stable")
    gram = gram[:, order][:, :, order]
    factor = _transposed(np.linalg.cholesky(np.linalg.inv(gram)))
    shares = factor / np.einsum("gii->gi", factor)[..., None]  # of a column's error, for each later column
    weights = np.ascontiguousarray(_transposed(weights)[:, order])
    codes = np.empty(weights.shape, np.int8)
    for start in range(0, columns, BLOCK):
        stop = min(start + BLOCK, columns)
        for column in range(start, stop):
            codes[:, column] = np.clip(np.rint(weights[:, column]), -LARGEST_CODE, LARGEST_CODE)
            error = weights[:, column] - codes[:, column]
            weights[:, column + 1 : stop] -= shares[:, column, column + 1 : stop, None] * error[:, None]
        errors = weights[:, start:stop] - codes[:, start:stop]
        weights[:, stop:] -= _transposed(shares[:, start:stop, stop:]) @ errors
    return _transposed(codes[:, np.argsort(order)])


def _damped(gram: np.ndarray, share: float) -> np.ndarray:
    # The 1 is for inputs that never vary. It is small beside any that do, as inputs are whole numbers.
    variance = np.einsum("gii->g", gram) / gram.shape[1] + 1
    return np.asarray(gram + (share * variance)[:, None, None] * np.eye(gram.shape[1]))


def _gram(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray(_transposed(a) @ b, np.float64)


def _product(inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(inputs @ _transposed(weights).astype(np.float32))


def _transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(1, 2)
