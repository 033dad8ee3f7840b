"""From primitive steps to nests. What cannot be traced stays as it is, and runs on NumPy."""

from collections.abc import Sequence

import numpy as np

from ...steps import Contract, Jump, Label, Map, Reduce, Step
from ...view import View
from ..ir import recipes as _recipes  # noqa: F401 - importing them teaches them to the tracers
from ..ir.nest import Nest, extend_axes
from ..ir.tracer import Recipes, Trace, UntraceableError
from ..targets import GENERIC, InstructionSet
from . import winograd
from .contraction import Contractions
from .tables import Tables

BOOLEAN_REDUCTIONS = {
    "logical_and": "minimum",
    "logical_or": "maximum",
    "multiply": "minimum",
    "add": "maximum",
}


def lower(steps: Sequence[Step], isa: InstructionSet, recipes: Recipes | None = None) -> list[Step]:
    contractions, tables, lowered = Contractions(isa), Tables(isa), []
    for step in steps:
        written = None if isinstance(step, Label | Jump) else step.outputs
        with np.errstate(all="ignore"):
            try:
                parts = [step]
                if isinstance(step, Contract):
                    parts = winograd.rewrite(step, isa, contractions.lower) or contractions.lower(step)
                parts = [nest for part in parts for nest in lower_simple(part, isa, recipes)]
            except UntraceableError:
                parts = [step]
                contractions.forget()  # its conversions were dropped with it
            contractions.forget(written)
            tables.forget(written)
            if isinstance(step, Map) and (shortcut := tables.shortcut(step, parts)):
                parts = lower_simple(shortcut, isa, recipes)
        lowered += parts
    return lowered


def approximates(steps: Sequence[Step]) -> bool:
    """Whether a formula calls exp, log or the like, whose polynomials round otherwise than NumPy's."""
    nests = [step for step in lower(steps, GENERIC) if isinstance(step, Nest)]
    return any(instruction.op == "fma" for nest in nests for instruction in nest.code)


def lower_simple(step: Step, isa: InstructionSet = GENERIC, recipes: Recipes | None = None) -> list[Step]:
    if isinstance(step, Reduce):
        return [_lower_reduce(step)]
    if not isinstance(step, Map):
        return [step]
    (out,) = step.outputs
    if out.size == 1 or out not in step.inputs or not isa.overlaps_tiles:
        return [_lower_map(step, out, recipes)]
    result = View.scratch(out.shape, out.dtype)  # a cell that is computed twice must find the same inputs
    return [
        _lower_map(step, result, recipes),
        _lower_map(Map(inputs=(result,), origins=step.origins), out, recipes),
    ]


def _lower_map(step: Map, out: View, recipes: Recipes | None) -> Nest:
    inputs = step.inputs
    if step.formula is None and inputs[0].dtype == out.dtype and out.dtype in (np.float16, np.complex64):
        out, inputs = out.bitcast(f"u{out.dtype.itemsize}"), (inputs[0].bitcast(f"u{out.dtype.itemsize}"),)
    trace = Trace(out.shape, recipes)
    if step.formula is None:
        trace.store(trace.load(inputs[0]), out)
    else:
        trace.store(step.formula(*map(trace.operand, inputs)), out)
    return Nest.of(trace.instructions, out.ndim, step.origins)


def _lower_reduce(step: Reduce) -> Nest:
    (out,), (source,) = step.outputs, step.inputs
    trace, how = Trace(source.shape), step.ufunc.__name__
    term = trace.load(source).astype(out.dtype)
    if out.dtype == np.bool_:  # accumulators are bytes, since a boolean vector has no place in memory
        term, how = term.astype(np.uint8), BOOLEAN_REDUCTIONS.get(how, how)
    trace.store(term.apply("reduce", detail=how), extend_axes(out, source.shape))
    return Nest.of(trace.instructions, out.ndim, step.origins)
