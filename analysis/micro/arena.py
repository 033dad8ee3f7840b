"""TFLite Micro's arena: a head of activations and scratch, and a tail of persistent data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ...backends.planner import Block, align, aligned, extent, plan, tight_plan
from ...schema import (
    PLAN_METADATA,
    Buffer,
    Metadata,
    Model,
    ModelError,
    Tensor,
    called_subgraphs,
    stored_plan,
)
from ...schema.lifetimes import lifetimes
from ..graph.nodes import StoredNode, byte_size, is_constant, nodes
from . import cmsis_nn
from .kernels import persistent_bytes, scratch_buffers
from .operands import channels

MAX_DEPTH, MAX_STEPS = 100, 300_000

# Sizes of TFLite Micro's own records on a 64-bit host. Those of a 32-bit target are smaller.
TENSOR_BYTES, OPERATOR_BYTES = 24, 64
_INTERPRETER_BYTES, _SUBGRAPH_BYTES, _FULL_TENSOR_BYTES, _RESOURCE_BYTES = 496, 24, 72, 48


class Place(NamedTuple):
    """A tensor or an operator: the number of its subgraph, and its index there."""

    subgraph: int
    position: int


@dataclass
class Timetable:
    """What the head holds, and when. The first blocks are those of `tensors`; the rest are scratch."""

    blocks: list[Block]
    tensors: list[Place]
    scratch: list[Place]  # the operator that asks for each
    steps: list[Place | None]  # the operator that runs at each step; None where a subgraph is entered


class MicroArena(NamedTuple):
    """The reference kernels' exact head and estimated tail.

    TFLite Micro starts in `recommended` bytes, with those kernels or with CMSIS-NN's.
    """

    head: int
    tail: int
    recommended: int
    timetable: Timetable
    offsets: list[int]  # where TFLite Micro puts each block

    @property
    def total(self) -> int:
        return self.head + self.tail


def micro_arena(model: Model) -> MicroArena:
    """The arena that TFLite Micro needs for the model, obeying the plan stored in it, if any."""
    every = [node for graph in model.subgraphs for node in nodes(model, graph)]
    tail = _tail_bytes(model, every)
    arenas = [_arena(model, every, make_timetable(model), tail)]
    for helium in (False, True):
        timetable = make_timetable(model, partial(cmsis_nn.scratch_buffers, helium=helium))
        sums = sum(cmsis_nn.extra_persistent_bytes(node, helium) for node in every)
        arenas.append(_arena(model, every, timetable, tail + sums))
    return arenas[0]._replace(recommended=max(arena.recommended for arena in arenas))


def _arena(model: Model, every: list[StoredNode], timetable: Timetable, tail: int) -> MicroArena:
    """The arena for one set of kernels."""
    stored = _stored_offsets(model)
    fixed = {block: stored[place] for block, place in enumerate(timetable.tensors) if place in stored}
    offsets = plan(timetable.blocks, fixed=fixed)
    head = extent(timetable.blocks, offsets)
    tail += 8 * len(timetable.scratch)
    # During start-up the head holds the planner's own lists, or two unpacked copies of an operator's tensors.
    tensors = sum(len(graph.tensors) for graph in model.subgraphs)
    planning = 32 * (tensors + len(timetable.scratch)) + 40 * len(timetable.blocks)
    operands = ([node.graph.tensors[index] for index in node.reads + node.writes] for node in every)
    preparing = 2 * max((sum(map(_unpacked_bytes, each)) for each in operands), default=0)
    requests = 16 * (len(timetable.scratch) + 12)
    margin = 128 + tail // 100
    recommended = align(max(head, requests + max(planning, preparing)) + tail + margin)
    return MicroArena(head, tail, recommended, timetable, offsets)


def make_timetable(model: Model, buffers: Callable[[StoredNode], list[int]] = scratch_buffers) -> Timetable:
    """TFLite Micro's lifetimes: an input dies at its last use, and a subgraph runs inside its caller."""
    steps: list[Place | None] = []
    uses: list[list[Place]] = []  # the tensors that each step reads or writes
    running: list[list[Place]] = []  # the operators that start or finish at each step
    created: set[Place] = set()
    graphs = [nodes(model, graph) for graph in model.subgraphs]

    def begin(place: Place | None, subgraph: int, written: Sequence[int]) -> None:
        steps.append(place)
        running.append([place] if place else [])
        uses.append([Place(subgraph, index) for index in written])
        created.update(uses[-1])

    def run(subgraph: int, depth: int) -> None:
        if not 0 <= subgraph < len(graphs):
            raise ModelError(f"an operator calls subgraph {subgraph}, but there are only {len(graphs)}")
        if depth > MAX_DEPTH or len(steps) > MAX_STEPS:
            raise ModelError(f"cannot plan subgraph calls over {MAX_DEPTH} deep or {MAX_STEPS:,} steps long")
        begin(None, subgraph, model.subgraphs[subgraph].inputs)
        for position, node in enumerate(graphs[subgraph]):
            begin(Place(subgraph, position), subgraph, node.writes)
            for callee in called_subgraphs(node.operator):
                run(callee, depth + 1)
            uses[-1] += [Place(subgraph, index) for index in node.reads + node.writes]
            running[-1].append(Place(subgraph, position))
        uses[-1] += [Place(subgraph, index) for index in model.subgraphs[subgraph].outputs]

    run(0, 0)
    # What no step creates, such as a variable, is alive from before the first.
    lives = lifetimes([{place for used in uses for place in used} - created, *uses], start=-1)
    spans = lifetimes(running)
    stored = _stored_offsets(model)
    tensors = {}
    for number, graph in enumerate(model.subgraphs):
        for index, tensor in enumerate(graph.tensors):
            place, size = Place(number, index), byte_size(tensor)
            if size and not is_constant(model, tensor) and (not tensor.is_variable or place in stored):
                # An unused tensor still takes room, at a step before the first.
                tensors[place] = Block(size, *lives.get(place, (-1, -1)))
    scratch = [(place, size) for place in sorted(spans) for size in buffers(graphs[place[0]][place[1]])]
    blocks = [*tensors.values(), *(Block(size, *spans[place]) for place, size in scratch)]
    return Timetable(aligned(blocks), list(tensors), [place for place, _ in scratch], steps)


