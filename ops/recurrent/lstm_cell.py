"""The steps of an LSTM, in whichever arithmetic a subclass supplies; and that of float and hybrid layers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from ...backends import Program, Value, View
from ..numerics.layout import split_view
from ..numerics.sigmoid import logistic
from .lstm_operands import CELL, FORGET, INPUT, OUTPUT, LstmOperands
from .sequence import activation, project, real_product, real_values, stack


class Lstm(LstmOperands, ABC):
    """A plain step is one product for all the gates, a map for the cell state, and one for the output."""

    def run(self, program: Program, inputs: Sequence[View], out: View) -> None:
        hidden, cell = self.hidden.view, self.cell.view
        recur, finish = self.recurrence(program), self.projector(program) if self.projection else None
        with program.each(self.project(program, inputs), out) as (given, result):
            totals = dict(
                zip(self.gates, split_view(recur(given), 1, [self.cells] * len(self.gates)), strict=True)
            )
            # The output gate's peephole sees the new cell state, and the other gates' the old one.
            gates = [
                self._refine(program, gate, totals[gate]) for gate in (FORGET, CELL, INPUT) if gate in totals
            ]
            program.map(self.next_cell, cell, *gates, out=cell)
            gate = self._refine(program, OUTPUT, totals[OUTPUT])
            if finish:
                finish(program.map(self.next_output, cell, gate))
            else:
                program.map(self.next_output, cell, gate, out=hidden)
            program.copy(hidden, result)

    def _refine(self, program: Program, gate: int, total: View) -> View:
        if gate in self.peepholes:
            total = self.peep(program, gate, total)
        return self.normalize(program, self.gates.index(gate), total) if self.norms else total

    @abstractmethod
    def project(self, program: Program, inputs: Sequence[View]) -> View:
        """The inputs' share of all the gates, at every step."""

    @abstractmethod
    def recurrence(self, program: Program) -> Callable[[View], View]:
        """A function that adds the hidden state's share to that of one step's inputs."""

    @abstractmethod
    def peep(self, program: Program, gate: int, total: View) -> View:
        """Add the cell state's share."""

    @abstractmethod
    def normalize(self, program: Program, index: int, total: View) -> View:
        """Standardize the `index`th of the gates over its cells, then scale it and add its bias."""

    @abstractmethod
    def next_cell(self, cell: Value, forget: Value, candidate: Value, admit: Value = None) -> Value:
        """The formula of the cell state, from gates that are not yet activated."""

    @abstractmethod
    def next_output(self, cell: Value, gate: Value) -> Value:
        """The formula of the output, before any projection."""

    @abstractmethod
    def projector(self, program: Program) -> Callable[[View], View]:
        """A function that projects an output into the hidden state."""


def _clip(x: Value, limit: float) -> Value:
    return np.clip(x, np.float32(-limit), np.float32(limit)) if limit > 0 else x


class FloatLstm(Lstm):
    def project(self, program: Program, inputs: Sequence[View]) -> View:
        bias = View.of(0, np.float32) if self.norms else stack(program, [bias.view for bias in self.biases])
        return project(self.node, program, inputs, self.weights, bias)

    def recurrence(self, program: Program) -> Callable[[View], View]:
        hidden = self.hidden.view
        if self.recurrent[0].ndim == 2:
            product = real_product(self.node, program, self.recurrent)
            return lambda given: program.map(np.add, given, product(hidden))
        diagonals = stack(program, [real_values(program, weights)[None] for weights in self.recurrent])

        def add_diagonal(given: View) -> View:
            by_gate = given.reshape(-1, *diagonals.shape)
            return program.map(_add_product, by_gate, hidden[:, None], diagonals).reshape(*given.shape)

        return add_diagonal

    def peep(self, program: Program, gate: int, total: View) -> View:
        return program.map(_add_product, total, self.cell.view, real_values(program, self.peepholes[gate]))

    def normalize(self, program: Program, index: int, total: View) -> View:
        count = np.float32(self.cells)
        sums = program.reduce(np.add, total, [1])[:, None]
        centred = program.map(lambda x, whole: x - whole / count, total, sums)
        squares = program.reduce(np.add, program.map(lambda x: x * x, centred), [1])[:, None]
        return program.map(
            lambda x, square, weight, bias: x * (1 / np.sqrt(square / count + 1e-8)) * weight + bias,
            *(centred, squares, self.norms[index].view, self.biases[index].view),
        )

    def next_cell(self, cell: Value, forget: Value, candidate: Value, admit: Value = None) -> Value:
        keep = logistic(forget)
        added = (1 - keep if admit is None else logistic(admit)) * activation(self.node)(candidate)
        return _clip(keep * cell + added, self.node.options.cell_clip)

    def next_output(self, cell: Value, gate: Value) -> Value:
        return logistic(gate) * activation(self.node)(cell)

    def projector(self, program: Program) -> Callable[[View], View]:
        assert self.projection is not None
        product, limit = real_product(self.node, program, [self.projection]), self.node.options.proj_clip
        bias = np.float32(0) if self.projection_bias is None else self.projection_bias.view
        return lambda x: program.map(lambda a, b: _clip(a + b, limit), product(x), bias, out=self.hidden.view)


def _add_product(total: Value, a: Value, b: Value) -> Value:
    return total + a * b
