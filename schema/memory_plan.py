"""The arena plan that a model may carry for TFLite Micro.

It is metadata made of int32s: a version, a subgraph, a count, and then an offset for every tensor of every
subgraph in turn. An offset of -1 leaves that tensor to the runtime.
"""

import bisect

import numpy as np

from .errors import ModelError, escape_controls
from .lifetimes import lifetimes
from .tables import Model, SubGraph
from .values import stored_size

PLAN_METADATA = "OfflineMemoryAllocation"
# These leave their input's bytes as they are, so their output may lie on top of it.
_RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def stored_plan(model: Model) -> list[list[int]] | None:
    """Each subgraph's stored offsets, if the model has a plan."""
    data = model.metadata_bytes(PLAN_METADATA)
    if data is None:
        return None
    words = np.frombuffer(data, "<i4", len(data) // 4)
    counts = [len(subgraph.tensors) for subgraph in model.subgraphs]
    total = sum(counts)
    if len(words) < 3 + total or words[2] != total or words[3 : 3 + total].min(initial=0) < -1:
        raise ModelError(f"the stored memory plan does not give an offset to each of the {total} tensors")
    return [offsets.tolist() for offsets in np.split(words[3:], np.cumsum(counts))[:-1]]


def check_stored_plan(model: Model) -> None:
    """Refuse a plan that gives the same bytes to two tensors of a subgraph that are alive together."""
    if any(code.custom_code == "ethos-u" for code in model.operator_codes):
        return  # that compiler places tensors inside its scratch tensor on purpose
    for subgraph, offsets in zip(model.subgraphs, stored_plan(model) or (), strict=False):
        events = []
        for index, (first, last) in _lifetimes(model, subgraph, offsets).items():
            tensor = subgraph.tensors[index]
            size = stored_size(tensor.type, tensor.shape)
            if offsets[index] >= 0 and size and not len(model.buffers[tensor.buffer].data):
                block = (offsets[index], offsets[index] + size, index)
                events += [(first, False, block), (last, True, block)]
        live: list[tuple[int, int, int]] = []  # sorted and disjoint, so only neighbours can collide
        for _, dies, block in sorted(events):
            place = bisect.bisect_left(live, block)
            if dies:
                del live[place]
                continue
            for other in live[max(place - 1, 0) : place + 1]:
                if other[0] < block[1] and block[0] < other[1]:
                    pair = other[2], block[2]
                    names = (f"{i} '{escape_controls(subgraph.tensors[i].name)}'" for i in pair)
                    raise ModelError(
                        f"the stored memory plan overlaps tensors {' and '.join(names)} while both are in "
                        f"use; remove the {PLAN_METADATA} metadata, or plan the model again"
                    )
            live.insert(place, block)


def _lifetimes(model: Model, subgraph: SubGraph, offsets: list[int]) -> dict[int, tuple[int, int]]:
    """The first and last step of each tensor. One reshaped in place extends the life of its source."""
    sources: dict[int, int] = {}
    for operator in subgraph.operators:
        if model.operator_name(operator) in _RESHAPES:
            for source, result in zip(operator.inputs[:1], operator.outputs, strict=False):
                if source >= 0 and offsets[source] == offsets[result]:
                    sources[result] = sources.get(source, source)
    variables = [index for index, tensor in enumerate(subgraph.tensors) if tensor.is_variable]
    running = [(*operator.inputs, *operator.outputs) for operator in subgraph.operators]
    steps = [(*subgraph.inputs, *variables), *running, (*subgraph.outputs, *variables)]
    return lifetimes(
        ([sources.get(index, index) for index in used if index >= 0] for used in steps), start=-1
    )