def _stored_offsets(model: Model) -> dict[Place, int]:
    return {
        Place(subgraph, index): offset
        for subgraph, offsets in enumerate(stored_plan(model) or ())
        for index, offset in enumerate(offsets)
        if offset >= 0
    }


def with_plan(model: Model) -> Model:
    """Store minirt's plan in a model that has none, if that makes TFLite Micro's head smaller."""
    # With a plan, TFLite Micro looks up the variables of later subgraphs among the first one's offsets.
    if any(tensor.is_variable for graph in model.subgraphs[1:] for tensor in graph.tensors):
        return model
    timetable = make_timetable(model)
    offsets = tight_plan(timetable.blocks)[: len(timetable.tensors)]
    head = extent(timetable.blocks, plan(timetable.blocks, fixed=dict(enumerate(offsets))))
    if head >= min(extent(timetable.blocks, plan(timetable.blocks)), 2**31):
        return model
    *starts, count = accumulate((len(graph.tensors) for graph in model.subgraphs), initial=3)
    words = np.array([1, len(model.subgraphs), count - 3] + [-1] * (count - 3), "<i4")
    words[[starts[subgraph] + index for subgraph, index in timetable.tensors]] = offsets
    return replace(
        model,
        buffers=[*model.buffers, Buffer(data=words.tobytes())],
        metadata=[*model.metadata, Metadata(name=PLAN_METADATA, buffer=len(model.buffers))],
    )


def _tail_bytes(model: Model, every: list[StoredNode]) -> int:
    main, stored = model.subgraphs[0], _stored_offsets(model)
    total = _INTERPRETER_BYTES + sum(_unpacked_bytes(main.tensors[i]) for i in main.inputs + main.outputs)
    total += sum(OPERATOR_BYTES + persistent_bytes(node) for node in every)
    variables: dict[str, int] = {}
    for number, graph in enumerate(model.subgraphs):
        total += _SUBGRAPH_BYTES + TENSOR_BYTES * len(graph.tensors)
        state = [t for i, t in enumerate(graph.tensors) if t.is_variable and (number, i) not in stored]
        total += sum(align(byte_size(tensor)) for tensor in state)
        names = {}
        for node in nodes(model, graph):
            if node.name == "VAR_HANDLE":
                names[id(node.output)] = node.option("shared_name", "")
            elif node.name == "ASSIGN_VARIABLE":
                name = names.get(id(node.input(0)), node.input(0).name)
                variables[name] = max(variables.get(name, 0), align(byte_size(node.input(1))))
    return total + sum(_RESOURCE_BYTES + size for size in variables.values())


def _unpacked_bytes(tensor: Tensor) -> int:
    return _FULL_TENSOR_BYTES + (align(28 + 4 * channels(tensor), 8) if channels(tensor) else 0)
