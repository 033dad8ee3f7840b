"""A program as routines and constants, behind the functions that a firmware calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..compiler.device_pipeline import compile_for_device
from ..compiler.ir.statements import INT, POINTER, Operand, Routine, Writer, literal
from ..compiler.routines.driver import Driver
from ..compiler.routines.module import Module
from ..compiler.targets.microcontroller import Core
from ..planner import align
from ..program import Program
from ..steps import Check, Step
from ..view import Buffer, View

ARENA_ALIGNMENT, STATE_ALIGNMENT = 16, 8
ENTRIES = "init", "input", "invoke", "output", "init_state", "invoke_split"


@dataclass(frozen=True)
class Firmware:
    """The arena is the scratch memory, which holds the inputs and outputs too, and then the state."""

    name: str
    core: Core
    module: Module
    scratch_bytes: int
    state_bytes: int
    checks: Sequence[Check]  # `invoke` returns one more than the place of the one that fails

    @property
    def arena_bytes(self) -> int:
        return self.state_offset + self.state_bytes if self.state_bytes else max(self.scratch_bytes, 1)

    @property
    def state_offset(self) -> int:
        return align(self.scratch_bytes, STATE_ALIGNMENT)

    @property
    def entries(self) -> list[str]:
        return [f"{self.name}_{entry}" for entry in ENTRIES]


def build_firmware(
    name: str,
    core: Core,
    steps: Sequence[Step],
    inputs: Sequence[View],
    outputs: Sequence[View],
    tight: bool = False,
    shares_code: bool = True,
) -> Firmware:
    """State starts from the values that it holds now. Without shared code, a routine serves one operator."""
    program = Program()
    inputs = [view if view.buffer.storage is None else _fed_from_scratch(program, view) for view in inputs]
    program.steps += steps
    outputs = [
        view if view.buffer.storage is None and view.is_contiguous else program.copy(view) for view in outputs
    ]
    given, results = (dict.fromkeys(view.buffer for view in views) for views in (inputs, outputs))
    groups, layout = compile_for_device(program.steps, given, results, core, tight)
    state, state_bytes = _place_state(groups)

    module = Module(name, shares_code)
    driver = Driver(module, layout.offsets, state)
    invoke = driver.write(groups)
    start = Driver(module, None, state).write(
        compile_for_device(_first_values(state), (), (), core)[0], checked=False
    )
    firmware = Firmware(name, core, module, layout.nbytes, state_bytes, driver.checks)
    module.routines |= {
        f"{name}_init_state": start,
        f"{name}_invoke_split": invoke,
        f"{name}_init": _on_one_arena(f"{name}_init_state", start, firmware.state_offset),
        f"{name}_invoke": _on_one_arena(f"{name}_invoke_split", invoke, firmware.state_offset),
        f"{name}_input": _pointer_getter(inputs, layout.offsets),
        f"{name}_output": _pointer_getter(outputs, layout.offsets),
    }
    return firmware


def _fed_from_scratch(program: Program, variable: View) -> View:
    """An input that is a variable lies in the state, but callers find all inputs in the scratch memory."""
    program.copy(source := View.scratch(variable.shape, variable.dtype), variable)
    return source


def _place_state(steps: Sequence[Step]) -> tuple[dict[Buffer, int], int]:
    offsets, end = {}, 0
    for buffer in dict.fromkeys(view.buffer for step in steps for view in step.views()):
        if buffer.storage is not None and not buffer.constant:
            offsets[buffer] = align(end, STATE_ALIGNMENT if buffer.nbytes % 8 == 0 else 4)
            end = offsets[buffer] + buffer.nbytes
    return offsets, end


def _first_values(state: Mapping[Buffer, int]) -> list[Step]:
    program = Program()
    for buffer in state:
        assert buffer.storage is not None
        dtype = np.dtype(f"u{np.gcd(buffer.nbytes, 4)}")
        values = buffer.storage.view(dtype).copy()
        program.copy(values, View(buffer, dtype, values.shape, values.strides))
    return program.steps


def _on_one_arena(name: str, routine: Routine, state_offset: int) -> Routine:
    writer = Writer()
    arena = writer.parameter("arena")
    args = [arena, writer.moved(arena, state_offset)][-len(routine.parameters) :]
    if routine.result is None:
        writer.do("call", *args, detail=name)
    else:
        writer.do("return", writer.emit("call", routine.result, *args, detail=name))
    return writer.routine(routine.result)


def _pointer_getter(views: Sequence[View], offsets: Mapping[Buffer, int]) -> Routine:
    writer = Writer()
    arena, index = writer.parameter("arena"), writer.parameter("index", INT)
    for number, view in enumerate(views):
        with writer.nested("when", writer.emit("equal", np.bool_, index, literal(number))):
            writer.do("return", writer.moved(arena, offsets[view.buffer] + view.offset))
    writer.do("return", Operand("", POINTER, literal=bytes(POINTER.itemsize)))
    return writer.routine(POINTER)
