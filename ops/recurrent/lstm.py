"""LSTM, and its forms for whole sequences: choosing the arithmetic that each one runs in."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.node import Node, UnsupportedError
from ..core.registry import Gates, quantized, register
from ..core.tensor import Tensor
from .lstm_cell import FloatLstm, Lstm
from .lstm_integer import HIDDEN, IntegerLstm, MicroLstm
from .lstm_operands import (
    AUXILIARY_INPUT,
    AUXILIARY_WEIGHTS,
    BIASES,
    FORGET,
    NORMS,
    PEEPHOLES,
    PROJECTION,
    RECURRENT,
    STATE,
    WEIGHTS,
)
from .sequence import Pass, eval_passes, plan_passes

GATES = Gates(
    weights=range(WEIGHTS, WEIGHTS + 4),
    recurrent=range(RECURRENT, RECURRENT + 4),
    biases=range(BIASES, BIASES + 4),
    hidden=STATE,
    cell=STATE + 1,
    cell_scale=2.0**-11,  # up to 16, which is past Keras's clip of 10 and deep in the flat part of tanh
    intermediates=HIDDEN + 1,
)


def make_layer(node: Node, direction: int, inputs: Sequence[Tensor]) -> Lstm:
    if inputs[0].dtype == np.float32:
        return FloatLstm(node, direction, inputs)
    extras = (node.optional(position) for position in (PEEPHOLES + 2, PROJECTION, NORMS + FORGET))
    micro_runs_it = inputs[0].ndim == 3 and node.optional(WEIGHTS) and not any(extras)
    return (MicroLstm if micro_runs_it else IntegerLstm)(node, direction, inputs)


def prepare_lstm(node: Node) -> list[Pass]:
    if getattr(node.options, "kernel_type", "FULL") != "FULL":
        raise UnsupportedError("the BASIC kernel of TensorFlow 1's converter; convert the model again")
    auxiliary = AUXILIARY_INPUT if len(node.operands) > AUXILIARY_INPUT else None
    return plan_passes(node, partial(make_layer, node), auxiliary, AUXILIARY_WEIGHTS + FORGET)


register("LSTM", prepare_lstm, inputs=(5, 24), stateful=True)(eval_passes)
register(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    prepare_lstm,
    inputs=(20, 24),
    stateful=True,
    type_versions=quantized(1),
    gates=GATES,
)(eval_passes)
register("BIDIRECTIONAL_SEQUENCE_LSTM", prepare_lstm, inputs=48, outputs=(1, 2), stateful=True)(eval_passes)
