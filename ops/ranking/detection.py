"""Non-maximum suppression: TFLite_Detection_PostProcess, and NON_MAX_SUPPRESSION_V4 and V5."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...backends import Array, Program
from ..core.attributes import Attributes
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor

CHUNK = 48  # candidates decoded and compared at a time; the first few usually settle the answer


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of each pair of boxes, given as [top, left, bottom, right] by [box]."""
    first, second = first[:, :, None], second[:, None, :]
    height, width = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0)
    shared = height * width
    first_area, second_area = ((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return np.where(shared > 0, shared / (first_area + second_area - shared), np.float32(0))


class Detector(NamedTuple):
    regular: bool  # each class is suppressed apart; otherwise a box competes once, with its best score
    classes: int
    most_boxes: int
    most_of_a_class: int
    classes_per_box: int
    least_score: np.float32
    most_overlap: np.float32
    divisors: Array  # of a box's encoded y, x, height and width
    dequantizers: list[Callable[[Array], Array]]  # one for each input

    def decode(self, encodings: Array, anchors: Array, picked: Array) -> Array:
        """The corners of the picked boxes, from their offsets to their anchors."""
        offsets = (self.dequantizers[0](encodings[picked]) / self.divisors).T
        anchor = self.dequantizers[2](anchors[picked]).T
        centre = (offsets[:2] * anchor[2:] + anchor[:2]).astype(np.float32)
        half = (0.5 * np.exp(offsets[2:]) * anchor[2:]).astype(np.float32)
        return np.concatenate([centre - half, centre + half])

    def survivors(self, groups: Array, decode: Callable[[Array], Array]) -> Iterator[tuple[int, int, Array]]:
        """The group, box and corners of each kept box, best first, from scores by [group, box]."""
        scores = groups.ravel()
        order = np.flatnonzero(self.dequantizers[1](scores) >= self.least_score)
        # Ties keep their order. Complementing integer codes reverses them without overflow.
        keys = -scores[order] if scores.dtype.kind == "f" else ~scores[order]
        order = order[np.argsort(keys, kind="stable")]
        wins: Counter[int] = Counter()
        winners, won = np.empty((4, 0), np.float32), np.empty(0, np.intp)
        for start in range(0, order.size, CHUNK):
            entered, boxes = np.divmod(order[start : start + CHUNK], groups.shape[1])
            corners, earlier = decode(boxes), won.size
            winners, won = np.concatenate([winners, corners], axis=1), np.concatenate([won, entered])
            beats = (overlaps(winners, corners) > self.most_overlap) & (won[:, None] == entered)
            beaten, kept = beats[:earlier].any(axis=0), list(range(earlier))
            for place, group in enumerate(entered.tolist()):
                if not beaten[place] and wins[group] < self.most_of_a_class:
                    yield group, boxes[place], corners[:, place]
                    wins[group] += 1
                    beaten |= beats[earlier + place]
                    kept.append(earlier + place)
            winners, won = winners[:, kept], won[kept]

    def detect(self, encodings: Array, scores: Array, anchors: Array, groups: Array) -> list[Array]:
        found = list(
            islice(self.survivors(groups, partial(self.decode, encodings, anchors)), self.most_boxes)
        )
        rows = np.zeros((1, self.most_boxes * self.classes_per_box, 6), np.float32)
        if found:
            entered, boxes, corners = map(np.array, zip(*found, strict=True))
            candidates = self.dequantizers[1](scores[boxes])
            if self.regular:
                labels, slots = entered[:, None], rows[0, :, None]
            else:
                labels = np.argsort(-candidates, kind="stable")[:, : self.classes_per_box]
                slots = rows.reshape(-1, self.classes_per_box, 6)
            slots = slots[: len(found), : labels.shape[1]]
            slots[..., :4], slots[..., 4] = corners[:, None], labels
            slots[..., 5] = candidates[np.arange(len(found))[:, None], labels]
        return [rows[..., :4], rows[..., 4], rows[..., 5], np.array([len(found)], np.float32)]


def _dequantizer(tensor: Tensor) -> Callable[[Array], Array]:
    if tensor.dtype == np.float32:
        return lambda values: values
    zero_point, scale = np.float32(tensor.zero_point), np.float32(tensor.scale)
    return lambda codes: (codes - zero_point) * scale


def prepare_detection(node: Node) -> Detector:
    encodings, scores, anchors = node.inputs
    for tensor, rank in ((encodings, 3), (scores, 3), (anchors, 2)):
        node.expect(tensor, np.float32, np.uint8, np.int8, np.int16, rank=rank)
    batch, count, width = encodings.shape
    node.require(batch == 1 and width >= 4, f"{encodings} must have the shape [1, boxes, 4 or more]")
    node.require(scores.shape[:2] == (1, count), f"{scores} must have the shape [1, {count}, classes]")
    node.require(anchors.shape[0] >= count and anchors.shape[1] == 4, f"{anchors} must hold {count} boxes")
    options = Attributes(node)
    regular, most_boxes = options.flag("use_regular_nms"), options.integer("max_detections")
    detector = Detector(
        regular,
        options.integer("num_classes", max(scores.shape[2] - 1, 1), scores.shape[2]),
        most_boxes,
        options.integer("detections_per_class", 1, default=100) if regular else most_boxes,
        options.integer("max_classes_per_detection", 1),
        options.real("nms_score_threshold"),
        options.real("nms_iou_threshold"),
        np.array([options.real(f"{axis}_scale") for axis in "yxhw"], np.float64),
        [_dequantizer(tensor) for tensor in node.inputs],
    )
    node.require(0 < detector.most_overlap <= 1, "its option nms_iou_threshold must lie in (0, 1]")
    rows = most_boxes * detector.classes_per_box
    for output, shape in enumerate([(1, rows, 4), (1, rows), (1, rows), (1,)]):
        node.outputs[output].dtype = np.dtype(np.float32)  # whatever an old converter declared
        node.define(shape, output=output)
    return detector


@register("TFLite_Detection_PostProcess", prepare_detection, inputs=3, outputs=4)
def eval_detection(node: Node, program: Program, detector: Detector) -> None:
    encodings, scores, anchors = (tensor.view for tensor in node.inputs)
    scores = scores[0, :, -detector.classes :]  # without the background class
    groups = scores.transpose(1, 0) if detector.regular else program.reduce(np.maximum, scores, [1])[None]
    inputs = [encodings[0, :, :4], scores, anchors, groups]
    program.host(detector.detect, inputs, [output.view for output in node.outputs])


class Candidate(float):
    """A negated score that remembers its box. Equal scores leave the heap in LiteRT's order."""

    box: int


def suppress(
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
            overlap = overlaps(corners[:, box, None], corners)[0]
            if sigma > 0:
                scores *= np.exp(np.float32(-0.5 / sigma) * overlap * overlap)
            alive &= (overlap < most_overlap) & (scores > least_score)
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
    def run(boxes: Array, scores: Array, _: Array, *thresholds: Array) -> tuple[object, ...]:
        results = suppress(boxes, scores, most, *thresholds)
        return results if len(node.outputs) == 3 else results[::2]

    program.host(run, [tensor.view for tensor in node.inputs], [output.view for output in node.outputs])
