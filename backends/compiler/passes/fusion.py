"""Fusion: merging nests, so that values pass in registers and not through memory."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

from ...steps import Check, Jump, Label, Map, Step
from ...view import Buffer, View
from ..ir.nest import Code, Nest
from .aliasing import onto_producer_loops, overlap

MOST_INSTRUCTIONS = 160
MOST_REPEATED = 48  # instructions, of a map that is copied to each piece of its input


def fuse(steps: Sequence[Step], live_out: Collection[Buffer], waiting: Collection[Step] = ()) -> list[Step]:
    """`live_out` buffers, and those with storage, are read afterwards; all others may vanish.

    The `waiting` maps are not moved into their producers.
    """
    writes = Counter(view.buffer for step in steps for view in step.outputs)
    line, merged = _StraightLine(writes), []
    for step in steps:
        if not (isinstance(step, Nest) and step not in waiting and line.absorb(step)):
            line.append(step)
        if isinstance(step, Check | Jump | Label):
            merged += line.steps
            line = _StraightLine(writes)
    return _inline_sources(_drop_unread(merged + line.steps, live_out), live_out)


def terms_of_reductions(steps: Sequence[Step]) -> set[Step]:
    """The maps that should join the reduction that follows them, and not the nest that writes their input.

    That input has other readers and is stored anyway. In the reduction, the map's own result need not be.
    """
    readers = Counter(view.buffer for step in steps for view in step.reads())
    return {
        step
        for step, reader in itertools.pairwise(steps)
        if isinstance(step, Nest)
        and isinstance(reader, Nest)
        and (reader.reduction and len(reader.reduction.args) == 1 and len(step.inputs) == 1)
        and reader.inputs[0].buffer is step.outputs[0].buffer
        and readers[step.outputs[0].buffer] == 1 < readers[step.inputs[0].buffer]
    }


def _stored(nest: Nest) -> dict[View, int]:
    return {i.detail: i.args[0] for i in nest.code if i.op == "store"}


def _origins(*nests: Nest) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(origin for nest in nests for origin in nest.origins))


class _StraightLine:
    """Steps that run straight through, into which each new map is merged if it can be."""

    def __init__(self, writes: Counter[Buffer]) -> None:
        self.steps: list[Step] = []
        self._writes = writes
        self._writers: dict[Buffer, list[int]] = defaultdict(list)
        self._users: dict[Buffer, list[int]] = defaultdict(list)
        self._seen: Counter[Buffer] = Counter()

    def append(self, step: Step) -> None:
        self.steps.append(step.coalesced() if isinstance(step, Nest) else step)
        self._record(step, [len(self.steps) - 1])

    def absorb(self, consumer: Nest) -> bool:
        """Move a map into the nests that write the last of its inputs."""
        sources = [view for view in consumer.inputs if self._writers.get(view.buffer)]
        if consumer.reduction or not sources:
            return False
        latest = max(sources, key=lambda view: max(self._writers[view.buffer]))
        position = consumer.inputs.index(latest)
        consumer = consumer.coalesced()
        outer, producers = consumer.inputs[position], sorted(set(self._writers[latest.buffer]))
        pieces = [
            (at, number)
            for at in producers
            for number, view in enumerate(self.steps[at].outputs)
            if view.buffer is outer.buffer
        ]
        if sum(self.steps[at].outputs[number].compact().size for at, number in pieces) != outer.size:
            return False
        complete = self._seen[outer.buffer] == self._writes[outer.buffer] and not outer.buffer.mutable
        if len(pieces) > 1 and not (
            complete and (len(pieces) - 1) * (len(consumer.code) - 3) <= MOST_REPEATED
        ):
            return False
        merged = {at: self.steps[at] for at in producers}
        for at, number in pieces:
            if (nest := self._merge(merged[at], at, number, consumer, outer)) is None:
                return False
            merged[at] = nest
        for at, producer in merged.items():
            self.steps[at] = producer
        self._record(consumer, producers)
        return True

    def _merge(self, producer: Step, at: int, output: int, consumer: Nest, outer: View) -> Nest | None:
        if not isinstance(producer, Nest) or len(producer.code) + len(consumer.code) > MOST_INSTRUCTIONS:
            return None
        if (aligned := onto_producer_loops(producer, producer.outputs[output], consumer, outer)) is None:
            return None
        producer, moved = aligned
        stored = _stored(producer)
        # The consumer now runs earlier: what it passes must not write its inputs, nor touch its outputs.
        for view in moved.reads():
            passed = [later for later in self._writers.get(view.buffer, ()) if later >= at]
            forwarded = view in stored and view in moved.inputs
            for later in passed:
                written = producer.outputs if later == at else self.steps[later].outputs
                if any(
                    overlap(view, other)
                    for other in written
                    if not (forwarded and later == at and other == view)
                ):
                    return None
        for view in moved.outputs:
            passed = [later for later in self._users.get(view.buffer, ()) if later >= at]
            if any(overlap(view, other) for later in passed for other in self.steps[later].views()):
                return None
        code = Code(producer.code)
        code.extend(moved.code, stored)
        return Nest.of(code.instructions, producer.output_rank, _origins(producer, consumer))

    def _record(self, step: Step, positions: list[int]) -> None:
        for view in step.outputs:
            self._writers[view.buffer] += positions
            self._seen[view.buffer] += 1
        for view in step.views():
            if not view.buffer.constant:
                self._users[view.buffer] += positions


def _drop_unread(steps: Sequence[Step], live_out: Collection[Buffer]) -> list[Step]:
    readers = Counter(view.buffer for step in steps for view in step.reads())

    def wanted(view: View) -> bool:
        return readers[view.buffer] > 0 or view.buffer in live_out or view.buffer.storage is not None

    live: list[Step] = []
    for step in reversed(steps):
        pruned: Step | None = step.storing(wanted) if isinstance(step, Nest) else step
        if isinstance(step, Map) and not wanted(step.outputs[0]):
            pruned = None
        if pruned is not step:
            readers.subtract(view.buffer for view in step.reads())
            readers.update(view.buffer for view in (pruned.reads() if pruned else ()))
        if pruned:
            live.append(pruned)
    return live[::-1]


def _inline_sources(steps: Sequence[Step], live_out: Collection[Buffer]) -> list[Step]:
    """Compute a map inside the one map or reduction that reads it, if that reads no element twice."""
    uses = Counter(view.buffer for step in steps for view in step.views())
    result: dict[int, Step] = {}
    written: dict[Buffer, int] = {}
    for position, step in enumerate(steps):
        if isinstance(step, Jump | Label):
            written.clear()
        for view in step.inputs:
            buffer = view.buffer
            private = uses[buffer] == 2 and buffer not in live_out and buffer.storage is None
            if private and buffer in written and isinstance(step, Nest):
                source, at = result[written[buffer]], written[buffer]
                fresh = all(written.get(read.buffer, -1) < at for read in source.reads())
                if fresh and (inlined := _inline(source, step, buffer)):
                    step = inlined
                    del result[at]
        result[position] = step
        written.update((view.buffer, position) for view in step.outputs)
    return list(result.values())


def _inline(source: Step, reader: Nest, buffer: Buffer) -> Nest | None:
    if not isinstance(source, Nest) or source.reduction or len(source.outputs) > 1:
        return None
    if len(source.code) + len(reader.code) > MOST_INSTRUCTIONS or (
        reader.reduction and len(reader.reduction.args) > 1
    ):
        return None
    if {view.buffer for view in source.reads()} & {view.buffer for view in reader.outputs}:
        return None
    source, inner = source.coalesced(), next(view for view in reader.inputs if view.buffer is buffer)
    if inner.size > math.prod(source.shape) or not (
        aligned := onto_producer_loops(reader, inner, source, source.outputs[0])
    ):
        return None
    reader, moved = aligned
    code = Code()
    *body, store = moved.code
    value = code.extend(body, {})[store.args[0]]
    code.extend(reader.code, {next(view for view in reader.inputs if view.buffer is buffer): value})
    return Nest.of(code.instructions, reader.output_rank, _origins(source, reader))
