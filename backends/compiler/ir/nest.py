"""A nest: loops over one shape, with straight-line code inside. Every primitive is lowered to one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...steps import Step
from ...view import STAY, DType, Move, Shape, View, coalesce

MEMORY_OPS = ("load", "store", "lookup", "lookup_byte")


class Instruction(NamedTuple):
    """`op` is a ufunc's name or one of a few more; `args` are the positions of earlier instructions."""

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    detail: Any = None  # the view of a memory op, the bytes of a "constant", how a "reduce" accumulates


class Code:
    """Instructions in order, none twice."""

    def __init__(self, instructions: Iterable[Instruction] = ()) -> None:
        self.instructions = list(instructions)
        self._positions = {instruction: at for at, instruction in enumerate(self.instructions)}

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), detail: Any = None) -> int:
        instruction = Instruction(op, dtype, args, detail)
        position = self._positions.setdefault(instruction, len(self.instructions))
        if position == len(self.instructions):
            self.instructions.append(instruction)
        return position

    def extend(self, instructions: Iterable[Instruction], known: Mapping[View, int]) -> list[int]:
        """Append other code, whose loads of `known` views become those values; gives its new positions."""
        moved: list[int] = []
        for op, dtype, args, detail in instructions:
            if op == "load" and detail in known:
                moved.append(known[detail])
            else:
                moved.append(self.add(op, dtype, tuple([moved[arg] for arg in args]), detail))
        return moved


@dataclass(eq=False, kw_only=True, slots=True)
class Nest(Step):
    """All its views have its shape. The axes after the first `output_rank` are consumed by its one "reduce".

    It writes what it reads only cell by cell, and only if it is a single cell or the target repeats none.
    """

    code: Sequence[Instruction]
    output_rank: int

    @staticmethod
    def of(code: Sequence[Instruction], output_rank: int, origins: tuple[Hashable, ...]) -> Nest:
        outputs = tuple([i.detail for i in code if i.op == "store"])
        inputs = tuple([i.detail for i in code if i.op in MEMORY_OPS and i.op != "store"])
        return Nest(outputs=outputs, inputs=inputs, origins=origins, code=code, output_rank=output_rank)

    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape

    @property
    def reduction(self) -> Instruction | None:
        return next((instruction for instruction in self.code if instruction.op == "reduce"), None)

    @property
    def weights(self) -> View | None:
        """The constant that the reduction multiplies by, if there is one."""
        reduction = self.reduction
        if reduction is None or len(reduction.args) < 2:
            return None
        factor = self.code[reduction.args[1]]
        while factor.op == "cast":
            factor = self.code[factor.args[0]]
        return factor.detail if factor.op == "load" and factor.detail.is_constant else None

    def with_views(self, change: Callable[[View], View], output_rank: int) -> Nest:
        code = [Instruction(*i[:3], change(i.detail)) if i.op in MEMORY_OPS else i for i in self.code]
        return Nest.of(code, output_rank, self.origins)

    def remap(
        self, shape: Sequence[int], moves: Sequence[Move], origin: Sequence[int], output_rank: int
    ) -> Nest:
        return self.with_views(lambda view: view.remap(shape, moves, origin), output_rank)

    def split_first_axis(self, cells: int) -> Nest:
        """With a new first axis, which steps over so many cells of the old one."""
        moves = [(0, cells), *((axis, 1) for axis in range(len(self.shape)))]
        return self.remap([self.shape[0] // cells, cells, *self.shape[1:]], moves, (), self.output_rank + 1)

    def coalesced(self) -> Nest:
        """With as few axes as its views allow."""
        old = [i.detail for i in self.code if i.op in MEMORY_OPS]
        new, output_rank = coalesce(old, self.output_rank)
        if new[0].shape == self.shape:
            return self
        views = iter(new)
        return self.with_views(lambda _: next(views), output_rank)

    def storing(self, wanted: Callable[[View], bool]) -> Nest | None:
        """With only the wanted stores, and the code that they need."""
        stores = [at for at, i in enumerate(self.code) if i.op == "store" and wanted(i.detail)]
        if not stores:
            return None
        moved = {old: new for new, old in enumerate(needed(self.code, stores))}
        if len(moved) == len(self.code):
            return self
        kept = [self.code[at] for at in moved]
        code = [Instruction(i.op, i.dtype, tuple([moved[arg] for arg in i.args]), i.detail) for i in kept]
        return Nest.of(code, self.output_rank, self.origins)


def needed(code: Sequence[Instruction], roots: Iterable[int]) -> list[int]:
    """The positions that `roots` depend on, themselves included, in order."""
    wanted = set(roots)
    for position in reversed(range(len(code))):
        if position in wanted:
            wanted.update(code[position].args)
    return sorted(wanted)


def extend_axes(view: View, shape: Shape) -> View:
    """Add the trailing axes of `shape`, along which the view stays put."""
    return view.remap(shape, [(axis, 1) if axis < view.ndim else STAY for axis in range(len(shape))])
