"""The commonest LLVM instructions, written as text at once.

llvmlite makes a checked object of each and prints it later, which takes three times as long. LLVM's parser
checks the types in any case.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir


class Line:
    """An instruction, with as much of an llvmlite value as others need. A constant is its name alone."""

    __slots__ = ("_name", "_text", "type")

    def __init__(self, kind: Any, name: str, text: str = "") -> None:
        self.type, self._name, self._text = kind, name, text

    def get_reference(self) -> str:
        return self._name

    def __str__(self) -> str:
        return f"{self._name} = {self._text}" if self._name else self._text


def _typed(value: Any) -> str:
    return f"{value.type!s} {value.get_reference()}"


def _aligned(align: int | None) -> str:
    return f", align {align}" if align else ""


def _binary(op: str) -> Callable[..., Line]:
    def method(builder: "LineBuilder", x: Any, y: Any, flags: Sequence[str] = ()) -> Line:
        return builder.once(x.type, f"{op} {' '.join(flags)} {_typed(x)}, {y.get_reference()}")

    return method


def _cast(op: str) -> Callable[..., Any]:
    def method(builder: "LineBuilder", x: Any, kind: Any) -> Any:
        return x if str(x.type) == str(kind) else builder.once(kind, f"{op} {_typed(x)} to {kind!s}")

    return method


class LineBuilder(ir.IRBuilder):  # type: ignore[misc]
    """It numbers its values, so a function may have only one that writes lines."""

    add, sub, mul, shl, lshr, ashr = map(_binary, ("add", "sub", "mul", "shl", "lshr", "ashr"))
    and_, or_, xor, fadd, fsub, fmul = map(_binary, ("and", "or", "xor", "fadd", "fsub", "fmul"))
    bitcast, sext, zext, trunc = map(_cast, ("bitcast", "sext", "zext", "trunc"))

    def __init__(self, block: Any) -> None:
        super().__init__(block)
        self._count = 0
        self._known: dict[str, Line] = {}  # in the current block

    def position_at_end(self, block: Any) -> None:
        super().position_at_end(block)
        self._known.clear()

    def line(self, kind: Any, text: str) -> Line:
        """Add an instruction whose result has the type `kind`, which is None if it has no result."""
        self._count += 1
        self._insert(line := Line(kind, "" if kind is None else f"%v{self._count}", text))
        return line

    def once(self, kind: Any, text: str) -> Line:
        """Add an instruction that depends on its operands alone, unless the current block has it already."""
        if (line := self._known.get(text)) is None:
            line = self._known[text] = self.line(kind, text)
        return line

    def load(self, pointer: Any, typ: Any, align: int | None = None) -> Line:
        return self.line(typ, f"load {typ!s}, ptr {pointer.get_reference()}{_aligned(align)}")

    def store(self, value: Any, pointer: Any, align: int | None = None) -> Line:
        return self.line(None, f"store {_typed(value)}, ptr {pointer.get_reference()}{_aligned(align)}")

    def offset(self, pointer: Any, count: Any, unit: Any) -> Line:
        return self.once(pointer.type, f"getelementptr {unit!s}, {_typed(pointer)}, {_typed(count)}")

    def shuffle(self, x: Any, y: Any, lanes: Any, kind: Any) -> Line:
        return self.once(kind, f"shufflevector {_typed(x)}, {_typed(y)}, {_typed(lanes)}")

    def call_by_name(self, name: str, result: Any, args: Sequence[Any]) -> Line:
        text = f'call {result!s} @"{name}"({", ".join(map(_typed, args))})'
        return self.line(None if isinstance(result, ir.VoidType) else result, text)
