"""NON_MAX_SUPPRESSION_V4 and V5.

Each turn keeps the best box that is left. Among equal scores, LiteRT picks in the order that its binary heap
gives, so a run that meets a tie starts again as a Python step, with such a heap.
No box is kept twice. LiteRT repeats one that does not suppress itself, such as a box without area.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from ...backends import Array, Program, Value, View
from ..core.node import Node
from ..core.registry import register
from ..numerics.positions import first_position

GONE = np.float32(-np.inf)  # the score of a box that was kept or struck out


def intersection_over_union(first: Sequence[Value], second: Sequence[Value]) -> Value:
    """Intersection over union of boxes, each given as its top, left, bottom and right."""
    height, width = (
        np.maximum(np.minimum(first[end], second[end]) - np.maximum(first[start], second[start]), 0)
        for start, end in ((0, 2), (1, 3))
    )
    shared = height * width
    first_area, second_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return np.where(shared > 0, shared / (first_area + second_area - shared), np.float32(0))


class Candidate(float):
    """A negated score that remembers its box. Equal scores leave the heap in LiteRT's order."""

    box: int


def suppress_with_heap(
    boxes: Array, scores: Array, most: int, most_overlap: Array, least_score: Array, sigma: Array | int = 0
) -> tuple[Array, Array, int]:
    """The chosen boxes, their scores and their number. A positive `sigma` also fades overlapping boxes."""
    if sigma < 0:
        raise ValueError(f"soft_nms_sigma is {sigma}, which is negative")
    corners = np.sort(boxes.T.reshape(2, 2, -1), axis=0).reshape(4, -1)
    scores, alive = scores.copy(), scores > least_score
    chosen, chosen_scores, count = np.zeros(most, np.int32), np.zeros(most, np.float32), 0
    heap: list[Candidate] = []

    def push(box: int) -> None:
        candidate = Candidate(-scores[box])
        candidate.box = box
        heapq.heappush(heap, candidate)

    for box in np.flatnonzero(alive).tolist():
        push(box)
    while heap and count < most:
        best = heapq.heappop(heap)
        if not alive[box := best.box]:
            continue
        push(box)  # to compete with its faded score or, if it wins now, only to keep LiteRT's order of ties
        if scores[box] == -best:
            chosen[count], chosen_scores[count], count = box, scores[box], count + 1
            shares = intersection_over_union([*corners[:, box]], [*corners])
            if sigma > 0:
                scores *= np.exp(np.float32(-0.5 / sigma) * shares * shares)
            alive &= (shares < most_overlap) & (scores > least_score)
            alive[box] = False
    return chosen, chosen_scores, count


def prepare_suppression(node: Node) -> int:
    boxes, scores, limit, *thresholds = node.inputs
    node.expect(boxes, np.float32, rank=2)
    node.expect(scores, np.float32, rank=1)
    node.require(boxes.shape == (scores.size, 4), f"{boxes} must have 4 values for each score in {scores}")
    for threshold in thresholds:
        node.expect(threshold, np.float32, rank=0)
    (most,) = node.integers(limit, 1)
    node.define([most], np.int32)
    if len(node.outputs) == 3:
        node.define([most], np.float32, output=1)
    node.define([], np.int32, output=len(node.outputs) - 1)
    return most


@register("NON_MAX_SUPPRESSION_V4", prepare_suppression, inputs=5, outputs=2, output_types=("INT32", "INT32"))
@register(
    "NON_MAX_SUPPRESSION_V5", prepare_suppression, inputs=6, outputs=3, output_types=("INT32", None, "INT32")
)
def eval_suppression(node: Node, program: Program, most: int) -> None:
    inputs, outputs = ([tensor.view for tensor in side] for side in (node.inputs, node.outputs))
    boxes, scores, _, *thresholds = inputs
    chosen_scores = outputs[1] if len(outputs) == 3 else View.scratch([most], np.float32)

    def run(boxes: Array, scores: Array, _: Array, *thresholds: Array) -> tuple[object, ...]:
        results = suppress_with_heap(boxes, scores, most, *thresholds)
        return results if len(outputs) == 3 else results[::2]

    with program.when(_suppress(program, boxes, scores, thresholds, outputs[0], chosen_scores, outputs[-1])):
        program.host(run, inputs, outputs)


def _suppress(
    program: Program,
    boxes: View,
    scores: View,
    thresholds: Sequence[View],
    chosen: View,
    kept: View,
    count: View,
) -> View:
    """Gives whether it gave up, as it does at a tie, or if fading would raise a score.

    `kept` takes the scores of the `chosen` boxes.
    """
    most_overlap, least_score, sigma = (*thresholds, View.of(0, np.float32))[:3]
    for output in (chosen, kept, count):
        program.fill(output, 0)
    gave_up, turns = program.map(lambda value: value < 0, sigma), min(chosen.size, scores.size)
    if not turns:
        return gave_up
    ends = boxes.transpose(1, 0)
    corners = [
        program.map(end, ends[axis], ends[axis + 2]) for end in (np.minimum, np.maximum) for axis in (0, 1)
    ]
    left = program.map(lambda score, least: np.where(score > least, score, GONE), scores, least_score)
    best = program.reduce(np.maximum, left, [0])

    def fade(score: Value, overlap: Value, least: Value, sigma: Value, *sides: Value) -> Value:
        share = intersection_over_union(sides[:4], sides[4:])
        if len(thresholds) == 3:
            score = np.where(sigma > 0, score * np.exp(np.float32(-0.5) / sigma * share * share), score)
        return np.where((share < overlap) & (score > least), score, GONE)

    def goes_on(top: Value, stop: Value) -> Value:
        return (top > GONE) & ~stop

    with (
        program.each(chosen[:turns], kept[:turns]) as (box, score),
        program.when(program.map(goes_on, best, gave_up)),
    ):
        ties = program.reduce(np.add, program.map(np.equal, left, best), [0], np.int32)
        program.map(lambda n, top, sigma: (n > 1) | (sigma > 0) & (top < 0), ties, best, sigma, out=gave_up)
        program.copy(first_position(program, left, best), box)
        program.copy(best, score)
        program.map(lambda number: number + 1, count, out=count)
        program.fill(program.take(left, 0, box), GONE)
        own = [program.take(side, 0, box) for side in corners]
        program.map(fade, left, most_overlap, least_score, sigma, *own, *corners, out=left)
        program.copy(program.reduce(np.maximum, left, [0]), best)
    return gave_up
