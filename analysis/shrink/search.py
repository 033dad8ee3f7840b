"""Chooses which runs of layers to stripe, and how finely, from estimates of head, tail and work."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from ...backends.planner import Block, align, loads
from ...schema import Model
from ...schema.lifetimes import lifetimes
from ..graph.prepared import prepare_nodes
from ..micro.arena import OPERATOR_BYTES, TENSOR_BYTES, make_timetable
from ..micro.kernels import KERNELS, persistent_bytes
from .stripes import Piece, RowLayer, Run, StripeOperator, as_layer, stripe_steps

MAX_LAYERS, MAX_STRIPES = 40, 48
EFFORT = 600_000  # the search stops after looking at this many steps
MAX_FRONT = 12  # points kept, at each operator, of the Pareto front of added tail against added work


class Choice(NamedTuple):
    """Runs, each with its count of stripes; the estimated peak; and the tail and work that they add."""

    peak: int
    tail: int = 0
    work: int = 0
    runs: tuple[tuple[Run, int], ...] = ()

    def then(self, other: "Choice") -> "Choice":
        return Choice(
            max(self.peak, other.peak), self.tail + other.tail, self.work + other.work, self.runs + other.runs
        )


def stripe_choices(model: Model, max_work: float) -> Iterator[Choice]:
    """Ways to stripe the main graph within `max_work` more multiply-accumulates, in order of falling peak."""
    search = _Search(model, max_work)
    best = target = max(search.loads, default=0)
    while front := search.under(target := target * 49 // 50 - 1):
        yield from front
        best = min(best, front[0].peak + front[0].tail)
        if front[0].tail > best or front[0].peak + front[0].tail > 1.25 * best:
            return  # the tail now grows faster than the head shrinks
        target = max(choice.peak for choice in front)


class _Search:
    """Dynamic programming over the operators in order. Estimates are made when first asked for."""

    def __init__(self, model: Model, max_work: float) -> None:
        self.graph, self.max_work, self.effort = model.subgraphs[0], max_work, 0
        every = prepare_nodes(model)[0]
        self.layers = [as_layer(model, node) for node in every]
        spans = lifetimes([*(node.reads for node in every), self.graph.outputs])
        self.last_use = {index: last for index, (_, last) in spans.items()}
        self.node_costs = {id(x.operator): (persistent_bytes(x), x.multiply_accumulates) for x in every}

        timetable = make_timetable(model)
        starts = [step for step, place in enumerate(timetable.steps) if place and place.subgraph == 0]
        ends = [*starts[1:], len(timetable.steps)]
        during = _each_step(timetable.blocks, ends[-1])
        before = _each_step([block._replace(first=block.first + 1) for block in timetable.blocks], ends[-1])
        self.loads = [max(during[start:end]) for start, end in zip(starts, ends, strict=False)]
        # The bytes alive just before each operator, and after the last.
        self.live_before = [before[start] for start in starts]
        self.live_before.append(sum(map(self._bytes, set(self.graph.outputs))))
        self.run = functools.cache(self._run)
        self.estimate = functools.cache(self._estimate)

    def under(self, target: int) -> list[Choice]:
        """The choices that keep the peak within `target`, from least tail to least work."""
        fronts = [[Choice(0)]]
        for stop, load in enumerate(self.loads, 1):
            options = [choice.then(Choice(load)) for choice in fronts[-1]] if load <= target else []
            is_needed = False
            for start in range(stop - 1, max(stop - 1 - MAX_LAYERS, -1), -1):
                self.effort += 1
                if not self.layers[start] or not self._can_split(stop, target):
                    break
                is_needed |= self.loads[start] > target
                if is_needed and fronts[start] and self._can_split(start, target):
                    last = self._fewest_stripes(start, stop, target)
                    options += [choice.then(last) for choice in fronts[start]] if last else []
            if self.effort > EFFORT:
                return []
            fronts.append(_best_trade_offs([each for each in options if each.work <= self.max_work]))
        return fronts[-1] if self.loads else []

    def _can_split(self, position: int, target: int) -> bool:
        """Whether a run may start or stop here, which it may not at a local maximum of the live bytes."""
        neighbours = self.live_before[max(position - 1, 0) : position + 2]
        is_edge = not 0 < position < len(self.layers) or not all(self.layers[position - 1 : position + 1])
        is_local_maximum = neighbours[0] < self.live_before[position] > neighbours[-1]
        return self.live_before[position] < target and (is_edge or not is_local_maximum)

    def _fewest_stripes(self, start: int, stop: int, target: int) -> Choice | None:
        run = self.run(start, stop)
        if not run or self.live_before[stop] + sum(map(self._bytes, run.outputs)) > target:
            return None
        counts = {-(-run.height // -(-run.height // count)) for count in range(2, MAX_STRIPES + 1)}
        self.effort += len(counts)
        for count in sorted(counts - {1}):
            choice = self.estimate(start, stop, count)
            if not choice or choice.work > self.max_work:
                break
            if choice.peak <= target:
                return choice
        return None

    def _run(self, start: int, stop: int) -> Run | None:
        least_inside = min(self.live_before[start + 1 : stop], default=math.inf)
        if least_inside <= min(self.live_before[start], self.live_before[stop]):
            return None  # splitting the run where the fewest bytes are live costs no RAM and less work
        layers: list[RowLayer] = list(filter(None, self.layers[start:stop]))
        made = [layer.node.writes[0] for layer in layers]
        whole = {index for layer in layers for index in layer.node.reads if index not in layer.sources}
        outputs = [index for index in made if self.last_use.get(index, stop) >= stop]
        return Run(start, layers, outputs) if whole.isdisjoint(made) else None

    def _estimate(self, start: int, stop: int, count: int) -> Choice | None:
        """Cost the first, a middle and the last stripe. The middle one stands for all the others."""
        run = self.run(start, stop)
        assert run
        results = sum(map(self._bytes, run.outputs))
        peak = self.live_before[stop] + results  # the pieces, and their concatenation
        tail = len(run.outputs) * (1 + count // 10) * (OPERATOR_BYTES + _added_state("CONCATENATION"))
        work = 0
        for number, times in {count // 2: count - 2, 0: 1, count - 1: 1}.items():
            if not (stripe := stripe_steps(run, number, count)):
                return None
            steps, pieces = stripe
            self.effort += len(steps)
            is_last, share = number == count - 1, sum(map(self._piece_bytes, pieces))
            finished = 0 if number == 0 else max(results - share * (1 if is_last else 2), 0)
            added = self._stripe_peak(steps, pieces, stop if is_last else 0)
            peak = max(peak, self.live_before[start] + finished + added)
            for step in steps:
                state, products = self.node_costs[id(step.node.operator)] if step.node else (0, 0)
                state = state if step.node else _added_state(step.name)
                tail += times * (OPERATOR_BYTES + state + TENSOR_BYTES * (1 + step.sources[0].is_whole))
                height = self.graph.tensors[step.result.tensor].shape[1]
                work += times * products * step.result.shape[1] // height
        for layer in run.layers:
            state, products = self.node_costs[id(layer.node.operator)]
            tail, work = tail - OPERATOR_BYTES - TENSOR_BYTES - state, work - products
        return Choice(peak, tail, max(work, 0), ((run, count),))

    def _stripe_peak(self, steps: list[StripeOperator], kept: list[Piece], stop: int) -> int:
        """The most that a stripe adds. Whole tensors last used before operator `stop` are freed."""
        spans = lifetimes([*([*step.sources, step.result] for step in steps), kept])
        blocks = [Block(self._piece_bytes(step.result), *spans[step.result]) for step in steps]
        freed = {piece.tensor: last for piece, (_, last) in spans.items() if piece.is_whole}
        blocks += [
            Block(-self._bytes(i), at + 1, len(steps)) for i, at in freed.items() if self.last_use[i] < stop
        ]
        return max(loads(blocks).values())

    def _bytes(self, index: int) -> int:
        return self._piece_bytes(Piece(index, 0, self.graph.tensors[index].shape))

    def _piece_bytes(self, piece: Piece) -> int:
        return align(math.prod(piece.shape) * self.graph.tensors[piece.tensor].dtype.itemsize)


def _added_state(name: str) -> int:
    """The bytes of tail that TFLite Micro's kernel keeps for an operator that striping adds."""
    return KERNELS[name].state


def _each_step(blocks: list[Block], count: int) -> list[int]:
    changes, totals = loads(blocks), [0]
    for step in range(-1, count):
        totals.append(changes.get(step, totals[-1]))
    return totals[2:]


def _best_trade_offs(options: list[Choice]) -> list[Choice]:
    """The choices that no other beats on both tail and work; if there are many, every second one."""
    front: list[Choice] = []
    for choice in sorted(options, key=lambda each: (each.tail, each.work)):
        if not front or choice.work < front[-1].work:
            front.append(choice)
    return front if len(front) <= MAX_FRONT else [*front[:-1:2], front[-1]]
