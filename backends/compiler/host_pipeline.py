"""The compiler's passes for the host, in order."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..layout import Layout, lay_out
from ..steps import Step
from ..view import Buffer
from .ir.rescaling import host_recipes
from .passes.cache_bands import band
from .passes.calls import Scheduler, make_calls
from .passes.channels import drop_constant, hoist_uniform
from .passes.fusion import fuse, terms_of_reductions
from .passes.long_sums import split_long_sums
from .passes.lowering import lower
from .passes.short_copies import merge_short_copies
from .passes.simplification import saturate_bytes, simplify
from .schedule.vector_tiles import schedule_all
from .targets import InstructionSet


class Compilation(NamedTuple):
    steps: list[Step]  # calls of kernels, jumps, checks, and whatever must be left to Python
    layout: Layout


def compile_steps(
    steps: Sequence[Step],
    live_out: Collection[Buffer],
    isa: InstructionSet,
    threads: int = 1,
    scheduler: Scheduler = schedule_all,
) -> Compilation:
    """`live_out` are the buffers that are used from outside. `scheduler` lets the caller cache the search."""
    # Layers keep whole vectors of int16 channels, since a partial vector costs as much as a whole one.
    steps = drop_constant(steps, live_out, multiple=isa.vector_bytes // 2)
    steps = hoist_uniform(steps)
    steps = split_long_sums(steps)
    steps = lower(steps, isa, host_recipes(isa))
    steps = fuse(steps, live_out, terms_of_reductions(steps))
    steps = saturate_bytes(simplify(steps))
    steps = merge_short_copies(steps)
    steps = band(steps, live_out)
    layout = lay_out(steps, live_out)
    make_calls(steps, isa, threads, scheduler)
    return Compilation(steps, layout)
