"""SVDF: a filter over the features, then one over each result's recent past."""

import numpy as np

from ...backends import Program, View
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor
from ..numerics.linear import accumulate, bias_codes, centre, plan_sums
from ..numerics.quantization import CodeLimits, output_codes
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


def _product(
    node: Node,
    program: Program,
    rows: View,
    x: Tensor,
    weights: View,
    ratio: float,
    bias: View | None,
    codes: CodeLimits,
) -> View:
    """Sum the products of `rows`, which are codes of `x`, and centred weights, then rescale by `ratio`."""
    sums = plan_sums(node, x, weights, bias, ratio, wide=False)
    return program.map(
        lambda total, offset: sums.requantize(total + offset, *sums.factor, *codes),
        *accumulate(program, rows, weights, 1, x.zero_point, sums.bias, sums.dtype),
    )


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
    output = node.output
    codes = output_codes(output, node.options.fused_activation_function)
    if codes != output_codes(output):
        node.departs("ignores the fused activation")
    if state.zero_point:
        node.departs("clamps the state before it adds the state's zero point")
    if feature_weights.zero_point or time_weights.zero_point:
        node.departs("ignores the weights' zero point")
    weights, ratio = centre(program, feature_weights), x.scale * feature_weights.scale / state.scale
    newest = _product(node, program, x.view[:, None], x, weights, ratio, None, output_codes(state))
    past = _remember(program, state.view, newest).reshape(*out.shape, -1)
    weights, scale = centre(program, time_weights).reshape(units, -1), state.scale * time_weights.scale
    bias = bias_codes(node, node.optional(3), scale, output.scale)
    program.copy(_product(node, program, past, state, weights, scale / output.scale, bias, codes), out)
