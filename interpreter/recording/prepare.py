"""Taking one operator through Prepare and Eval."""

import numpy as np

from ...backends import OperatorError, Program, Step, View
from ...backends.costs import operations, weight_copies
from ...backends.layout import lay_out
from ...backends.numpy import Replay
from ...backends.view import aligned_bytes
from ...ops import Eager, Node, Registration, UnsupportedError
from ...schema import ModelError
from ..arena import allocate


class UnsupportedOperatorError(OperatorError, UnsupportedError):
    """An UnsupportedError that names its operator."""


def emit(registration: Registration, node: Node, program: Program) -> int:
    """Size the node's outputs and add its steps to `program`, or compute it now if its inputs are constant.

    Gives the number of its steps, without those of the subgraphs that it calls.
    Raises Dynamic, with `program` untouched, if only a run can size the outputs.
    """
    own = Program(node.site)
    folds = not registration.stateful and all(
        tensor is None or tensor.is_constant for tensor in node.operands
    )
    try:
        with np.errstate(all="ignore"):
            registration.check_counts(node)
            if folds:
                _constant_fold(registration, node, own)
            else:
                registration.eval(node, own, registration.prepare(node))
                program.extend(own)
            steps = [step for step in own.steps if step.origins == (node.site,)]
            node.context.reserve(0 if folds else _bytes_made(node, steps), "its constants")
    except OperatorError:
        raise
    except UnsupportedError as error:
        raise UnsupportedOperatorError(f"{node.site}: {error}") from None
    except ModelError as error:
        raise OperatorError(f"{node.site}: {error}") from None
    for tensor in node.outputs:
        if not tensor.size:  # there is nothing for a run to tell
            tensor.bound = View.of(np.empty(tensor.shape, tensor.dtype))
    return len(steps)


def _bytes_made(node: Node, steps: list[Step]) -> int:
    """Of the tables and strings that the operator made, which lie outside the arena."""
    made = {view.buffer for step in steps for view in step.views() if view.buffer.storage is not None}
    made -= {tensor.bound.buffer for tensor in node.operands if tensor and tensor.bound}
    return sum(buffer.nbytes for buffer in made if not buffer.mutable)


def _constant_fold(registration: Registration, node: Node, program: Program) -> None:
    try:
        registration.eval(node, program, registration.prepare(node))
    except Eager as eager:
        arrays = eager.run(node.site, [tensor.view.array() if tensor else None for tensor in node.operands])
        for position, array in enumerate(arrays):
            output = node.define(np.shape(array), output=position)
            program.copy(View.of(array, output.dtype), output.view)
    results = [tensor for tensor in node.outputs if not tensor.is_constant]
    if not results:
        return
    context = node.context
    context.spend(operations(program.steps), "computing its constant output")
    for tensor in results:
        if (buffer := tensor.view.buffer).storage is None or tensor.dtype.hasobject:
            context.reserve(buffer.nbytes, tensor)
        if buffer.storage is None:
            buffer.storage = aligned_bytes(buffer.nbytes)
    taken = context.bytes_held + weight_copies(program.steps)
    Replay(program.steps, allocate(lay_out(program.steps, ()), (), context.limits, taken)).run()
    for tensor in results:
        tensor.bound = View.of(tensor.view.array())
