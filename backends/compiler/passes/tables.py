"""Tabulating: a chain of maps from one byte to another is run on all 256 values, and becomes a lookup."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...numpy.operands import assign
from ...scalars import lookup
from ...steps import Map, Step
from ...view import Array, Buffer, View
from ..ir.nest import Nest
from ..schedule.costs import arithmetic
from ..targets import InstructionSet

BYTES = (np.int8, np.uint8)


class _ByteFunction(NamedTuple):
    """A buffer whose every element depends on one byte of `source` alone."""

    source: View
    values: Array  # for each byte
    cycles: float  # of computing one the long way


class Tables:
    def __init__(self, isa: InstructionSet) -> None:
        self._lookup_cycles = isa.byte_lookup_cycles
        self._functions: dict[View, _ByteFunction] = {}
        self._users: dict[Buffer, list[View]] = {}  # the entries that a write to a buffer outdates

    def forget(self, written: Sequence[View] | None = None) -> None:
        for buffer in list(self._users) if written is None else [view.buffer for view in written]:
            for view in self._users.pop(buffer, ()):
                self._functions.pop(view, None)

    def shortcut(self, step: Map, lowered: Sequence[Step]) -> Map | None:
        """Note what a map computes, and give a lookup that is cheaper than it and its chain, if any is."""
        (out,), function = step.outputs, self._compose(step, lowered)
        if function is None or out.buffer is function.source.buffer:
            return None
        self._functions[out] = function
        for view in (out, function.source):
            self._users.setdefault(view.buffer, []).append(out)
        if out.dtype not in BYTES or step.formula is None or function.cycles < self._lookup_cycles:
            return None
        return Map(
            outputs=(out,),
            inputs=(function.source,),
            origins=step.origins,
            formula=lambda byte: lookup(function.values, byte.astype(np.uint8)),
        )

    def _compose(self, step: Map, lowered: Sequence[Step]) -> _ByteFunction | None:
        functions: dict[View, _ByteFunction] = {}
        for view in step.inputs:
            if view in self._functions:
                functions[view] = self._functions[view]
            elif view.shifts or (view.compact().size > 1 if view.is_constant else view.dtype not in BYTES):
                return None
            elif not view.is_constant:
                functions[view] = _ByteFunction(view, np.arange(256).astype(view.dtype), 0)
        sources = {function.source for function in functions.values()}
        if len(sources) != 1 or step.outputs[0].shifts or step.outputs[0].dtype.hasobject:
            return None
        operands = [
            functions[x].values if x in functions else x.compact().reshape().array() for x in step.inputs
        ]
        values = np.empty(256, step.outputs[0].dtype)
        try:
            assign(values, step.formula(*operands) if step.formula else operands[0])
        except ValueError:  # some bytes are outside its domain, and a check keeps them out
            return None
        cycles = sum(arithmetic(part.code) if isinstance(part, Nest) else np.inf for part in lowered)
        return _ByteFunction(
            sources.pop(), values, cycles + sum(function.cycles for function in functions.values())
        )
