"""The files that a firmware needs to run a model, and what they will take of its memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...backends.compiler.codegen.routines_c import c_source
from ...backends.compiler.targets.cores import CORES, PORTABLE_C
from ...backends.device.c_text import check_identifier, check_includable, comment_text
from ...backends.device.firmware import Firmware
from ...backends.device.header import TensorFacts, failures, header
from ...backends.device.self_test import self_test
from ...schema import Model
from ..data.c_arrays import ModelSource, open_model
from ..data.ports import Shapes, find_ports
from ..data.preparation import Preparation
from ..data.sources import Sources
from ..graph.goldens import Goldens, record_goldens, wants_goldens
from .program import find_core, program_for, size_warnings

TARGETS = tuple(CORES)
FEWEST_TEST_RUNS = 3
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
    shapes: Shapes = (),
    fpu: bool = True,
    ram_bytes: int | None = None,
) -> CompiledFiles:
    """`inputs`, or a fill, add a self-test. If the fastest code passes `ram_bytes`, slower code is tried."""
    check_identifier(name)
    check_includable(header_name)
    preparation, opened, core = preparation or Preparation(), open_model(model), find_core(target, fpu)
    program, sized = program_for(opened, core, preparation.signature, shapes)
    firmware, built = program.build(name, core, ram_bytes)
    stack = built.stack_bytes * (C_STACK_MARGIN if core is PORTABLE_C else 1)
    given, results = (
        [
            TensorFacts.of(x.name, view.dtype, view.shape, x.quantization)
            for x, view in zip(ports, views, strict=True)
        ]
        for ports, views in zip(find_ports(opened, preparation.signature), program[1:], strict=True)
    )
    goldens = _goldens(sized, inputs, preparation, given)
    return CompiledFiles(
        code=_c_file(firmware, header_name).encode() if core is PORTABLE_C else built.code,
        header=header(firmware, given, results, stack, core.uses_fpu(built.assembly), goldens is not None),
        self_test=self_test(name, header_name, goldens.inputs, goldens.outputs) if goldens else None,
        arena_bytes=firmware.arena_bytes,
        state_bytes=firmware.state_bytes,
        stack_bytes=stack,
        flash_bytes=built.flash_bytes,
        helpers=built.helpers,
        failures=failures(firmware),
        notes=size_warnings(sized, preparation.signature) + (goldens.notes if goldens else []),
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


def _goldens(
    model: Model, inputs: Sources, preparation: Preparation, facts: Sequence[TensorFacts]
) -> Goldens | None:
    if not wants_goldens(inputs, preparation):
        if preparation != Preparation(signature=preparation.signature):
            raise ValueError("the options for sample inputs would have no effect: give an INPUT, or --fill")
        return None
    goldens = record_goldens(model, inputs, preparation, "numpy", fewest=FEWEST_TEST_RUNS)
    for values, (name, _, shape, _) in zip(goldens.inputs, facts, strict=True):
        if values.shape[1:] != shape:
            raise ValueError(
                f"a sample for '{name}' is {list(values.shape[1:])}, not {list(shape)}: see --shape"
            )
    return goldens
