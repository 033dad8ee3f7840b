"""SVDF: a filter over the features, then one over each result's recent past."""

import numpy as np

from ...backends import Program, View, requantize
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor
from ..numerics.linear import accumulate
from ..numerics.quantization import Multiplier, multiplier, output_codes
from ..state import variable
from .sequence import REAL_TYPES, activation, real_product, real_values, shaped


def prepare_svdf(node: Node) -> Tensor:
    """Gives the state, by [batch, filter, time]."""
    x, time_weights, rank = node.input(0), node.input(2), node.options.rank
    node.expect(x, np.float32, np.int8, rank=2)
    real = x.dtype == np.float32
    node.expect(time_weights, *(REAL_TYPES if real else (np.int8, np.int16)), rank=2)
    (batch, features), (filters, memory) = x.shape, time_weights.shape
    node.require(rank > 0 and filters % rank == 0, f"its rank, {rank}, must divide the {filters} filters")
    shaped(node, 1, (filters, features), *(REAL_TYPES if real else (np.int8,)))
    if node.optional(3) is not None:
        shaped(node, 3, (filters // rank,), np.float32 if real else np.int32)
    node.define([batch, filters // rank], x.dtype)
    return variable(node, 4, (batch, filters, memory), np.float32 if real else time_weights.dtype)


def _remember(program: Program, state: View, newest: View) -> View:
    """Move each filter's past back a step, and append to it. One flat copy shifts all the rows."""
    past = View.scratch(state.shape, state.dtype)
    program.copy(state.reshape(-1)[1:], past.reshape(-1)[:-1])
    program.copy(newest, past[..., -1])
    program.copy(past, state)
    return past


def _factor(x: Tensor, weights: Tensor, result: Tensor) -> Multiplier:
    return multiplier(x.scale * weights.scale / result.scale)


@register("SVDF", prepare_svdf, inputs=5, stateful=True)
def eval_svdf(node: Node, program: Program, state: Tensor) -> None:
    x, feature_weights, time_weights = map(node.input, range(3))
    out, bias = node.output.view, None if node.optional(3) is None else node.input(3).view
    units = out.shape[1]  # each sums the pasts of `rank` filters
    if x.dtype == np.float32:
        past = _remember(program, state.view, real_product(node, program, [feature_weights])(x.view))
        weights, activate = real_values(program, time_weights).reshape(units, -1), activation(node)
        terms = accumulate(program, past.reshape(*out.shape, -1), weights, 1, 0, bias, np.float32)
        program.map(lambda sums, offset: activate(sums + offset), *terms, out=out)
        return
    # Both runtimes clamp before they add the state's zero point, and ignore the fused activation.
    to_state, limits, zero_point = _factor(x, feature_weights, state), np.iinfo(state.dtype), state.zero_point
    newest = program.map(
        lambda sums, offset: requantize(sums + offset, *to_state, 0, limits.min, limits.max) + zero_point,
        *accumulate(program, x.view[:, None], feature_weights.view, 1, x.zero_point),
    )
    past = _remember(program, state.view, newest).reshape(*out.shape, -1)
    terms = accumulate(program, past, time_weights.view.reshape(units, -1), 1, zero_point, bias)
    to_output, codes = _factor(state, time_weights, node.output), output_codes(node.output)
    program.map(lambda sums, offset: requantize(sums + offset, *to_output, *codes), *terms, out=out)
