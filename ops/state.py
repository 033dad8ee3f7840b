"""What an operator keeps between invocations: in a variable tensor, or in memory of its own."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike, DTypeLike

from ..backends import Shape, View
from .core.node import Node
from .core.tensor import Tensor


def own_state(node: Node, name: str, shape: Sequence[int], dtype: DTypeLike, initial: ArrayLike = 0) -> View:
    """Memory outside the model's tensors. It outlives a new Prepare, unless its shape changes."""
    return node.context.state((node.site, name, *shape), tuple(shape), dtype, initial, node.site.subgraph)


def variable(node: Node, position: int, shape: Shape, *dtypes: DTypeLike) -> Tensor:
    """The input that holds a layer's state, seen with `shape`."""
    state = node.input(position)
    node.require(state.spec.is_variable, f"{state} holds its state, so it must be a variable")
    node.expect(state, *dtypes)
    fits = 0 < state.size == math.prod(shape)
    node.require(fits, f"{state} has shape {list(state.shape)}, but the state needs {list(shape)}")
    view = state.view
    if state.is_constant:  # a float16 model dequantizes its first state, once
        view = own_state(node, str(state), state.shape, state.dtype, view.array())
    view.buffer.mutable = True  # also if it is an input of the graph, or an operator's output
    return state.with_view(view.reshape(*shape))
