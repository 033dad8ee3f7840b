"""The integer weights and biases of layers, as tensors. `rounding` chooses their values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....schema import Model, Quantization, Tensor
from ...diff.record import Stretch
from ...graph.nodes import StoredNode
from ..graphs import Runs, holding
from ..layers import by_column, dense_rows, sample_rows, stored_weights, weight_matrices, weights_of
from ..plan.codings import Coding
from .rounding import Rounded, fit, round_to_nearest

# A dead channel has tiny weights, so with no floor on their step its bias would overflow.
FINEST_RATIO = 2.0**-20  # of a product's step to the output's
FINEST_GATE_STEP = FINEST_RATIO * 2.0**-12  # the gates of a recurrent layer have that fixed step
BIAS_LIMITS: dict[str, np.signedinteger] = {"INT8": np.int32(2**30), "INT16": np.int64(2**40)}


class Activation(NamedTuple):
    """A tensor in the runs that are kept for fitting."""

    coding: Coding
    stretch: Stretch
    real: Runs  # in the float model
    codes: Runs  # in the quantized one, if that has got so far


def fit_layer(
    model: Model, node: StoredNode, x: Activation, y: Activation, is_shared: bool
) -> tuple[Tensor, Tensor]:
    """A layer's weights and bias. Shared weights come out the same for each layer that reads them."""
    facts = weights_of(node)
    matrices = weight_matrices(model, node, x.real[0].shape[-1])
    outputs = matrices.shape[:2]
    stored_bias = model.constant(node.input(facts.bias))
    gain, offset = (np.resize(part, outputs) for part in y.stretch)
    bias = gain * (0 if stored_bias is None else stored_bias.reshape(outputs)) + offset
    real, codes = sample_rows(node, matrices, x.real, x.codes, x.coding.zero_point, y.real)
    weights = matrices * gain[..., None]
    targets = real @ weights.astype(np.float32).swapaxes(1, 2) + bias[:, None]
    if is_shared:
        rounded, scales = round_to_nearest(weights)
        steps = scales * x.coding.scale
        errors = targets - codes @ (rounded * steps[..., None]).swapaxes(1, 2)
        result = Rounded(rounded, steps, errors.mean(axis=1))
    else:
        least = np.maximum(y.coding.scale * FINEST_RATIO, 2 * np.abs(bias) / BIAS_LIMITS[x.coding.type])
        result = fit(weights * by_column(x.coding.scale / x.stretch.gain, matrices), codes, targets, least)
        scales = result.steps / x.coding.scale
    stored = _symmetric(
        model, node.input(facts.input), stored_weights(node, result.codes), scales, facts.layout[0]
    )
    name = node.input(facts.bias).name or f"{node.output.name}/bias"
    return stored, _bias(model, Tensor(name=name), result.bias, x.coding, stored)


def fit_gates(model: Model, node: StoredNode, x: Activation, y: Activation) -> dict[int, Tensor]:
    """A recurrent layer's weights and biases, by position. Its kernels take one scale for each matrix."""
    gates = node.registration.gates
    assert gates
    tensors = {}
    for position, bias_position in zip(gates.weights, gates.biases, strict=True):
        bias = node.input(bias_position)
        tensors[position], fitted_bias = _fit_matrix(model, node.input(position), x, model.constant(bias))
        tensors[bias_position] = _bias(model, bias, fitted_bias, x.coding, tensors[position])
    for position in gates.recurrent:  # the layer's outputs are the hidden states that these multiply
        tensors[position], _ = _fit_matrix(model, node.input(position), y, None)
    return tensors


def _fit_matrix(
    model: Model, matrix: Tensor, x: Activation, bias: np.ndarray | None
) -> tuple[Tensor, np.ndarray]:
    """A gate's matrix with one scale, and its corrected bias."""
    weights, offsets = np.asarray(model.constant(matrix)), np.zeros(1) if bias is None else bias
    real, codes = dense_rows(weights.shape[1], x.real, x.codes, x.coding.zero_point)
    least = np.maximum(FINEST_GATE_STEP, 2 * np.abs(offsets) / BIAS_LIMITS[x.coding.type])
    targets = real @ weights.T + offsets
    result = fit(
        weights[None] * x.coding.scale, codes, targets, least, per_channel=False, has_bias=bias is not None
    )
    return _symmetric(model, matrix, result.codes[0], result.steps[0, :1] / x.coding.scale), result.bias


def _bias(model: Model, like: Tensor, real: np.ndarray, x: Coding, weights: Tensor) -> Tensor:
    assert weights.quantization
    scales, limit = np.float32(x.scale) * weights.quantization.scale, BIAS_LIMITS[x.type]
    codes = np.clip(np.rint(real.ravel() / scales), -limit, limit)
    return _symmetric(model, like, codes.astype(limit.dtype), scales)


def _symmetric(model: Model, like: Tensor, codes: np.ndarray, scales: np.ndarray, axis: int = 0) -> Tensor:
    quantization = Quantization(scales.astype(np.float32).ravel(), np.zeros(scales.size, np.int64), axis)
    return replace(holding(model, like, codes), quantization=quantization)
