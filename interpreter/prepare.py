"""Taking one operator through Prepare and Eval."""

import numpy as np

from ..backends import OperatorError, Program, View
from ..backends.numpy import Replay
from ..ops import Eager, Kernel, Node, UnsupportedError
from ..schema import ModelError
from .arena import place


class UnsupportedOperatorError(OperatorError, UnsupportedError):
    """An UnsupportedError that names its operator."""


def emit(kernel: Kernel, node: Node, program: Program) -> None:
    """Size the node's outputs and add its steps to `program`, or compute it now if its inputs are constant.

    Raises Dynamic, with `program` untouched, if only a run can size the outputs.
    """
    own = Program(node.site)
    folds = not kernel.stateful and all(tensor is None or tensor.is_constant for tensor in node.operands)
    try:
        with np.errstate(all="ignore"):
            kernel.check_counts(node)
            if folds:
                _fold(kernel, node, own)
            else:
                kernel.eval(node, own, kernel.prepare(node))
                program.extend(own)
    except OperatorError:
        raise
    except UnsupportedError as error:
        raise UnsupportedOperatorError(f"{node.site}: {error}") from None
    except ModelError as error:
        raise OperatorError(f"{node.site}: {error}") from None
    for tensor in node.outputs:
        if not tensor.size:  # there is nothing for a run to tell
            tensor.bound = View.of(np.empty(tensor.shape, tensor.dtype))


def _fold(kernel: Kernel, node: Node, program: Program) -> None:
    try:
        kernel.eval(node, program, kernel.prepare(node))
    except Eager as eager:
        arrays = eager.run(node.site, [tensor.view.array() if tensor else None for tensor in node.operands])
        for position, array in enumerate(arrays):
            output = node.define(np.shape(array), output=position)
            program.copy(View.of(array, output.dtype), output.view)
    results = [tensor for tensor in node.outputs if not tensor.is_constant]
    for tensor in results:
        node.context.reserve(tensor.size * tensor.dtype.itemsize, tensor)
    if results:
        memory, _ = place(program.steps, [tensor.view.buffer for tensor in results], node.context.limits)
        Replay(program.steps, memory).run()
    for tensor in results:
        tensor.bound = View.of(tensor.view.array().copy())
