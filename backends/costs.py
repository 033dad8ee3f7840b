"""What a program will cost, known before it runs."""

from collections.abc import Iterable, Iterator, Sequence

from .steps import Contract, Jump, Label, Step
from .view import View

STEP_OPERATIONS = 1000  # what even the smallest step costs on NumPy
PRODUCTS = 16  # a contraction does this many in the time of one other operation
NEW_STEP, NEW_CONTRACTION = 5, 40  # their time to compile, relative to a step that reuses code


def with_runs(steps: Iterable[Step]) -> Iterator[tuple[Step, int]]:
    """Each step and how often it runs. A loop of unknown length counts as one iteration."""
    runs = 1
    for step in steps:
        yield step, runs
        if isinstance(step, Label):
            runs *= step.turns
        elif isinstance(step, Jump):
            runs //= step.target.turns


def operations(steps: Iterable[Step]) -> int:
    """The elements that the steps visit."""
    total = 0
    for step, runs in with_runs(steps):
        elements = max((view.size for view in step.outputs + step.inputs), default=0)
        total += runs * max(elements // PRODUCTS if isinstance(step, Contract) else elements, STEP_OPERATIONS)
    return total


def compilation(steps: Sequence[Step]) -> int:
    """The number of steps, with more for each that needs new code."""
    kinds = {(isinstance(step, Contract), *(view.shape for view in step.inputs)) for step in steps}
    return len(steps) + sum(NEW_CONTRACTION if contracts else NEW_STEP for contracts, *_ in kinds)


def weight_copies(steps: Iterable[Step], native: bool = False) -> int:
    """An estimate of the bytes that a back end takes to hold contractions' constants in its own form."""
    copies: dict[View, int] = {}
    for step in steps:
        for view in step.inputs if isinstance(step, Contract) else ():
            if view.is_constant:
                # Native code converts, then packs; Winograd's transform first makes a window 4 times as big.
                is_window = view.ndim > step.outputs[0].ndim + 1
                each = (32 if is_window else 8) if native else 4 * (view.dtype.kind != "f")
                copies[view.compact()] = each * view.compact().size
    return sum(copies.values())
