"""Integer LSTMs. Gates are Q3.12 before their activation and Q0.15 after; the cell state is int16.

TFLite Micro runs only the plain sequence layer. The rest follow LiteRT, which rounds differently.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ...backends import Array, Formula, Program, Value, View, lookup, requantize
from ..core.node import Node, UnsupportedError
from ..core.tensor import Tensor
from ..numerics import fixed_point
from ..numerics.common_scale import CommonScale, same_codes
from ..numerics.linear import accumulate, bias_codes, centre, plan_sums
from ..numerics.quantization import expect_symmetric, multiplier, output_codes
from ..numerics.sigmoid import int16_scaling, logistic_int16, tanh_int16
from .lstm_cell import Lstm
from .sequence import row_scales, stack

INT16 = (-32768, 32767)
GATE_SCALE = 2.0**-12
HIDDEN = 4  # the intermediate tensor that quantizes the output before its projection


def _saturate(x: Value) -> Value:
    return np.clip(x, *INT16)


class IntegerLstm(Lstm):
    """LiteRT's arithmetic."""

    term_bounds = (-(2**30), 2**30)  # of the hidden state's share of a gate
    exponents = (-15, -9)  # the cell state's scales that its tanh can take

    def __init__(self, node: Node, direction: int, inputs: Sequence[Tensor]) -> None:
        super().__init__(node, direction, inputs)
        if (activation := node.options.fused_activation_function) != "TANH":
            raise UnsupportedError(f"an integer LSTM with the activation {activation}; use TANH, or floats")
        self.exponent = round(math.log2(self.cell.scale))
        self.is_power_of_two = abs(math.log2(self.cell.scale) - self.exponent) < 1e-3
        expect_symmetric(self.cell, *self.peepholes.values(), *self.norms)
        low, high = self.exponents
        node.require(low <= self.exponent <= high, f"{self.cell} needs a scale from 2**{low} to 2**{high}")
        clip = node.options.cell_clip
        self.cell_limit = int(min(clip / self.cell.scale, INT16[1])) if clip > 0 else None
        self.prepare()

    def prepare(self) -> None:
        node = self.node
        if self.x.dtype != np.int8 or len(node.intermediates) != HIDDEN + 1:
            raise UnsupportedError(
                "this integer LSTM must be int8 with 5 intermediates; convert it so, or to floats"
            )
        self.gate_scales = [
            node.intermediates[gate].scale if self.norms else GATE_SCALE for gate in self.gates
        ]
        node.require(self.is_power_of_two, f"{self.cell} needs a scale that is a power of two")
        hidden = node.intermediates[HIDDEN] if self.projection else self.hidden
        # LiteRT negates the zero point of the codes that it projects, both to write and to read them.
        self.output_scale, self.output_zero = hidden.scale, hidden.zero_point * (-1 if self.projection else 1)
        self.output_factor = multiplier(np.float32(2.0**-30 / hidden.scale))
        self.cell_limit = self.cell_limit or None

    def factor(self, scale: float, other: Array | float, result: float) -> Array:
        return np.asarray(np.float32(scale) * np.asarray(other, np.float32) / np.float32(result))

    def run(self, program: Program, inputs: Sequence[View], out: View) -> None:
        output = self.node.output
        if same_codes(self.hidden, output):
            super().run(program, inputs, out)
            return
        self.node.departs("assumes that the output has the hidden state's scale and zero point")
        states, common = View.scratch(out.shape, out.dtype), CommonScale([output], [self.hidden], terms=1)
        super().run(program, inputs, states)
        widen, narrow = common.widener(self.hidden), common.narrower(output)
        program.map(lambda code: narrow(widen(code)), states, out=out)

    def project(self, program: Program, inputs: Sequence[View]) -> View:
        biases = [
            bias_codes(self.node, bias, self.x.scale * row_scales(weights).array().astype(float), GATE_SCALE)
            for bias, weights in zip(() if self.norms else self.biases, self.weights[0], strict=False)
        ]
        bias = stack(program, [view for view in biases if view is not None]) if biases else None
        rescale, terms = self._product(program, self.x, self.weights[0], bias, INT16)
        return program.map(rescale, *terms(inputs[0]))

    def recurrence(self, program: Program) -> Callable[[View], View]:
        rescale, terms = self._product(program, self.hidden, self.recurrent, None, self.term_bounds)

        def add(given: Value, *term: Value) -> Value:
            return _saturate(given + rescale(*term))

        return lambda given: program.map(add, given, *terms(self.hidden.view))

    def _product(
        self,
        program: Program,
        source: Tensor,
        weights: Sequence[Tensor],
        bias: View | None,
        bounds: tuple[int, int],
    ) -> tuple[Formula, Callable[[View], tuple[View | Array, ...]]]:
        """The formula of one share of the gates, and a function from rows of `source` to its operands."""
        matrix = stack(program, [centre(program, tensor) for tensor in weights])
        scales = zip(weights, self.gate_scales, strict=True)
        ratios = [self.factor(source.scale, row_scales(tensor).array(), gate) for tensor, gate in scales]
        sums = plan_sums(self.node, source, matrix, bias, np.concatenate(ratios), self.x.dtype == np.int16)

        def rescale(total: Value, offset: Value, mantissa: Value, shift: Value) -> Value:
            return sums.requantize(total + offset, mantissa, shift, 0, *bounds)

        def terms(x: View) -> tuple[View | Array, ...]:
            parts = accumulate(program, x[..., None, :], matrix, 1, source.zero_point, sums.bias, sums.dtype)
            return *parts, *sums.factor

        return rescale, terms

    def peep(self, program: Program, gate: int, total: View) -> View:
        weights = self.peepholes[gate]
        gate_scale = self.gate_scales[self.gates.index(gate)]
        factor = multiplier(self.factor(2.0**self.exponent, weights.scale, gate_scale))

        def add(total: Value, cell: Value, weight: Value) -> Value:
            return _saturate(total + requantize(cell.astype(np.int32) * weight, *factor))

        return program.map(add, total, self.cell.view, weights.view)

    def normalize(self, program: Program, index: int, total: View) -> View:
        """The mean has 10 more fraction bits than the gate."""
        weights, count = self.norms[index], self.cells
        factor, least = multiplier(weights.scale * 2**12), max(int(np.float32(10000) * weights.scales[0]), 1)

        def variance(squares: Value, mean: Value) -> Value:
            spread = (squares * (2**20 // count) - mean * mean) >> 20
            return np.where(spread < 1, min(least, 2**31 - 1), spread)

        def standardize(
            x: Value, mean: Value, mantissa: Value, shift: Value, weight: Value, bias: Value
        ) -> Value:
            scaled = requantize(1024 * x - mean, mantissa, shift) * weight + bias
            return requantize(fixed_point.shift_right(scaled.astype(np.int64), 10), *factor, 0, *INT16)

        sums = program.reduce(np.add, total, [1], np.int64)[:, None]
        squares = program.reduce(np.add, program.map(lambda x: x * x, total), [1], np.int64)[:, None]
        means = program.map(lambda whole: np.sign(whole) * (np.abs(whole) * 1024 // count), sums)
        variances = program.map(variance, squares, means)
        inverse = [
            program.map(lambda x, part=part: fixed_point.inverse_sqrt(x)[part], variances)
            for part in range(2)
        ]
        return program.map(standardize, total, means, *inverse, weights.view, self.biases[index].view)

    def next_cell(self, cell: Value, forget: Value, candidate: Value, admit: Value = None) -> Value:
        keep = self.logistic(forget)
        added = (INT16[1] - keep if admit is None else self.logistic(admit)) * self.tanh(candidate, -12)
        total, limit = self.blend(keep * cell, added), self.cell_limit
        return _saturate(total) if limit is None else np.clip(total, -limit, limit)

    def next_output(self, cell: Value, gate: Value) -> Value:
        limits = np.iinfo(self.x.dtype)
        product = self.logistic(gate) * self.tanh_of_cell(cell)
        codes = requantize(product, *self.output_factor, self.output_zero, limits.min, limits.max)
        return codes.astype(self.x.dtype)

    def projector(self, program: Program) -> Callable[[View], View]:
        weights, bias = self.projection, self.projection_bias.view if self.projection_bias else None
        assert weights is not None
        factor = multiplier(self.factor(self.output_scale, weights.scale, self.hidden.scale))
        zero_point, low, high = output_codes(self.hidden)
        if limit := int(min(np.float32(self.node.options.proj_clip) / self.hidden.scales[0], high - low)):
            low, high = max(zero_point - limit, low), min(zero_point + limit, high)
        matrix = centre(program, weights)
        return lambda x: program.map(
            lambda sums, offset: requantize(sums + offset, *factor, zero_point, low, high),
            *accumulate(program, x[:, None], matrix, 1, self.output_zero, bias),
            out=self.hidden.view,
        )

    def blend(self, kept: Value, added: Value) -> Value:
        """Bring the two products that make the cell state to its scale, and add them."""
        return fixed_point.shift_right(kept, 15) + fixed_point.shift_right(added, 30 + self.exponent)

    def tanh_of_cell(self, cell: Value) -> Value:
        return self.tanh(cell, self.exponent)

    def logistic(self, x: Value) -> Value:
        return lookup(_table(fixed_point.logistic, -12), x.astype(np.int32) - INT16[0]).astype(np.int32)

    def tanh(self, x: Value, exponent: int) -> Value:
        return lookup(_table(fixed_point.tanh, exponent), x.astype(np.int32) - INT16[0]).astype(np.int32)


@cache
def _table(function: Callable[[Array, int, int], Array], exponent: int) -> Array:
    """gemmlowp's 16-bit function of every code of scale `2**exponent`."""
    return function(np.arange(-32768, 32768), 15 + exponent, 15).astype(np.int16)


class MicroLstm(IntegerLstm):
    """TFLite Micro's arithmetic: its FULLY_CONNECTED, MUL, LOGISTIC and TANH, each saturating to int16."""

    term_bounds = INT16
    exponents = (-30, -1)

    def prepare(self) -> None:
        self.gate_scales = [GATE_SCALE] * len(self.gates)
        self.output_factor = multiplier(2.0**-30 / self.hidden.scale)
        self.output_zero = self.hidden.zero_point
        if not self.is_power_of_two:
            self.node.departs("rounds the cell state's scale to a power of two")
        self.blend_factors = [multiplier(2.0**-15), multiplier(2.0**-30 / self.cell.scale)]

    def factor(self, scale: float, other: Array | float, result: float) -> Array:
        return scale * np.asarray(other, np.float64) / result

    def blend(self, kept: Value, added: Value) -> Value:
        first, second = self.blend_factors
        return requantize(kept, *first, 0, *INT16) + requantize(added, *second, 0, *INT16)

    def tanh_of_cell(self, cell: Value) -> Value:
        if self.is_power_of_two:
            return super().tanh_of_cell(cell)
        return tanh_int16(cell, *int16_scaling(self.cell.scale))

    def logistic(self, x: Value) -> Value:
        return logistic_int16(x)

    def tanh(self, x: Value, exponent: int) -> Value:
        return tanh_int16(x, 3 << max(exponent + 12, 0), max(-12 - exponent, 0))
