"""From LLVM IR to object code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir


@contextmanager
def parsed_module(machine: Any, emit: Callable[[Any], None]) -> Iterator[Any]:
    """What `emit` adds to a module, checked and ready for one of llvmlite's target machines."""
    module = ir.Module(context=ir.Context())
    module.triple = machine.triple
    emit(module)
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        for block in (block for function in module.functions for block in function.blocks):
            block.instructions.clear()  # they form cycles, which would otherwise pile up until a collection
        yield parsed
