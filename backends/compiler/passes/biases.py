"""Folding biases: constants that are added to an integer sum one after another are added as one.

Lowering a contraction can leave a constant to add, and fusion then puts the layer's own bias after it.
"""

from collections.abc import Sequence

from ...steps import Step
from ...view import View
from ..ir.nest import Nest


def fold_biases(steps: Sequence[Step]) -> list[Step]:
    return [_folded(step) if isinstance(step, Nest) and step.weights else step for step in steps]


def _folded(nest: Nest) -> Nest:
    code = list(nest.code)

    def added_constant(at: int) -> View | None:
        op, dtype, args, _ = code[at]
        term = code[args[1]] if op == "add" and dtype.kind == "i" else None
        return term.detail if term and term.op == "load" and term.detail.is_constant else None

    for at, instruction in enumerate(code):
        if (second := added_constant(at)) and (first := added_constant(instruction.args[0])):
            (earlier, load), total = instruction.args, first.compact().array() + second.compact().array()
            if sum(load in other.args for other in code) == 1:
                code[load] = code[load]._replace(detail=View.of(total).broadcast_to(nest.shape))
                code[at] = instruction._replace(args=(code[earlier].args[0], load))
    return Nest.of(code, nest.output_rank, nest.origins).storing(lambda _: True) or nest
