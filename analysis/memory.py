"""Where a model's RAM goes, on the file's own graph and with TFLite Micro's lifetimes."""

from dataclasses import dataclass

from ..backends.planner import Block, extent, loads, tight_plan
from ..schema import Model, validate
from .data.c_arrays import ModelSource, model_bytes, open_model
from .graph.prepared import PreparedNode, prepare_nodes, with_computed_shapes
from .micro import check_micro
from .micro.arena import MicroArena, Place, micro_arena
from .micro.check import operator_names
from .micro.kernels import UNMODELLED


@dataclass
class Allocation:
    """A tensor in the plan, alive from step `first` to step `last`. A dynamic one has its stored size."""

    subgraph: int
    index: int
    name: str
    shape: tuple[int, ...]
    type: str
    bytes: int
    offset: int
    first: int
    last: int
    dynamic: bool


@dataclass
class Peak:
    """The step at which most is alive, its operator (None before the first), and the tensors alive."""

    step: int
    subgraph: int
    operator: int | None
    name: str
    tensors: list[Allocation]


@dataclass
class MemoryReport:
    """`steps` names what runs at each step. Sizes are rounded up to TFLite Micro's 16 bytes."""

    flash_bytes: int
    arena_bytes: int
    lower_bound_bytes: int
    micro_head_bytes: int
    micro_tail_bytes: int
    micro_recommended_bytes: int
    peak: Peak
    dynamic_tensors: list[str]
    notes: list[str]
    steps: list[str]
    tensors: list[Allocation]


def memory_report(source: ModelSource) -> MemoryReport:
    """The model's flash and RAM: minirt's plan, its lower bound and peak, and what TFLite Micro will need."""
    validate(model := open_model(source))
    prepared = prepare_nodes(model)
    sized, dynamic = with_computed_shapes(model, prepared), dynamic_tensors(model, prepared)
    micro = micro_arena(sized)
    timetable = micro.timetable
    tensors = _allocations(sized, micro, dynamic)
    load = loads(Block(each.bytes, each.first, each.last) for each in tensors) or {0: 0}
    step = max(load, key=load.__getitem__)
    names = [[node.name for node in graph] for graph in prepared]
    steps = [f"{at.position} {names[at.subgraph][at.position]}" if at else "inputs" for at in timetable.steps]
    alive = sorted((x for x in tensors if x.first <= step <= x.last), key=lambda x: -x.bytes)
    subgraph, operator = timetable.steps[max(step, 0)] or (0, None)
    return MemoryReport(
        flash_bytes=len(model_bytes(source)),
        arena_bytes=max((each.offset + each.bytes for each in tensors), default=0),
        lower_bound_bytes=load[step],
        micro_head_bytes=micro.head,
        micro_tail_bytes=micro.tail,
        micro_recommended_bytes=micro.recommended,
        peak=Peak(step, subgraph, operator, "" if operator is None else names[subgraph][operator], alive),
        dynamic_tensors=[model.subgraphs[n].tensors[i].name or f"tensor {i}" for n, i in sorted(dynamic)],
        notes=caveats(model),
        steps=steps,
        tensors=tensors,
    )


def _allocations(model: Model, micro: MicroArena, dynamic: set[Place]) -> list[Allocation]:
    """minirt's plan for the tensors in use, or TFLite Micro's own in the rare case that it is smaller."""
    placed = zip(micro.timetable.tensors, micro.timetable.blocks, micro.offsets, strict=False)
    used = {place: (block, offset) for place, block, offset in placed if block.last >= 0}
    blocks, theirs = [block for block, _ in used.values()], [offset for _, offset in used.values()]
    offsets = tight_plan(blocks)
    if max(loads(blocks).values(), default=0) <= extent(blocks, theirs) < extent(blocks, offsets):
        offsets = theirs
    allocations = []
    for place, (size, first, last), offset in zip(used, blocks, offsets, strict=True):
        x = model.subgraphs[place.subgraph].tensors[place.position]
        is_dynamic = place in dynamic
        allocations.append(Allocation(*place, x.name, x.shape, x.type, size, offset, first, last, is_dynamic))
    return allocations


def dynamic_tensors(model: Model, prepared: list[list[PreparedNode]]) -> set[Place]:
    """The tensors whose size the file does not tell: strings, and those shaped at run time.

    An open batch size alone does not count, since the stored batch of one is what a device runs.
    """
    is_open = any(-1 in model.subgraphs[0].tensors[i].shape_signature[1:] for i in model.subgraphs[0].inputs)
    found = set()
    for number, graph in enumerate(model.subgraphs):
        found |= {Place(number, index) for node in prepared[number] for index in node.dynamic_writes}
        for index in (*graph.inputs, *(index for node in prepared[number] for index in node.writes)):
            tensor = graph.tensors[index]
            if tensor.type == "STRING" or (is_open and -1 in tensor.shape_signature):
                found.add(Place(number, index))
    return found


def caveats(model: Model) -> list[str]:
    """Why the figures for TFLite Micro may not hold for this model."""
    notes = check_micro(model).notes
    unmodelled = [name for name in operator_names(model) if name in UNMODELLED]
    return notes + [f"The scratch memory of {name} is not modelled: allow more." for name in unmodelled]
