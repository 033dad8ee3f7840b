"""Any function of one int8 tensor, as a lookup in a table of the answers that minirt gives."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ....models import Builder
from ....models.values import TensorRef
from ....schema import Model, ModelError
from ...graph.nodes import element_count, is_constant
from ...graph.prepared import PreparedNode
from ..operands import channels
from .faults import Fault, Rebuilt, is_arithmetic, keywords_like, mends

MAX_OPERATORS = 16  # in one table; Keras writes the longest activations with about ten


def table_lookup(b: Builder, x: TensorRef, function: Callable[[Builder, TensorRef], TensorRef]) -> TensorRef:
    """A GATHER from the function's results for all 256 codes.

    `function` adds its operators to a builder of its own, which computes them at once on constants.
    """
    answers = _answers(function, x, np.arange(-128, 128, dtype=np.int8))
    if not answers:
        raise ModelError("the function has no answer for any code")
    like_answers = next(iter(answers.values())).spec
    values = np.zeros(256, like_answers.dtype)
    for first, part in answers.items():
        values[first + 128 :][: part.shape[0]] = part.trials[0].view.array()
    table = b.constant(values, quantization=like_answers.quantization)
    result: TensorRef = b.gather(table, b.add(b.cast(x, dtype=np.int32), 128))
    return result


def _answers(
    function: Callable[[Builder, TensorRef], TensorRef], x: TensorRef, codes: np.ndarray
) -> dict[int, TensorRef]:
    """The function's results for each run of codes, by its first code. Codes that it refuses are left out."""
    scratch = Builder()
    try:
        return {int(codes[0]): function(scratch, scratch.constant(codes, quantization=x.spec.quantization))}
    except ModelError:
        halves = np.array_split(codes, 2) if codes.size > 1 else []
        return {first: part for half in halves for first, part in _answers(function, x, half).items()}


@mends()
def look_up(fault: Fault) -> Rebuilt:
    """An elementwise operator, with those before it that are needed to reach a single int8 tensor.

    That covers GELU by itself, a float function behind a DEQUANTIZE, and the DIV of `x / (1 + abs(x))`.
    """
    if fault.output.type not in ("INT8", "FLOAT32", "BOOL") or not (found := _from_one_tensor(fault)):
        return None
    b, (source, operators) = fault.b, found
    result = table_lookup(b, b.tensor(source), partial(_replay, b.model, source, operators))
    return b.cast(result, dtype=np.bool_) if fault.output.type == "BOOL" else result


def _from_one_tensor(fault: Fault) -> tuple[int, list[PreparedNode]] | None:
    """The nearest int8 tensor of which the result is a function, and the operators between them, in order."""
    model, tensors = fault.b.model, fault.node.graph.tensors
    needed, operators = set(fault.node.writes), list[PreparedNode]()
    for node in (node for node in reversed(fault.nodes) if needed.intersection(node.writes)):
        constants = {index for index in node.reads if is_constant(model, tensors[index])}
        if not is_arithmetic(node) or any(element_count(tensors[index]) != 1 for index in constants):
            return None
        needed -= {*node.writes}
        needed |= {*node.reads} - constants
        operators.insert(0, node)
        if len(needed) == 1 and tensors[min(needed)].type == "INT8" and channels(tensors[min(needed)]) <= 1:
            return min(needed), operators
        if len(operators) == MAX_OPERATORS:
            break
    return None


def _replay(
    model: Model, source: int, operators: list[PreparedNode], b: Builder, codes: TensorRef
) -> TensorRef:
    """The operators once more, on a list of codes."""
    values = {source: codes}
    for node in operators:
        for index in set(node.reads) - values.keys():
            scalar = node.graph.tensors[index]
            repeated = np.full(codes.shape, np.asarray(model.constant(scalar)).flat[0])
            values[index] = b.constant(repeated, quantization=scalar.quantization)
        inputs = [values[index] for index in node.reads]
        result: TensorRef = b.op(
            node.name, *inputs, options=node.operator.options, **keywords_like(node.output)
        )
        values[node.writes[0]] = result
    return b.cast(result, dtype=np.int8) if result.dtype == np.bool_ else result  # GATHER takes no BOOL
