"""The files that a firmware needs to run a model, and what they will take of its memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ...backends import View
from ...backends.compiler.codegen.routines_c import c_source
from ...backends.compiler.targets.cores import CORES, PORTABLE_C
from ...backends.compiler.targets.microcontroller import Core
from ...backends.device.c_text import check_identifier, check_includable, comment_text
from ...backends.device.firmware import Firmware
from ...backends.device.header import TensorFacts, failures, header
from ...backends.device.object_file import object_file
from ...backends.device.self_test import self_test
from ...models import drop_constant_channels
from ...schema import Model, validate
from ..data.c_arrays import ModelSource, open_model
from ..data.ports import Port, find_ports
from ..data.preparation import Preparation
from ..data.samples import Samples
from ..data.sources import Sources
from ..graph.caller import ModelCaller
from ..graph.entry import entered_at
from .program import StaticProgram, input_shapes, static_program

TARGETS = tuple(CORES)
FEWEST_TEST_RUNS, MOST_TEST_RUNS = 3, 16
C_STACK_MARGIN = 2  # another compiler may need a larger frame than LLVM does


@dataclass(frozen=True)
class CompiledFiles:
    code: bytes  # a relocatable object, or C source for the target "c"
    header: str
    self_test: str | None  # C source, if there were sample inputs
    arena_bytes: int
    state_bytes: int  # of the arena
    stack_bytes: int
    flash_bytes: int
    helpers: list[str]  # functions of the compiler's library that it calls, whose flash is not counted
    failures: list[str]  # what each code that `invoke` returns means, from 1 on
    notes: list[str]

    @property
    def ram_bytes(self) -> int:
        return self.arena_bytes + self.stack_bytes


def compile_model(
    model: ModelSource,
    target: str,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    name: str = "net",
    header_name: str = "net.h",
    shapes: Sequence[Sequence[int]] = (),
    fpu: bool = True,
    ram_bytes: int | None = None,
) -> CompiledFiles:
    """`inputs`, or a fill, add a self-test. If the fastest code passes `ram_bytes`, slower code is tried."""
    check_identifier(name)
    check_includable(header_name)
    preparation, opened, core = preparation or Preparation(), open_model(model), find_core(target, fpu)
    ports = find_ports(opened, preparation.signature)
    program = program_for(opened, core, preparation.signature, shapes)
    runs, notes = _sample_runs(opened, program, inputs, preparation)

    def files(firmware: Firmware) -> CompiledFiles:
        built = object_file(firmware)
        stack = built.stack_bytes * (C_STACK_MARGIN if core is PORTABLE_C else 1)
        facts = [list(map(_facts, side, views)) for side, views in zip(ports, program[1:], strict=True)]
        return CompiledFiles(
            _c_file(firmware, header_name).encode() if core is PORTABLE_C else built.code,
            header(firmware, facts[0], facts[1], stack, core.uses_fpu(built.assembly), bool(runs)),
            self_test(name, header_name, runs) if runs else None,
            *(firmware.arena_bytes, firmware.state_bytes, stack, built.flash_bytes),
            *(built.helpers, failures(firmware), notes),
        )

    fastest = files(program.firmware(name, core))
    if ram_bytes is None or fastest.ram_bytes <= ram_bytes:
        return fastest
    return min(fastest, files(program.firmware(name, core, tight=True)), key=lambda each: each.ram_bytes)


def find_core(target: str, fpu: bool = True) -> Core:
    if target not in CORES:
        raise ValueError(f"there is no target '{target}': choose one of {', '.join(CORES)}")
    if not fpu and not CORES[target].float_registers:
        raise ValueError(f"--no-fpu would have no effect: the code for {target} assumes no FPU")
    return CORES[target] if fpu else CORES[target].without_fpu()


def program_for(
    model: Model, core: Core, signature: str | None, shapes: Sequence[Sequence[int]]
) -> StaticProgram:
    sizes = input_shapes(find_ports(model, signature)[0], shapes)
    validate(model := entered_at(model, signature))
    if sizes == [port.shape for port in find_ports(model)[0]]:  # the proof holds for the stored shapes
        model = drop_constant_channels(
            model, multiple=4 if core.vector_bytes else 2 if core.has_pair_dot else 1
        )
    return static_program(model, sizes)


def _facts(port: Port, view: View) -> TensorFacts:
    scale, zero_point = port.quantization or (np.zeros(0), np.zeros(0))
    return TensorFacts(
        port.name,
        view.dtype,
        view.shape,
        (float(scale.item()), int(zero_point.item())) if scale.size == 1 else None,
    )


def _c_file(firmware: Firmware, header_name: str) -> str:
    module = firmware.module
    notes = {
        name: comment_text(", ".join(map(str, filter(None, sites))))
        for name, sites in module.origins.items()
        if any(sites)
    }
    source = c_source(module.routines, module.constants, firmware.entries, notes)
    return f'/* Written by minirt compile. */\n#include "{header_name}"\n\n{source}'


def _sample_runs(
    model: Model, program: StaticProgram, inputs: Sources, preparation: Preparation
) -> tuple[list[tuple[list[np.ndarray], list[np.ndarray]]], list[str]]:
    """Invocations in a row, with no reset between them, so that they also test the state."""
    if not (isinstance(inputs, Path | np.ndarray) or inputs or preparation.fill):
        if preparation != Preparation(signature=preparation.signature):
            raise ValueError("the options for sample inputs would have no effect: give an INPUT, or --fill")
        return [], []
    samples, caller = Samples(model, inputs, preparation), ModelCaller(model, preparation.signature, "numpy")
    windows = list(islice((arrays for sample in samples for arrays in sample.windows), MOST_TEST_RUNS))
    for arrays in windows:
        for port, array, view in zip(caller.inputs, arrays, program.inputs, strict=True):
            if array.shape != view.shape:
                raise ValueError(
                    f"a sample for {port} is {list(array.shape)}, not {list(view.shape)}: see --shape"
                )
    windows = list(islice(cycle(windows), max(len(windows), FEWEST_TEST_RUNS)))
    return [(list(arrays), [np.asarray(y) for y in caller(arrays)]) for arrays in windows], samples.notes
