"""Exact arithmetic between tensors of different quantizations, where TFLite's kernels assume just one.

Codes are widened to int64 multiples of one very fine unit, worked on as plain integers, and rounded once.
Converters give such operators a single quantization, so ordinary models never pay for this.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from ...backends import Array, Formula, Program, Value
from ...schema import ModelError
from ..core.node import Node
from ..core.registry import Eval, register
from ..core.tensor import Tensor
from .fixed_point import divide
from .quantization import channel_parameters, code_range, max_centred, output_codes

UNIT_BITS = 45  # what an int64 has to spare beside a code
SATURATING_RATIO = 2**17  # one step of an input this much coarser than the output spans all its codes
IGNORES_SCALES = "assumes that its inputs and outputs share one scale and zero point, which they do not"


class CommonScale:
    """A unit that the scales of some tensors are all very nearly whole multiples of."""

    def __init__(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], terms: int, cap: float = math.inf
    ) -> None:
        """There is room to add up `terms` codes. An input's scale counts as at most `cap` output steps."""
        first = float(outputs[0].scales[0])
        coarsest_output = max(float(output.scales.max()) for output in outputs)
        coarsest = max(float(tensor.scales.max()) for tensor in (*outputs, *inputs) if tensor.is_quantized)
        self.coarsest = min(coarsest, coarsest_output * cap)
        # The output's scale is a power of two in this unit, so that dividing by it compiles to shifts.
        bits = UNIT_BITS - terms.bit_length()
        self.unit = first * 2.0 ** (math.ceil(math.log2(self.coarsest / first)) - bits)

    def parameters(self, tensor: Tensor) -> tuple[Array, Array]:
        """The tensor's scales in units, and its zero points. Rounding up keeps ties away from zero."""
        scales, zero_points = channel_parameters(tensor)
        steps = np.ceil(np.minimum(scales.astype(np.float64), self.coarsest) / self.unit)
        return np.asarray(steps, np.int64), zero_points

    def widener(self, x: Tensor) -> Formula:
        """From the codes of a tensor with one scale to units."""
        step, zero_point = int(self.parameters(x)[0].item()), x.zero_point
        return lambda code: _widen(code, step, zero_point)

    def narrower(self, output: Tensor, activation: str = "NONE") -> Formula:
        """From units to the codes of a tensor with one scale."""
        codes, step = output_codes(output, activation), int(self.parameters(output)[0].item())
        return lambda units: _narrow(units, step, *codes)


def _widen(code: Value, step: Value, zero_point: Value) -> Value:
    return (code.astype(np.int64) - zero_point) * step


def _narrow(units: Value, step: Value, zero_point: Value, low: int, high: int) -> Value:
    return np.clip(divide(np.clip(units, -(2**62), 2**62), step) + zero_point, low, high)


def same_codes(x: Tensor, output: Tensor) -> bool:
    """Whether each code of `x` is also the output's nearest code to the same real value."""
    if not (x.holds_codes and output.holds_codes):
        return True  # a tensor without a scale holds codes of the other's
    if x.scales.size > 1 or output.scales.size > 1:
        return False
    largest_error = abs(x.scale - output.scale) * max_centred(x)
    return x.zero_point == output.zero_point and largest_error < output.scale / 2


def expect_same_codes(x: Tensor, output: Tensor) -> None:
    """For operators that hand codes on with no chance to convert them."""
    if x.holds_codes and x.scales.size == 1 and not same_codes(x, output):
        raise ModelError(f"{output} must have the scale and zero point of {x}; change them with a QUANTIZE")


