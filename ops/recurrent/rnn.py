"""Plain recurrent layers: RNN, and its forms for whole sequences."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...backends import Program, View
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor
from ..state import variable
from .sequence import (
    REAL_TYPES,
    Pass,
    activation,
    batch_size,
    eval_passes,
    plan_passes,
    project,
    real_product,
    shaped,
)

AUXILIARY_INPUT, AUXILIARY_WEIGHTS = 9, 10


class Rnn:
    """state = activation(weights @ input + recurrent @ state + bias)"""

    def __init__(self, node: Node, direction: int, inputs: Sequence[Tensor]) -> None:
        first, batch = 1 + 4 * direction, batch_size(node, inputs[0])
        node.expect(inputs[0], np.float32)
        self.node, self.width = node, node.input(first + 2).size
        self.weights = [
            [shaped(node, position, (self.width, x.shape[-1]), *REAL_TYPES)]
            for x, position in zip(inputs, (first, AUXILIARY_WEIGHTS + direction), strict=False)
        ]
        self.recurrent = shaped(node, first + 1, (self.width, self.width), *REAL_TYPES)
        self.bias = shaped(node, first + 2, (self.width,), np.float32)
        self.state = variable(node, first + 3, (batch, self.width), np.float32)

    def run(self, program: Program, inputs: Sequence[View], out: View) -> None:
        state, activate = self.state.view, activation(self.node)
        recur = real_product(self.node, program, [self.recurrent])
        projected = project(self.node, program, inputs, self.weights, self.bias.view)
        with program.each(projected, out) as (given, result):
            program.map(lambda a, b: activate(a + b), given, recur(state), out=state)
            program.copy(state, result)


def prepare_rnn(node: Node) -> list[Pass]:
    auxiliary = AUXILIARY_INPUT if len(node.operands) > AUXILIARY_INPUT else None
    return plan_passes(node, partial(Rnn, node), auxiliary, AUXILIARY_WEIGHTS)


register("RNN", prepare_rnn, inputs=5, stateful=True)(eval_passes)
register("UNIDIRECTIONAL_SEQUENCE_RNN", prepare_rnn, 5, options="SequenceRNNOptions", stateful=True)(
    eval_passes
)
register("BIDIRECTIONAL_SEQUENCE_RNN", prepare_rnn, inputs=12, outputs=(1, 2), stateful=True)(eval_passes)
