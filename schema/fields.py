"""How a table's fields are declared. The reader and the writer both walk these declarations.

A field's kind is one of:

    int, float, bool...   a scalar (see SCALARS)       string    text
    Padding...            an enum, held as its name    bytes     raw bytes
    Tensor...             another table                view      raw bytes that stay in the file's memory
    BuiltinOptions...     a union, held as `Options`   float[]   a NumPy array of scalars
    [kind]                a tuple of scalars or enums, or a list of tables
"""

from typing import Any, NamedTuple

import numpy as np

from .enums import ENUMS
from .errors import ModelError
from .unions import UNION_ROWS

# The `struct` format of each scalar.
SCALARS = {
    **{"bool": "?", "float": "f"},
    **{"byte": "b", "int": "i", "long": "q"},
    **{"ubyte": "B", "ushort": "H", "uint": "I", "ulong": "Q"},
}


class Field(NamedTuple):
    """A field of a table. A union takes two slots: the member's number, then the member."""

    name: str
    slot: int
    kind: str
    default: Any
    required: bool = False  # written even when empty, because other runtimes count on finding it


def _default(kind: str, text: str) -> Any:
    if kind in ENUMS:
        return text or ENUMS[kind][0]
    if kind in SCALARS:
        return {"bool": bool, "float": float}.get(kind, int)(int(text or 0))
    return {"string": "", "bytes": b""}.get(kind, ())


def _parse(rows: str, required: bool) -> dict[str, dict[str, Field]]:
    tables: dict[str, dict[str, Field]] = {}
    for word in rows.split():
        name, _, declaration = word.partition(":")
        if not declaration:
            fields = tables[name] = {}
            continue
        kind, _, default = declaration.partition("=")
        fields[name] = Field(name, len(fields), kind, _default(kind, default), required)
    return tables


_MEMBERS = {union: _parse(rows, union.startswith("BuiltinOptions")) for union, rows in UNION_ROWS.items()}
UNIONS = {union: list(tables) for union, tables in _MEMBERS.items()}
OPTIONS_TABLES = {name: fields for tables in _MEMBERS.values() for name, fields in tables.items()}


class Options:
    """A member of one of the format's unions, most often an operator's options.

    `Options("Conv2DOptions", stride_w=2)` has every field of that table as an attribute.
    """

    def __init__(self, table: str, /, **fields: Any) -> None:
        declared = OPTIONS_TABLES.get(table, {})
        if unknown := fields.keys() - declared.keys():
            known = ", ".join(declared) or "none"
            raise ModelError(f"{table} has no field {min(unknown)}; its fields are: {known}")
        self.table = table
        for name, field in declared.items():
            value = fields.get(name, field.default)
            if field.kind.startswith("["):
                value = tuple(value.tolist() if isinstance(value, np.ndarray) else value)
            setattr(self, name, value)

    @property
    def fields(self) -> dict[str, Any]:
        """Every field's value, by name."""
        return {name: getattr(self, name) for name in OPTIONS_TABLES.get(self.table, ())}

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{vars(self).get('table')} has no field {name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and vars(self) == vars(other)

    def __repr__(self) -> str:
        fields = "".join(f", {name}={value!r}" for name, value in self.fields.items())
        return f"Options({self.table!r}{fields})"


def fused_activation(options: Options | None) -> str:
    """An operator's fused activation, which is "NONE" if its options have no such field."""
    return getattr(options, "fused_activation_function", "NONE")
