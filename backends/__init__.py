"""The primitives that operators are written in, and the back ends that run or compile them."""

from .program import Operand, Program
from .scalars import Value, convert, lookup, multiply_high, requantize, round_away
from .steps import Executable, Formula, Jump, OperatorError, Step
from .view import Array, Buffer, DType, Memory, Shape, View

__all__ = [
    "Array",
    "Buffer",
    "DType",
    "Executable",
    "Formula",
    "Jump",
    "Memory",
    "Operand",
    "OperatorError",
    "Program",
    "Shape",
    "Step",
    "Value",
    "View",
    "convert",
    "lookup",
    "multiply_high",
    "requantize",
    "round_away",
]
