"""The registry: an operator's name gives its Prepare, its Eval and the facts declared about it."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ...backends import Array, Program
from ...schema import BUILTIN_CODES, OPTIONS_TABLES, ModelError, Options
from .lazy_table import LazyTable
from .node import Node
from .tensor import Tensor

Plan = TypeVar("Plan")
Eval = Callable[[Node, Program, Any], None]
Count = int | tuple[int, int | None]
"""Exactly so many, or (least, most)."""
ALL_INPUTS = range(2**31)
Role = Literal["activation", "conversion", "pad", "reshape", "resize", "reduction", "loop", "composite"]


class Weights(NamedTuple):
    """Where a layer takes its weights and its bias."""

    layout: tuple[int, ...]  # the weights' axes, in the order output channels, taps, input channels
    input: int = 1
    bias: int = 2
    needs_bias: bool = False  # another runtime refuses the operator without one
    transposed: bool = False  # its window slides over the output, not the input


class Gates(NamedTuple):
    """Where the integer form of a recurrent layer takes its operands. It takes no others."""

    weights: range  # a matrix for each gate, which multiplies the input
    recurrent: range  # and one that multiplies the hidden state
    biases: range
    hidden: int  # quantized like the output
    cell: int  # int16, whatever the other types are
    cell_scale: float
    intermediates: int  # how many it needs; the last is quantized like the output


class Substitute(NamedTuple):
    """Another operator that gives the same result. Each input is a tensor, a constant or an inner result."""

    name: str
    inputs: Sequence["Tensor | Array | Substitute"]
    options: Mapping[str, Any] = {}
    condition: str = ""  # what must hold of the data, as in "its divisor is positive"; else a part gives NaN


def quantized(int8: int, int16: int | None = None) -> dict[str, int]:
    """The `type_versions` of an operator for which LiteRT has an int8 kernel, and perhaps an int16 one."""
    return {"INT8": int8} | ({} if int16 is None else {"INT16": int16})


class Meanings(NamedTuple):
    """What an operator's outputs are to a person. A box is top, left, bottom and right, from 0 to 1."""

    outputs: tuple[Literal["boxes", "classes", "scores", "count"], ...]
    class_scores: int | None = None  # the input whose last axis has the classes, and perhaps a background


@dataclass(frozen=True)
class Registration:
    """Prepare checks a node, sizes its outputs and returns a plan. Eval turns the plan into primitives.

    The fields from `data` on tell the builder, the edits and the analyses what they cannot learn from
    Prepare or the recorded steps. docs/adding-an-operator.md explains each.
    """

    name: str
    prepare: Callable[[Node], Any]
    eval: Eval
    inputs: Count = (0, None)
    outputs: Count = (0, None)
    options: str | None = None  # the name of its options table
    stateful: bool = False  # it is never constant-folded or reordered

    data: Container[int] = (0,)  # the inputs that hold values of one type, unlike indices and weights
    broadcasts: bool = True  # if not, other runtimes want all the data in one shape
    size_input: int | None = None  # the input that lists the output's size on each axis
    weights: Weights | None = None
    scales: Literal["free", "multiplied", "divided", "shared", "kept", "ignored"] = "free"
    comparison: Callable[[Any, Any], Any] | None = None  # the NumPy function, if it compares its inputs
    output_range: tuple[float, float] | None = None  # the real range that the format fixes for 8 bits
    output_types: tuple[str | None, ...] = ()  # for the outputs that do not have the data's type
    window_padding: Literal["zero", "lowest", "uncounted"] | None = None
    axis: Callable[[Options], int] | None = None  # the only axis along which it mixes or moves elements
    role: Role | None = None
    meanings: Meanings | None = None
    version: int = 1
    type_versions: Mapping[str, int] = field(default_factory=dict, hash=False)  # its quantized forms
    gates: Gates | None = None
    substitute: Callable[[Node, str], Substitute | None] | None = None  # quantized in its place

    def read_options(self, stored: Options | None) -> Options:
        """The file's options if they are this operator's, else the defaults."""
        if stored is not None and self.options in (None, stored.table):
            return stored
        return Options(self.options or "PadOptions")  # any table without fields

    def check_counts(self, node: Node) -> None:
        for role, found, count in (
            ("inputs", len(node.operands), self.inputs),
            ("outputs", len(node.outputs), self.outputs),
        ):
            least, most = (count, count) if isinstance(count, int) else count
            if found < least or (most is not None and found > most):
                wanted = least if least == most else f"{least} to {most}" if most else f"at least {least}"
                raise ModelError(f"it has {found} {role}, but takes {wanted}")


PACKAGE = __name__.rsplit(".", 2)[0]
REGISTRY: LazyTable[Registration] = LazyTable(PACKAGE)
"""By builtin name, such as "CONV_2D", or by custom name."""

_TABLES = {table.lower().removesuffix("options"): table for table in OPTIONS_TABLES}


def options_table(name: str) -> str | None:
    """The options table that is named like a builtin, if there is one."""
    return _TABLES.get(name.replace("_", "").lower()) if name in BUILTIN_CODES else None


def range_quantization(output_range: tuple[float, float], dtype: np.dtype) -> tuple[float, int]:
    """The scale and zero point of an output with a fixed range. For int16 that is always -1 to 1."""
    if dtype == np.int16:
        return 2.0**-15, 0
    low, high = output_range
    scale = (high - low) / 256
    return scale, int(np.iinfo(dtype).min - low / scale)


def register(
    name: str,
    prepare: Callable[[Node], Plan],
    inputs: Count,
    outputs: Count = 1,
    options: str | None = None,
    stateful: bool = False,
    **facts: Any,
) -> Callable[[Callable[[Node, Program, Plan], None]], Callable[[Node, Program, Plan], None]]:
    """Decorate an Eval to register it with its Prepare. The rest are the fields of `Registration`."""

    def add(evaluate: Callable[[Node, Program, Plan], None]) -> Callable[[Node, Program, Plan], None]:
        table = options or options_table(name)
        registration = Registration(name, prepare, evaluate, inputs, outputs, table, stateful, **facts)
        if any(str(function.__module__).startswith(f"{PACKAGE}.") for function in (prepare, evaluate)):
            REGISTRY[name] = registration  # one of minirt's own
        else:
            REGISTRY.override(name, registration)
        return evaluate

    return add