def mean_in_output_codes(node: Node, activation: str = "NONE") -> Formula:
    """A formula from a sum of the first input's codes, and their count, to their mean as an output code."""
    node.departs(IGNORES_SCALES)
    x = node.input(0)
    common = CommonScale([node.output], [x], terms=63)  # so that a step times a count of 2**24 fits
    step, narrow = int(common.parameters(x)[0].item()), common.narrower(node.output, activation)

    def formula(total: Value, count: Value) -> Value:
        total = total.astype(np.int64) - count * x.zero_point
        return narrow(total // count * step + total % count * step // count)

    return formula


class Widened(NamedTuple):
    """The plan of an operator that runs in a common scale."""

    node: Node  # a copy whose data is plain int64
    plan: Any
    common: CommonScale


def register_same_scale(
    name: str,
    prepare: Callable[[Node], Any],
    *arguments: Any,
    data: Container[int] = (0,),
    results: slice = slice(None),
    adds: bool = False,
    rescales: Collection[DTypeLike] = (),
    **keywords: Any,
) -> Callable[[Eval], Eval]:
    """`register` for a kernel that moves or picks codes, and is right only if they share a quantization.

    Where the `data` inputs and the `results` outputs do not, the same kernel runs in a common scale. It
    always does if it `adds` codes, and never for the types that it `rescales` itself.
    """

    @functools.wraps(prepare)
    def prepare_any_scales(node: Node) -> Any:
        plan = prepare(node)
        if not node.output.holds_codes or node.output.dtype in rescales:
            return plan
        inputs = [x for position, x in enumerate(node.operands) if x is not None and position in data]
        outputs = [output for output in node.outputs[results] if output.holds_codes]
        agree = all(same_codes(x, output) for x in inputs for output in outputs)
        if (agree and not adds) or not all(map(_scales_fit_shape, inputs + outputs)):
            return plan
        if not agree and all(tensor.scales.size == 1 for tensor in inputs + outputs if tensor.holds_codes):
            node.departs(IGNORES_SCALES)
        wide = dataclasses.replace(
            node, operands=_as_int64(node.operands, inputs), outputs=_as_int64(node.outputs, outputs)
        )
        common = CommonScale(outputs, inputs, inputs[0].size if adds else 1, SATURATING_RATIO)
        return Widened(wide, prepare(wide), common)

    def add(evaluate: Eval) -> Eval:
        @functools.wraps(evaluate)
        def eval_any_scales(node: Node, program: Program, plan: Any) -> None:
            if isinstance(plan, Widened):
                _eval_widened(evaluate, node, program, plan)
            else:
                evaluate(node, program, plan)

        register(name, prepare_any_scales, *arguments, data=data, scales="kept", **keywords)(eval_any_scales)
        return evaluate

    return add


def _eval_widened(evaluate: Eval, node: Node, program: Program, widened: Widened) -> None:
    wide, plan, common = widened
    for x, units in zip(node.operands, wide.operands, strict=True):
        if x is not None and units is not None and units is not x:
            parameters = common.parameters(x if x.holds_codes else node.output)
            program.map(_widen, x.view, *parameters, out=units.view)
    evaluate(wide, program, plan)
    for output, units in zip(node.outputs, wide.outputs, strict=True):
        if units is not output:
            low, high = code_range(output)
            narrow = functools.partial(_narrow, low=low, high=high)
            program.map(narrow, units.view, *common.parameters(output), out=output.view)


def _as_int64(tensors: Sequence[Any], chosen: list[Tensor]) -> list[Any]:
    def widened(tensor: Tensor) -> Tensor:
        spec = dataclasses.replace(tensor.spec, type="INT64", quantization=None, is_variable=False)
        return Tensor(spec, tensor.index, np.dtype(np.int64), tensor.shape)

    return [widened(tensor) if tensor in chosen else tensor for tensor in tensors]


def _scales_fit_shape(tensor: Tensor) -> bool:
    """Scales that do not fit give the codes no real values, so there is nothing to convert."""
    quantization = tensor.spec.quantization
    if quantization is None or quantization.scale.size < 2:
        return True
    axis = quantization.quantized_dimension if tensor.ndim > 1 else 0
    return tensor.shape[axis : axis + 1] == quantization.scale.shape
