"""From LLVM IR to object code."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir


def module_text(emit: Callable[[Any], None]) -> str:
    """The IR of what `emit` adds to an llvmlite module."""
    module = ir.Module(context=ir.Context())
    emit(module)
    text = str(module)
    for block in (block for function in module.functions for block in function.blocks):
        block.instructions.clear()  # they form cycles, which would otherwise pile up until a collection
    return text


@contextmanager
def parsed_module(machine: Any, text: str) -> Iterator[Any]:
    """A module in a context of its own, checked and ready for one of llvmlite's target machines."""
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        yield parsed
