"""From LLVM IR to object code."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir


def object_code(machine: Any, emit: Callable[[Any], None], assembly: bool = False) -> Any:
    """Compile the functions that `emit` adds to a module, for one of llvmlite's target machines.

    Only LLVM's code generator runs: the vectors and loops are explicit, so its optimizer would add little.
    """
    module = ir.Module(context=ir.Context())
    module.triple = machine.triple
    emit(module)
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        for block in (block for function in module.functions for block in function.blocks):
            block.instructions.clear()  # they form cycles, which would otherwise pile up until a collection
        return machine.emit_assembly(parsed) if assembly else machine.emit_object(parsed)
