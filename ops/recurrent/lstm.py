"""LSTM, and its forms for whole sequences: choosing the arithmetic that each one runs in."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..core.node import Node, UnsupportedError
from ..core.registry import register
from ..core.tensor import Tensor
from .lstm_cell import Lstm, RealLstm
from .lstm_integer import IntegerLstm, MicroLstm
from .lstm_operands import AUXILIARY_INPUT, AUXILIARY_WEIGHTS, FORGET, NORMS, PEEPHOLES, PROJECTION, WEIGHTS
from .sequence import Pass, eval_passes, plan_passes


def make_layer(node: Node, direction: int, inputs: Sequence[Tensor]) -> Lstm:
    if inputs[0].dtype == np.float32:
        return RealLstm(node, direction, inputs)
    extras = (node.optional(position) for position in (PEEPHOLES + 2, PROJECTION, NORMS + FORGET))
    micro_runs_it = inputs[0].ndim == 3 and node.optional(WEIGHTS) and not any(extras)
    return (MicroLstm if micro_runs_it else IntegerLstm)(node, direction, inputs)


def prepare_lstm(node: Node) -> list[Pass]:
    if getattr(node.options, "kernel_type", "FULL") != "FULL":
        raise UnsupportedError("the BASIC kernel of TensorFlow 1's converter; convert the model again")
    auxiliary = AUXILIARY_INPUT if len(node.operands) > AUXILIARY_INPUT else None
    return plan_passes(node, partial(make_layer, node), auxiliary, AUXILIARY_WEIGHTS + FORGET)


register("LSTM", prepare_lstm, inputs=(5, 24), stateful=True)(eval_passes)
register("UNIDIRECTIONAL_SEQUENCE_LSTM", prepare_lstm, inputs=(20, 24), stateful=True)(eval_passes)
register("BIDIRECTIONAL_SEQUENCE_LSTM", prepare_lstm, inputs=48, outputs=(1, 2), stateful=True)(eval_passes)
