"""Taking one operator through Prepare and Eval."""

import numpy as np

from ..backends import OperatorError, Program, View
from ..backends.numpy import Replay
from ..ops import Kernel, Node, UnsupportedError
from ..schema import ModelError
from .arena import place


class UnsupportedOperatorError(OperatorError, UnsupportedError):
    """An UnsupportedError that names its operator."""


def emit(kernel: Kernel, node: Node, program: Program) -> None:
    """Size the node's outputs and add its steps to `program`, or compute it now if its inputs are constant.

    Raises Dynamic, with `program` untouched, if only a run can size the outputs.
    """
    own = Program()
    own.origin = node.site
    try:
        with np.errstate(all="ignore"):
            kernel.check_counts(node)
            kernel.eval(node, own, kernel.prepare(node))
        if not kernel.stateful and all(tensor is None or tensor.is_constant for tensor in node.operands):
            _fold(node, own)
        else:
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


def _fold(node: Node, program: Program) -> None:
    results = [tensor for tensor in node.outputs if not tensor.is_constant]
    if results:
        memory, _ = place(program.steps, [tensor.view.buffer for tensor in results], node.context.limits)
        Replay(program.steps, memory).run()
    for tensor in results:
        tensor.bound = View.of(tensor.view.array().copy())
