"""The functions by which a scatter or a window combines values, and the subgraphs that stand for them."""

import numpy as np

from ...schema import fused_activation
from ..core.node import Node, UnsupportedError
from ..core.tensor import Tensor
from ..numerics.quantization import expect_unquantized

COMBINERS: dict[str, np.ufunc] = {
    **dict.fromkeys(("ADD", "STABLEHLO_ADD"), np.add),
    **dict.fromkeys(("MUL", "STABLEHLO_MULTIPLY"), np.multiply),
    **dict.fromkeys(("MAXIMUM", "STABLEHLO_MAXIMUM"), np.maximum),
    **dict.fromkeys(("MINIMUM", "STABLEHLO_MINIMUM"), np.minimum),
    **dict.fromkeys(("LOGICAL_AND", "STABLEHLO_AND"), np.bitwise_and),
    "LOGICAL_OR": np.bitwise_or,
}
BITWISE = np.bitwise_and, np.bitwise_or


def checked_combiner(node: Node, ufunc: np.ufunc, *tensors: Tensor) -> np.ufunc:
    """Check that a combiner can work on tensors of one type. On booleans, each is an "and" or an "or"."""
    x = tensors[0]
    if x.dtype == np.bool_:
        return np.logical_or if ufunc in (np.add, np.maximum, np.bitwise_or) else np.logical_and
    kinds, wanted = ("iu", "integers") if ufunc in BITWISE else ("iuf", "real numbers")
    node.require(x.dtype.kind in kinds, f"{x} is {x.dtype}, but must hold booleans or {wanted}")
    if ufunc not in (np.maximum, np.minimum):
        expect_unquantized(*tensors)
    return ufunc


def read_body(node: Node, subgraph: int) -> np.ufunc | None:
    """What a subgraph does to its two inputs. None means that it gives the second one as it is."""
    model = node.context.model
    body = model.subgraphs[subgraph]
    node.require(
        (len(body.inputs), len(body.outputs)) == (2, 1),
        f"its body, subgraph {subgraph}, must take two values and give one",
    )
    if body.outputs[0] == body.inputs[1] and not body.operators:
        return None
    if len(body.operators) == 1:
        (operator,) = body.operators
        ufunc = COMBINERS.get(model.operator_name(operator))
        is_plain = fused_activation(operator.options) == "NONE"
        is_whole_body = sorted(operator.inputs) == sorted(body.inputs) and operator.outputs == body.outputs
        if ufunc and is_plain and is_whole_body:
            return ufunc
    raise UnsupportedError(
        f"its body, subgraph {subgraph}, must be one sum, product, maximum, minimum, AND or OR"
    )
