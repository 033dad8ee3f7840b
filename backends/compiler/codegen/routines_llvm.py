"""Routines as LLVM IR."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from llvmlite import ir

from ...view import DType
from ..ir import statements
from ..ir.statements import Operand, Routine, Statement
from ..targets.microcontroller import Core
from .arithmetic import Arithmetic
from .vectors import BYTE, I32, POINTER, Vector, VectorBuilder, constant, undefined, value_type

CONSTANT_ALIGNMENT = 8
FENCE = "llvm.fake.use"
SUMMING = "add", "multiply_add", "vector_dot"  # LLVM would regroup these, which takes more registers


def emit_routines(
    module: Any,
    core: Core,
    routines: Mapping[str, Routine],
    constants: Mapping[str, bytes],
    public: Collection[str],
) -> None:
    """Each function and array has a section of its own, so that a linker can drop those that are unused."""
    for name, data in constants.items():
        kind = ir.ArrayType(BYTE, len(data))
        array = ir.GlobalVariable(module, kind, name)
        array.initializer, array.global_constant = ir.Constant(kind, bytearray(data)), True
        array.linkage, array.align, array.section = "internal", CONSTANT_ALIGNMENT, f".rodata.{name}"
    for name, routine in routines.items():
        result = ir.VoidType() if routine.result is None else _type(routine.result)
        function = ir.Function(
            module, ir.FunctionType(result, [_type(p.dtype) for p in routine.parameters]), name
        )
        function.linkage, function.section = "" if name in public else "internal", f".text.{name}"
        function.attributes.add("nounwind")
    for name, routine in routines.items():
        _LlvmFunction(module.globals[name], core).emit(routine)


def _type(dtype: DType, lanes: int = 1) -> Any:
    return POINTER if dtype == statements.POINTER else value_type(dtype, lanes if lanes > 1 else 0)


class _LlvmFunction:
    """Variables are slots on the stack, which LLVM's SROA pass turns into registers."""

    def __init__(self, function: Any, core: Core) -> None:
        self.function, self.core = function, core
        self.slots = VectorBuilder(function.append_basic_block())
        self.builder = VectorBuilder(function.append_basic_block(), core.word_bytes)
        self.arithmetic = Arithmetic(self.builder, core)
        self.values: dict[str, Vector] = {}
        self.labels: dict[str, Any] = {}

    def emit(self, routine: Routine) -> None:
        for parameter, argument in zip(routine.parameters, self.function.args, strict=True):
            self._write(parameter, argument)
        self._run(routine.body)
        self.builder.ret_void() if routine.result is None else self.builder.unreachable()
        self.slots.branch(self.function.blocks[1])

    def _run(self, body: tuple[Statement, ...]) -> None:
        loaded_from = None
        for statement in body:
            op, result, args = statement.op, statement.result, list(map(self._read, statement.args))
            if self.core.pipelines_loads and op in ("load", "store"):
                self._fence(args[0])
            elif self.core.pipelines_loads and loaded_from is not None and op != "cast":
                self._fence(loaded_from)
            loaded_from = args[0] if op == "load" else loaded_from if op == "cast" else None
            if result is None:
                self._act(statement, args)
                continue
            self._write(result, value := self._compute(statement, result, args))
            if op in SUMMING and result.is_variable:
                self._fence(value)

    def _fence(self, value: Vector) -> None:
        """LLVM moves no instruction past this, which costs none. Left free, it runs out of registers."""
        if not self.core.keeps_order:
            return
        module = self.builder.module
        if FENCE not in module.globals:
            ir.Function(module, ir.FunctionType(ir.VoidType(), [], var_arg=True), FENCE)
        self.builder.call(module.globals[FENCE], [value])

    def _read(self, value: Operand) -> Vector:
        if value.literal:
            if value.dtype == statements.POINTER:
                return ir.Constant(POINTER, None)
            return constant(value.literal, value.dtype, value.lanes if value.lanes > 1 else 0)
        found = self.values[value.name]
        if not value.is_variable:
            return found
        held = self.builder.load(found, typ=found.allocated_type)
        if self.builder.lanes(held) or value.lanes == 1:
            return held
        return self.builder.pick(self._joined([held], value), [0] * value.lanes)  # a number that is passed in

    def _joined(self, scalars: list[Vector], result: Operand) -> Vector:
        vector = undefined(_type(result.dtype, result.lanes))
        for lane, scalar in enumerate(scalars):
            vector = self.builder.insert_element(vector, scalar, self.builder.index(lane))
        return vector

    def _write(self, target: Operand, value: Vector) -> None:
        if not target.is_variable:
            self.values[target.name] = value
            return
        if target.name not in self.values:
            self.values[target.name] = self.slots.alloca(_type(target.dtype, target.lanes))
            self.values[target.name].type = POINTER
        self.builder.store(value, self.values[target.name])

    def _act(self, statement: Statement, args: list[Vector]) -> None:
        builder, (op, _, _, detail, body) = self.builder, statement
        match op:
            case "store":
                builder.store(args[1], builder.at(args[0], detail[0]), align=detail[1])
            case "call":
                builder.call(builder.module.globals[detail], args)
            case "block":
                self._run(body)
            case "repeat":
                self._repeat(args[0], body)
            case "when":
                with builder.if_then(args[0]):
                    self._run(body)
            case "switch":
                after = builder.append_basic_block()
                switch = builder.switch(args[0], after)
                for case in body:
                    builder.position_at_end(builder.append_basic_block())
                    switch.add_case(builder.index(case.detail), builder.block)
                    self._run(case.body)
                    builder.branch(after)
                builder.position_at_end(after)
            case "label" | "goto":
                if detail not in self.labels:
                    self.labels[detail] = builder.append_basic_block()
                builder.branch(self.labels[detail])
                builder.position_at_end(
                    self.labels[detail] if op == "label" else builder.append_basic_block()
                )
            case "return":
                builder.ret(args[0])
                builder.position_at_end(builder.append_basic_block())

    def _repeat(self, count: Vector, body: tuple[Statement, ...]) -> None:
        def turn(_: Vector) -> tuple[()]:
            self._run(body)
            return ()

        self.builder.repeat(self.builder.index(0), count, turn, weight=16)

    def _compute(self, statement: Statement, result: Operand, args: list[Vector]) -> Vector:
        builder, op, detail = self.builder, statement.op, statement.detail
        if (own := self.core.operation(builder, op, *args, detail=detail)) is not None:
            return own
        match op:
            case "copy":
                return args[0]
            case "load":
                kind = _type(result.dtype, result.lanes)
                # Words that LLVM knows to be aligned get loaded in pairs, which breaks a pipelined run.
                alignment = 1 if self.core.pipelines_loads and result.dtype == np.int32 else detail[1]
                return builder.load(builder.at(args[0], detail[0]), align=alignment, typ=kind)
            case "offset" if result.is_variable:
                # LLVM would rewrite a loop's pointers as their starts and an index, in more registers.
                return builder.opaque(builder.at(*args))
            case "offset":
                return builder.at(*args)
            case "cast" if not self.core.has_signed_loads and statement.args[0].dtype == np.int8:
                # A signed load takes its offset in a register. Extending the byte afterwards needs none.
                byte = builder.trunc(builder.opaque(builder.zext(args[0], I32)), BYTE)
                return self.arithmetic.cast(byte, np.dtype(np.int8), result.dtype)
            case "gather":
                return builder.look_up(args[0], args[1], _type(result.dtype))
            case "symbol":
                return builder.bitcast(builder.module.globals[detail], POINTER)
            case "call":
                return builder.call(builder.module.globals[detail], args)
            case "splat" | "join":
                vector = self._joined(args, result)
                return builder.pick(vector, [0] * result.lanes) if op == "splat" else vector
            case "saturating_cast":
                lanes = f"v{result.lanes}" if result.lanes > 1 else ""
                name = f"llvm.fptosi.sat.{{}}.{lanes}f{8 * statement.args[0].dtype.itemsize}"
                return builder.intrinsic(name, _type(result.dtype, result.lanes), *args)
            case "multiply_add":
                return self.arithmetic.accumulate("fma", result.dtype, *args)
            case "multiply_add_high":
                x, y, addend = (builder.extend(arg, 64) for arg in args)
                total = builder.add(builder.mul(x, y), builder.shl(addend, builder.splat(32, x)))
                total = builder.add(total, builder.splat(1 << 31, x))
                return builder.trunc(builder.lshr(total, builder.splat(32, x)), args[0].type)
        return self.arithmetic.apply(op, statement.args[0].dtype, result.dtype, *args, detail=detail)
