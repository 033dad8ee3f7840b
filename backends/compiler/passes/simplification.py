"""Simplifying the integer arithmetic of fused nests, where one operator often undoes another's last step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ...scalars import INT32_MAX, INT32_MIN
from ...steps import Step
from ...view import Array, DType, Shape, View
from ..ir.nest import Code, Instruction, Nest

INT32, INT16, UINT8 = np.dtype(np.int32), np.dtype(np.int16), np.dtype(np.uint8)


class _Clamp(NamedTuple):
    """The int32 value `clip(source, low, high) + offset`."""

    source: int
    low: int
    high: int
    offset: int


def simplify(steps: Sequence[Step]) -> list[Step]:
    """Drop casts that change nothing, and add constants up beforehand."""
    return _rewritten(steps, _Rewriter.simplified)


def saturate_bytes(steps: Sequence[Step]) -> list[Step]:
    """Clamp values as they are narrowed to bytes, which vector instructions do at once."""
    return _rewritten(steps, _Rewriter.saturated)


def _rewritten(steps: Sequence[Step], rule: Callable[[_Rewriter, Instruction], int]) -> list[Step]:
    def rewrite(nest: Nest) -> Step:
        code, moved = _Rewriter(nest.shape), list[int]()
        for op, dtype, args, detail in nest.code:
            moved.append(rule(code, Instruction(op, dtype, tuple([moved[arg] for arg in args]), detail)))
        return Nest.of(code.instructions, nest.output_rank, nest.origins).storing(lambda _: True) or nest

    return [
        rewrite(step) if isinstance(step, Nest) and any(i.dtype == INT32 for i in step.code) else step
        for step in steps
    ]


class _Rewriter(Code):
    """Each rule adds an instruction in a better form, and gives the position of its value."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self._shape = shape

    def simplified(self, instruction: Instruction) -> int:
        op, dtype, args, _ = instruction
        if op == "cast" and dtype.kind != "b":
            return self._cast(args[0], dtype)
        if op in ("add", "subtract") and dtype == INT32 and (term := self._values(args[1])) is not None:
            return self._plus(args[0], term if op == "add" else -term)
        return self.add(*instruction)

    def saturated(self, instruction: Instruction) -> int:
        op, dtype, args, _ = instruction
        clamp = self._clamp(args[0]) if op == "cast" and dtype in (np.int8, np.uint8) else None
        # The offset is added in int16, after saturating to that, so it must lie well inside its range.
        if clamp is None or clamp.high - clamp.low > 255 or abs(clamp.low) > 2**14:
            return self.add(*instruction)
        offset = (self._constant(-clamp.low, INT16),) if clamp.low else ()
        byte = self.add("saturate_byte", UINT8, (clamp.source, *offset))
        if clamp.high - clamp.low < 255:
            byte = self.add("minimum", UINT8, (byte, self._constant(clamp.high - clamp.low, UINT8)))
        if lowest := (clamp.low + clamp.offset) % 256:
            byte = self.add("add", UINT8, (byte, self._constant(lowest, UINT8)))
        return self._cast(byte, dtype)

    def _plus(self, x: int, term: Array) -> int:
        """Constants that are added one after another are added as one."""
        op, _, args, _ = self.instructions[x]
        earlier = self._values(args[1]) if op == "add" else None
        if earlier is not None and np.broadcast(term, earlier).size == max(term.size, earlier.size):
            x, term = args[0], np.asarray(term + earlier)
        if term.ndim:
            loaded = self.add("load", INT32, (), View.of(term).broadcast_to(self._shape))
            return self.add("add", INT32, (x, loaded))
        return self.add("add", INT32, (x, self._constant(int(term), INT32))) if term else x

    def _cast(self, x: int, dtype: DType) -> int:
        op, _, args, _ = self.instructions[x]
        if op == "cast" and self._is_lossless(args[0], self.instructions[x].dtype):
            x = args[0]
        if self.instructions[x].dtype == dtype:
            return x
        return self.add("cast", dtype, (x,))

    def _is_lossless(self, x: int, dtype: DType) -> bool:
        clamp = self._clamp(x)
        if clamp is None or dtype.kind not in "iu":
            return False
        _, low, high, offset = clamp
        return bool(np.iinfo(dtype).min <= low + offset and high + offset <= np.iinfo(dtype).max)

    def _clamp(self, x: int) -> _Clamp | None:
        """Match `minimum(maximum(source, low), high) + offset`, whose offset is optional.

        A float that is clamped and then cast matches too. The source is then the cast, which is in range.
        """
        if self.instructions[x].dtype != INT32:
            return None
        x, offset = self._with_number("add", x) or (x, 0)
        op, _, args, _ = self.instructions[x]
        is_float = op == "cast" and self.instructions[args[0]].dtype.kind == "f"
        upper = self._with_number("minimum", args[0] if is_float else x)
        lower = upper and self._with_number("maximum", upper[0])
        if not (upper and lower and INT32_MIN <= lower[1] <= upper[1] <= INT32_MAX):
            return None
        return _Clamp(x if is_float else lower[0], int(lower[1]), int(upper[1]), int(offset))

    def _with_number(self, wanted: str, x: int) -> tuple[int, float] | None:
        """If `x` is that operation on a value and a constant, gives those."""
        op, dtype, args, _ = self.instructions[x]
        if op != wanted or self.instructions[args[1]].op != "constant":
            return None
        return args[0], np.frombuffer(self.instructions[args[1]].detail, dtype).item()

    def _values(self, x: int) -> Array | None:
        """The values of `x`, if it is constant: a scalar if it is in the code, an array if it is loaded."""
        op, dtype, _, detail = self.instructions[x]
        if op == "constant":
            return np.ndarray((), dtype, detail)
        return detail.compact().array() if op == "load" and detail.is_constant and detail.ndim else None

    def _constant(self, value: int, dtype: DType) -> int:
        return self.add("constant", dtype, (), np.array(value).astype(dtype).tobytes())
