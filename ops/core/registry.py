"""The registry: an operator's name gives its Prepare/Eval pair."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ...backends import Program
from ...schema import BUILTIN_CODES, OPTIONS_TABLES, Options
from .node import Node

Plan = TypeVar("Plan")
Count = int | tuple[int, int | None]
"""Exactly so many, or (least, most)."""


@dataclass(frozen=True)
class Registration:
    """Prepare checks a node, sizes its outputs and returns a plan. Eval turns the plan into primitives."""

    name: str
    prepare: Callable[[Node], Any]
    eval: Callable[[Node, Program, Any], None]
    inputs: Count = (0, None)
    outputs: Count = (0, None)
    options: str | None = None  # the name of its options table
    stateful: bool = False  # so never folded, even if all its inputs are constant

    @property
    def code(self) -> int:
        return BUILTIN_CODES.get(self.name, BUILTIN_CODES["CUSTOM"])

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
                node.require(False, f"it has {found} {role}, but takes {wanted}")


REGISTRY: dict[str, Registration] = {}
"""By builtin name, such as "CONV_2D", or by custom name."""

_TABLES = {table.lower().removesuffix("options"): table for table in OPTIONS_TABLES}


def options_table(name: str) -> str | None:
    """The options table that is named like a builtin, if there is one."""
    return _TABLES.get(name.replace("_", "").lower()) if name in BUILTIN_CODES else None


def register(
    name: str,
    prepare: Callable[[Node], Plan],
    inputs: Count,
    outputs: Count = 1,
    options: str | None = None,
    stateful: bool = False,
) -> Callable[[Callable[[Node, Program, Plan], None]], Callable[[Node, Program, Plan], None]]:
    """Decorate an Eval to register it with its Prepare. `options` defaults to the table named like it."""

    def add(evaluate: Callable[[Node, Program, Plan], None]) -> Callable[[Node, Program, Plan], None]:
        table = options or options_table(name)
        REGISTRY[name] = Registration(name, prepare, evaluate, inputs, outputs, table, stateful)
        return evaluate

    return add
