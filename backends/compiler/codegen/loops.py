"""The loop nest of every kernel. For a convolution it reads:

    for each tile of a few pixels by a few vectors of channels:      emit_kernel
        sums = bias, in registers                                    tile.py
        for each kernel row:
            for each few cells of that row:
                sums += inputs * weights
        for each vector of the tile:
            store(requantize(sums)), or whatever was fused

A map is the same with no sums. A last tile or vector overlaps its neighbour, so none is ever partial.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from ..ir.kernel import Kernel
from ..ir.nest import MEMORY_OPS
from ..targets import InstructionSet
from .arithmetic import Arithmetic
from .body import Body, Cursors
from .tile import TileEmitter
from .vectors import POINTER, Vector, VectorBuilder


def kernel_type(word: Any) -> Any:
    """(arguments, begin, end) runs those turns of the shared loop.

    The arguments are words in memory: a call's `last_start`, and then its pointers.
    """
    return ir.FunctionType(ir.VoidType(), [POINTER, word, word])


def emit_kernel(module: Any, name: str, kernel: Kernel, isa: InstructionSet) -> None:
    function = ir.Function(module, kernel_type(ir.IntType(8 * isa.word_bytes)), name)
    function.attributes.add("nounwind")
    builder = VectorBuilder(function.append_basic_block(), isa.word_bytes)
    arguments, begin, end = function.args
    cursors = Cursors(builder)
    accesses = [part for i in kernel.code if i.op in MEMORY_OPS for part in i.detail.parts()]
    buffers = {slot: builder.word(arguments, 1 + slot, POINTER) for slot in {a.slot for a in accesses}}
    for access in reversed(accesses):  # indices before what they index
        cursors.start(access, buffers[access.slot])
    last_start, arithmetic = builder.word(arguments, 0), Arithmetic(builder, isa)
    emit_tile: Callable[[Cursors], object]
    if any(instruction.op == "reduce" for instruction in kernel.code):
        emit_tile = TileEmitter(kernel, arithmetic).emit_tile
    else:
        emit_tile = Body(kernel.code, range(len(kernel.code)), kernel.schedule.epilogue, arithmetic).emit

    order, tile = kernel.schedule.order, kernel.schedule.tile
    place = order.index(kernel.shared) if kernel.shared >= 0 else len(order)

    def shared_loop(cursors: Cursors) -> None:
        def turn(index: Vector) -> Sequence[Vector]:
            step = tile[kernel.shared]
            moved = cursors.advanced(kernel.shared, step, index, last_start if step > 1 else None)
            moved.cover(order[place + 1 :], kernel.shape, tile, emit_tile)
            return ()

        builder.repeat(begin, end, turn)

    cursors.cover(order[:place], kernel.shape, tile, shared_loop if kernel.shared >= 0 else emit_tile)
    builder.ret_void()
