"""Runs independent operators in the order that keeps the fewest bytes alive."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ...backends.planner import align, loads
from ...schema import Model
from ..graph.nodes import StoredNode, byte_size, is_constant, nodes
from ..micro.arena import make_timetable
from ..micro.kernels import scratch_buffers

EFFORT = 200_000  # partial orders tried, over the whole search
MAX_BEAM, MAX_CHOICES = 200, 8
MAX_OPERATORS = 5_000  # a larger graph keeps its order, since the search is quadratic at worst


class _Suffix(NamedTuple):
    """The last operators of an order. Searching from the end runs each as late as it can."""

    peak: int
    alive: int  # bytes, just before these operators
    done: int  # a bit for each of them
    ready: tuple[int, ...]  # operators that can go in front
    order: tuple[int, "_Suffix"] | None


def reorder(model: Model) -> Model:
    """The model with its main graph in the best order that a beam search finds, if that lowers the peak."""
    graph = model.subgraphs[0]
    if len(graph.operators) > MAX_OPERATORS:
        return model
    operators = [graph.operators[position] for position in _search(model, nodes(model, graph))]
    reordered = replace(model, subgraphs=[replace(graph, operators=operators), *model.subgraphs[1:]])
    return min(model, reordered, key=lambda each: max(loads(make_timetable(each).blocks).values(), default=0))


def _search(model: Model, every: list[StoredNode]) -> list[int]:
    graph = model.subgraphs[0]
    sizes = [0 if is_constant(model, t) or t.is_variable else align(byte_size(t)) for t in graph.tensors]
    scratch = [sum(map(align, scratch_buffers(node))) for node in every]
    earlier = _dependencies(every)
    later = [0] * len(every)
    readers = [0] * len(sizes)
    for position, node in enumerate(every):
        for other in earlier[position]:
            later[other] |= 1 << position
        for index in node.reads:
            readers[index] |= 1 << position
    outputs = set(graph.outputs)

    def prepend(suffix: _Suffix, position: int) -> _Suffix:
        node, done = every[position], suffix.done | 1 << position
        last_used = [
            i for i in {*node.reads, *node.writes} if i not in outputs and not readers[i] & suffix.done
        ]
        during = suffix.alive + sum(sizes[index] for index in last_used)
        ready = [other for other in suffix.ready if other != position]
        ready += [other for other in earlier[position] if later[other] & done == later[other]]
        alive = during - sum(sizes[index] for index in node.writes)
        return _Suffix(
            max(suffix.peak, during + scratch[position]), alive, done, tuple(ready), (position, suffix)
        )

    last = tuple(position for position in range(len(every)) if not later[position])
    beam = [_Suffix(0, sum(sizes[index] for index in outputs), 0, last, None)]
    width = min(EFFORT // MAX_CHOICES // (len(every) + 1) + 1, MAX_BEAM)
    for _ in every:
        longer = [prepend(suffix, position) for suffix in beam for position in suffix.ready[-MAX_CHOICES:]]
        best: dict[int, _Suffix] = {}
        for suffix in sorted(longer, key=lambda each: (each.peak, each.alive)):
            best.setdefault(suffix.done, suffix)
        beam = list(best.values())[:width]
    order, link = [], beam[0].order
    while link:
        order.append(link[0])
        link = link[1].order
    return order


def _dependencies(every: list[StoredNode]) -> list[list[int]]:
    """The operators that each must follow: those it reads from, and the last one that touched any state."""
    writers = {index: position for position, node in enumerate(every) for index in node.writes}
    earlier = [{writers[i] for i in node.reads if writers.get(i, at) < at} for at, node in enumerate(every)]
    stateful = [position for position, node in enumerate(every) if _may_touch_state(node)]
    for before, after in pairwise(stateful):
        earlier[after].add(before)
    return [sorted(positions) for positions in earlier]


def _may_touch_state(node: StoredNode) -> bool:
    tensors = [node.graph.tensors[index] for index in node.reads + node.writes]
    return node.registration.stateful or any(x.is_variable or x.type == "RESOURCE" for x in tensors)
