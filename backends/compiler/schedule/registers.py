"""Ordering a routine's loads within a core's few registers, and counting the cycles that it will take."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..ir.statements import POINTER, Operand, Statement
from ..targets.microcontroller import Core

FREE = "cast", "bitcast", "splat"  # they mostly vanish into a load or another instruction
SOFT_FLOAT_CYCLES = 60  # of one call to a helper
SPILL_CYCLES = 1.5  # for each value too many, at every third statement
FURTHEST = 24  # statements that a load is moved up


def gather_loads(body: Sequence[Statement], core: Core) -> tuple[Statement, ...]:
    """Move each load up to those before it, while there are registers to spare: a run is pipelined."""
    result: list[Statement] = []
    for is_nested, run in _runs(body):
        if is_nested:
            result += [statement._replace(body=gather_loads(statement.body, core)) for statement in run]
        else:
            result += _gathered(run, core) if core.pipelines_loads else run
    return tuple(result)


def cycles(body: Sequence[Statement], core: Core) -> float:
    """An estimate, to compare tilings by."""
    total = 0.0
    for is_nested, run in _runs(body):
        if not is_nested:
            excess = sum(max(-free, 0) for spare in _spare(run, core).values() for free in spare)
            total += SPILL_CYCLES * excess / 3 + sum(_cycles(statement, core) for statement in run)
            total += core.pipelines_loads * sum(
                is_load for is_load, _ in groupby(s.op == "load" for s in run if s.op not in FREE)
            )
        for op, _, args, _, inner in run if is_nested else ():
            if op == "repeat":
                total += args[0].number * (cycles(inner, core) + core.loop_cycles)
            else:  # a branch, which is taken half of the time
                total += 2 + cycles(inner, core) / 2
    return total


def _cycles(statement: Statement, core: Core) -> float:
    op, result = statement.op, statement.result
    if op == "load" and result and result.dtype.kind == "i" and result.dtype.itemsize < 4:
        return 1 if core.has_signed_loads else 2
    if op in FREE:
        return 0
    if result and result.dtype.kind == "f" and op not in ("copy", "load"):
        each = 1 if core.float_registers and result.dtype.itemsize == 4 else SOFT_FLOAT_CYCLES
        return each * (2 if op == "multiply_add" and result.lanes == 1 else 1)
    if op == "multiply_add" and result:
        return 1.7 if result.lanes > 1 else core.multiply_add_cycles
    return 2 if op == "join" else 1


def _runs(body: Sequence[Statement]) -> Iterator[tuple[bool, list[Statement]]]:
    return (
        (is_nested, list(run)) for is_nested, run in groupby(body, lambda statement: bool(statement.body))
    )


def _bank(value: Operand, core: Core) -> str:
    if value.lanes > 1:
        return "vector"
    return "float" if value.dtype.kind == "f" and core.float_registers else "integer"


def _spare(run: Sequence[Statement], core: Core) -> dict[str, list[int]]:
    """By bank, the registers that are free just after each statement of some straight-line code."""
    first: dict[Operand, int] = {}
    last: dict[Operand, int] = {}
    for at, (op, result, args, _, _) in enumerate(run):
        for arg in args:
            if not arg.literal:
                first.setdefault(arg, 0)
                last[arg] = len(run) if arg.dtype == POINTER and arg.is_variable else at
        if result:
            first.setdefault(result, at)
            last[result] = len(run) if result.is_variable else at
        if op == "splat" and result:  # most vector instructions can take a scalar
            first[result] = len(run)
    totals = {
        "integer": core.registers - 1,
        "float": core.float_registers - 1,
        "vector": core.vector_registers,
    }
    changes = {bank: Counter[int]() for bank in totals}
    for value, start in first.items():
        if start < last[value]:
            words = 2 if value.dtype.itemsize > 4 and value.lanes == 1 else 1
            changes[_bank(value, core)].update({start: words, last[value]: -words})
    spare = {}
    for bank, free in totals.items():
        if changes[bank]:
            spare[bank] = [free := free - changes[bank][at] for at in range(len(run))]
    return spare


def _gathered(run: list[Statement], core: Core) -> list[Statement]:
    spare, end = _spare(run, core), -1  # `end` is the position of the last load
    for at, statement in enumerate(run):
        if statement.op != "load" or statement.result is None:
            continue
        free = spare.get(_bank(statement.result, core))
        passes_its_pointer = any(other.result == statement.args[0] for other in run[end + 1 : at])
        if free and 0 <= end < at - 1 < end + FURTHEST and min(free[end:at]) > 0 and not passes_its_pointer:
            run.insert(end + 1, run.pop(at))
            for counts in spare.values():
                counts[end + 1 : at + 1] = [count - (counts is free) for count in counts[end:at]]
            end += 1
        else:
            end = at
    return run
