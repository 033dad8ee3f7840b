"""Where a compiled model's time goes on a microcontroller."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import cast

import numpy as np

from ...backends.compiler.targets.cores import CORES, PORTABLE_C
from ...backends.device.firmware import ARENA_ALIGNMENT, Firmware
from ...backends.device.header import failures
from ...backends.planner import align
from ...ops import Site
from ..compile.program import StaticProgram, find_core, program_for, size_warnings
from ..data.c_arrays import ModelSource, open_model
from ..data.ports import Shapes, find_ports
from ..data.preparation import Preparation
from ..data.sources import Sources
from ..graph.entry import entered_at, signature_subgraph, with_stored_batch
from ..profile import (
    FusedSites,
    Location,
    OperatorRow,
    group_sites,
    multiply_accumulates,
    timed_inputs,
)
from .helpers import helper_cost, stand_ins
from .loader import START, Image, link, undefined_symbols
from .machine import BasicBlock, Machine
from .qemu_machine import QemuMachine
from .timings import TIMINGS, Cost, instruction_ends
from .unicorn_machine import PAGE_BYTES, UnicornMachine

TARGETS = tuple(name for name, core in CORES.items() if core is not PORTABLE_C)
NEED_QEMU = "cortex-m55", "cortex-m85"  # Unicorn has neither Helium nor their low-overhead loops
SPARE_STACK_BYTES = 4096  # for the stand-ins
MOST_MEMORY_BYTES = 256 << 20


@dataclass(frozen=True)
class DeviceRow(OperatorRow):
    """A row with no operators is the code that calls the others."""

    instructions: int
    cycles: int | None
    seconds: float | None
    share: float
    multiply_accumulates: int


@dataclass(frozen=True)
class DeviceProfile:
    """Estimates for the first invocation, in memory with no wait states. The rows add up to the whole."""

    target: str
    clock_hz: float | None
    instructions: int
    cycles: int | None  # if the core's manual gives timings
    seconds: float | None  # if there is a clock
    rows: list[DeviceRow]
    free: list[Location]  # those that have no code
    helpers: list[str]  # of the compiler's library, which were charged a typical cost
    outputs: list[np.ndarray]
    notes: list[str]


def profile_on_target(
    model: ModelSource,
    target: str,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    clock_hz: float | None = None,
    shapes: Shapes = (),
    fpu: bool = True,
    ram_bytes: int | None = None,
) -> DeviceProfile:
    """Compile it as `compile_model` does, and emulate one invocation."""
    if target not in TARGETS:
        raise ValueError(f"'{target}' is no core to emulate: choose the nearest of {', '.join(TARGETS)}")
    if clock_hz is not None and target not in TIMINGS:
        raise ValueError(f"--clock would have no effect: cycles are known only for {', '.join(TIMINGS)}")
    if clock_hz is not None and not 0 < clock_hz < math.inf:
        raise ValueError(f"the clock's rate must be positive, not {clock_hz}")
    model, preparation, core = open_model(model), preparation or Preparation(), find_core(target, fpu)
    program, model = program_for(model, core, preparation.signature, shapes)
    main = signature_subgraph(model, preparation.signature)
    ports = find_ports(model, preparation.signature)[0]
    arrays, notes = timed_inputs(
        with_stored_batch(model, preparation.signature), inputs, preparation, "numpy"
    )
    notes += size_warnings(model, preparation.signature)
    for port, array, view in zip(ports, arrays, program.inputs, strict=True):
        if array.shape != view.shape:
            raise ValueError(
                f"the sample for {port} is {list(array.shape)}, not {list(view.shape)}: see --shape"
            )

    # Operators share no routine here, so that each address belongs to one operator.
    firmware, built = program.build("net", core, ram_bytes, shares_code=False)
    helpers = undefined_symbols(built.code)
    image = link([built.code, stand_ins(helpers, core)])
    blocks, outputs = _invoke(firmware, image, built.stack_bytes, program, arrays)
    costs = _costs_by_group(firmware, image, blocks, helpers)

    whole, has_cycles = _total(costs.values()), target in TIMINGS
    work = multiply_accumulates(entered_at(model, preparation.signature))

    def figures(cost: Cost) -> tuple[int, int | None, float | None]:
        return cost.instructions, cost.cycles if has_cycles else None, clock_hz and cost.cycles / clock_hz

    rows = [
        DeviceRow(
            [Location.of(site, main) for site in group],
            *figures(cost),
            cost.cycles / whole.cycles if has_cycles else cost.instructions / whole.instructions,
            sum(work.pop(site, 0) for site in group),
        )
        for group, cost in sorted(costs.items(), key=lambda item: (not item[0], item[0]))
    ]
    free = [Location.of(site, main) for site in work]
    return DeviceProfile(target, clock_hz, *figures(whole), rows, free, sorted(helpers), outputs, notes)


def _invoke(
    firmware: Firmware, image: Image, stack_bytes: int, program: StaticProgram, inputs: Sequence[np.ndarray]
) -> tuple[list[BasicBlock], list[np.ndarray]]:
    arena = align(START + len(image.data), PAGE_BYTES)  # writing to a page of code slows an emulator
    end = align(arena + firmware.arena_bytes + stack_bytes + SPARE_STACK_BYTES, ARENA_ALIGNMENT)
    if end - START > MOST_MEMORY_BYTES:
        raise ValueError(f"it takes {end - START:,} bytes, and the emulator has {MOST_MEMORY_BYTES:,}")
    emulator = QemuMachine if firmware.core.cpu in NEED_QEMU else UnicornMachine
    machine: Machine = emulator(firmware.core, image, end)
    with closing(machine):
        machine.call("net_init", arena)
        for index, array in enumerate(inputs):
            machine.write(machine.call("net_input", arena, index), array.tobytes())
        places = [machine.call("net_output", arena, index) for index in range(len(program.outputs))]
        machine.count(range(START, max(image.functions[name].stop for name in firmware.module.routines)))
        if code := machine.call("net_invoke", arena):
            raise ValueError(f"the run failed on these inputs: {failures(firmware)[code - 1]}")
        outputs = [
            np.ndarray(view.shape, view.dtype, machine.read(at, math.prod(view.shape) * view.dtype.itemsize))
            for at, view in zip(places, program.outputs, strict=True)
        ]
        return list(machine.blocks()), outputs


def _costs_by_group(
    firmware: Firmware, image: Image, blocks: Iterable[BasicBlock], helpers: Sequence[str]
) -> dict[FusedSites, Cost]:
    core, timings = firmware.core, TIMINGS.get(firmware.core.name)
    origins = {
        name: cast(FusedSites, tuple(filter(None, sites))) for name, sites in firmware.module.origins.items()
    }
    groups: dict[Site, FusedSites] = group_sites(filter(None, origins.values()))
    starts = sorted((code.start, name) for name, code in image.functions.items())
    costs = defaultdict(list)
    for address, size, runs, jumps in blocks:
        code = image.read(address, size)
        own = Cost(len([*instruction_ends(code, core)]), timings.cycles(code) if timings else 0)
        named = (image.references.get(at) for at in range(address, address + size, 2))
        once = _total([own, *(helper_cost(name, core) for name in named if name and name in helpers)])
        _, routine = starts[bisect.bisect(starts, address, key=lambda start: start[0]) - 1]
        group = groups[origins[routine][0]] if origins.get(routine) else ()
        refills = jumps * timings.refill if timings else 0
        costs[group].append(Cost(runs * once.instructions, runs * once.cycles + refills))
    return {group: _total(parts) for group, parts in costs.items()}


def _total(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))
