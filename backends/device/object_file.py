"""A firmware as one relocatable object, from LLVM."""

import re
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm

from ..compiler.codegen.objects import module_text, parsed_module
from ..compiler.codegen.routines_llvm import emit_routines
from .firmware import Firmware

HELPER_STACK_BYTES = 128  # at most, for the compiler's helpers: 64-bit division and soft floats take the most
CALL = re.compile(r"\t(?:b(?!l?x)[a-z]{0,2}(?:\.w)?|call|tail)\t([A-Za-z_]\w*)$", re.MULTILINE)  # by name


class ObjectFile(NamedTuple):
    code: bytes
    assembly: str
    flash_bytes: int  # without the compiler's helpers
    stack_bytes: int
    helpers: list[str]  # the functions that it needs from the compiler's library


def object_file(firmware: Firmware) -> ObjectFile:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    core, module = firmware.core, firmware.module
    machine = llvm.Target.from_triple(core.architecture).create_target_machine(
        core.cpu, core.features, opt=2, reloc="static", codemodel="small"
    )
    emit = partial(
        emit_routines,
        core=core,
        routines=module.routines,
        constants=module.constants,
        public=firmware.entries,
    )
    with parsed_module(machine, module_text(emit)) as parsed:
        # The loops and tiles are as they should be, so only passes that tidy straight-line code run.
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(parsed, builder)
        with parsed.clone() as twin:  # generating code changes a module
            assembly = machine.emit_assembly(twin)
        code = machine.emit_object(parsed)
    sections = [
        (section.name() or b"", section.size()) for section in llvm.ObjectFileRef.from_data(code).sections()
    ]
    flash = sum(
        size for name, size in sections if name.startswith((b".text", b".rodata", b".srodata", b".ARM.exidx"))
    )
    functions = [
        text.partition(".Lfunc_end")[0] for text in re.split(r"\t\.type\t(?=\w+,.function)", assembly)[1:]
    ]
    listings = {text.partition(",")[0]: text for text in functions}
    calls = {name: set(CALL.findall(text)) for name, text in listings.items()}

    def stack(name: str) -> int:
        if name not in listings:
            return HELPER_STACK_BYTES
        return core.frame_bytes(listings[name]) + max(map(stack, calls[name]), default=0)

    helpers = sorted(set().union(*calls.values()) - listings.keys())
    return ObjectFile(core.finish_object(code), assembly, flash, max(map(stack, firmware.entries)), helpers)
