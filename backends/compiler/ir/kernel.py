"""Kernels: all that a nest's machine code depends on, and no addresses. Equal kernels share their code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...steps import Step
from ...view import Buffer, Shape
from .nest import Instruction, needed


class Outline(NamedTuple):
    """A nest whose views have become accesses."""

    code: tuple[Instruction, ...]
    shape: Shape
    output_rank: int
    price: float = 0  # the cycles that each instruction of its kernel must save, to be worth compiling


class Schedule(NamedTuple):
    """How a nest runs on the host. Each shape gives a number of cells along every axis of the nest."""

    order: tuple[int, ...]  # of the loops over the output axes, outermost first
    tile: Shape  # one turn of the loops: its sums stay in registers
    block: Shape  # one vector of the reduction
    epilogue: Shape  # one vector of the code after the reduction, which is all of a map
    sliding: bool = False  # whether neighbours in a tile read the same inputs, at different taps
    direct: bool = False  # whether the epilogue is unrolled on registers, or is a loop over sums in memory


class DeviceSchedule(NamedTuple):
    """How a nest runs on a microcontroller. A tile's columns lie along the last output axis."""

    tile: Shape  # the cells along each axis in one turn of its loop
    lanes: int = 1  # columns in a register
    by_input: bool = False  # whether products are ordered by their input, and not by their weight
    skips_zeros: bool = False  # whether to branch past an input of 0, since a soft float product is slow
    nibbles: bool = False  # whether the weights are stored two to a byte
    dots: str = ""  # the form in which several products are done at once, if they are
    group: int = 1  # the cells of the reduction that one dot takes
    width: int = 0  # the columns whose dots are summed in one pass over the window
    patch: bool = False  # whether windows are copied first; the tile's last size then counts patch cells


class Kernel(NamedTuple):
    code: tuple[Instruction, ...]
    shape: Shape  # 0 for the shared axis, whose size comes with the call
    output_rank: int
    schedule: Schedule
    shared: int  # the axis whose loop runs over a range that the caller gives; -1 if there is none


@dataclass(eq=False, kw_only=True, slots=True)
class Call(Step):
    """A kernel with its arguments."""

    kernel: Kernel
    pointers: list[tuple[Buffer, int]]
    turns: int  # of the shared loop
    last_start: int  # the first cell of its last turn
    cycles: float  # an estimate, to tell what is worth sharing among threads


def split_code(code: Sequence[Instruction]) -> tuple[list[int], int | None, list[int]]:
    """The positions of the terms that are reduced, of the reduction, and of the epilogue that follows it."""
    reduction = next((at for at, instruction in enumerate(code) if instruction.op == "reduce"), None)
    cut = [
        instruction._replace(args=()) if instruction.op == "reduce" else instruction for instruction in code
    ]
    after = needed(cut, [at for at, instruction in enumerate(code) if instruction.op == "store"])
    return [] if reduction is None else needed(code, code[reduction].args), reduction, after
