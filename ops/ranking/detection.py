"""TFLite_Detection_PostProcess: from an SSD's offsets and scores to its best boxes that do not overlap."""

from typing import NamedTuple

import numpy as np

from ...backends import Array, Formula, Program, Value, View
from ..core.attributes import Attributes
from ..core.node import Node
from ..core.registry import Meanings, register
from ..core.tensor import Tensor
from ..numerics.positions import first_position, positions_below
from ..numerics.quantization import dequantize
from .suppression import intersection_over_union
from .top_k import top_positions


class Detector(NamedTuple):
    regular: bool  # each class is suppressed apart; otherwise a box competes once, with its best score
    classes: int
    most_boxes: int
    most_of_a_class: int
    classes_per_box: int
    least_score: np.float32
    most_overlap: np.float32
    divisors: Array  # of a box's encoded y, x, height and width


class Picks(NamedTuple):
    """The boxes that were kept, best first. Only the first `found` entries mean anything."""

    groups: View
    boxes: View
    found: View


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
        np.array([options.real(f"{axis}_scale") for axis in "yxhw"], np.float32),
    )
    node.require(0 < detector.most_overlap <= 1, "its option nms_iou_threshold must lie in (0, 1]")
    rows = most_boxes * detector.classes_per_box
    for output, shape in enumerate([(1, rows, 4), (1, rows), (1, rows), (1,)]):
        node.outputs[output].dtype = np.dtype(np.float32)  # whatever an old converter declared
        node.define(shape, output=output)
    return detector


@register(
    "TFLite_Detection_PostProcess",
    prepare_detection,
    inputs=3,
    outputs=4,
    meanings=Meanings(("boxes", "classes", "scores", "count"), class_scores=1),
)
def eval_detection(node: Node, program: Program, detector: Detector) -> None:
    for output in node.outputs:
        program.fill(output.view, 0)
    scores = node.input(1).view[0, :, -detector.classes :]  # without the background class
    if not (scores.size and detector.most_boxes):
        return
    groups = scores.transpose(1, 0) if detector.regular else program.reduce(np.maximum, scores, [1])[None]
    corners = _decode(node, program, detector.divisors)
    keys = program.map(_sort_key(node.input(1), detector.least_score), groups)
    picks = _suppress(program, detector, keys, corners)
    candidates = program.take(scores, 0, picks.boxes[:, None])
    if detector.regular:
        labels, slots = picks.groups[:, None], 1
    else:
        slots = detector.classes_per_box
        labels = View.scratch((picks.boxes.size, min(slots, detector.classes)), np.int32)
        top_positions(program, candidates, labels)

    def report(output: Tensor, values: View, real: Formula) -> None:
        """Write values, by [pick, label, ...], into the rows of the boxes that were kept."""
        by_slot = output.view[0].reshape(output.shape[1] // slots, slots, -1)
        rows = by_slot[: labels.shape[0], : labels.shape[1]]
        program.map(
            lambda value, row, count: np.where(row < count, real(value), 0),
            *(values, positions_below(labels.shape[0])[:, None, None], picks.found),
            out=rows,
        )

    boxes, classes, best, count = node.outputs
    report(boxes, program.take(corners.transpose(1, 0), 0, picks.boxes[:, None])[:, None], np.positive)
    report(classes, labels[..., None], np.positive)
    report(best, program.take(candidates, 1, labels)[..., None], _real(node.input(1)))
    program.copy(picks.found, count.view)


def _real(tensor: Tensor) -> Formula:
    if tensor.dtype == np.float32:
        return lambda values: values
    return lambda codes: dequantize(codes, tensor.scale, tensor.zero_point)


def _sort_key(scores: Tensor, least: np.float32) -> Formula:
    """From scores to unsigned integers in the same order, with 0 for all that are below the threshold."""
    if scores.dtype == np.float32:

        def of_float(score: Value) -> Value:
            bits = (score + 0).view(np.uint32)  # the sum turns -0 into 0
            return np.where(score >= least, np.where(score < 0, ~bits, bits | 2**31), 0)

        return of_float
    limits = np.iinfo(scores.dtype)
    passing = int(np.count_nonzero(_real(scores)(np.arange(limits.min, limits.max + 1)) >= least))
    dtype = np.min_scalar_type(passing)
    return lambda code: np.maximum(code.astype(np.int32) - (limits.max - passing), 0).astype(dtype)


def _decode(node: Node, program: Program, divisors: Array) -> View:
    """The boxes as [top, left, bottom, right] by [box], from their offsets to their anchors."""
    encodings, _, anchors = node.inputs
    offsets = encodings.view[0, :, :4].transpose(1, 0)
    priors = anchors.view[: offsets.shape[1]].transpose(1, 0)
    real_offset, real_prior = _real(encodings), _real(anchors)

    def edge(
        shift: Value, growth: Value, centre: Value, size: Value, shifts: Value, growths: Value, side: Value
    ) -> Value:
        size = real_prior(size)
        centre = real_offset(shift) / shifts * size + real_prior(centre)
        return centre + np.exp(real_offset(growth) / growths) * size * side

    halves = [half for part in (offsets, priors, View.of(divisors[:, None])) for half in (part[:2], part[2:])]
    return program.map(edge, *halves, np.array([-0.5, 0.5], np.float32)[:, None, None]).reshape(4, -1)


def _suppress(program: Program, detector: Detector, keys: View, corners: View) -> Picks:
    """Keep the best box that is left and strike out those of its group that it overlaps, again and again.

    `keys` are by [group, box]. Ties go to the earlier group, then to the earlier box.
    """
    groups, boxes = keys.shape
    turns = min(detector.most_boxes, groups * min(boxes, detector.most_of_a_class))
    picks = Picks(*(program.fill(View.scratch(shape, np.int32), 0) for shape in ([turns], [turns], [])))
    leaders, wins = program.reduce(np.maximum, keys, [1]), program.fill(View.scratch([groups], np.int32), 0)

    def strike(key: Value, *sides: Value) -> Value:
        return np.where(intersection_over_union(sides[:4], sides[4:]) > detector.most_overlap, 0, key)

    def unless_full(key: Value, won: Value) -> Value:
        return np.where(won < detector.most_of_a_class, key, 0)

    with program.each(picks.groups, picks.boxes) as (group, box):
        best = program.reduce(np.maximum, leaders, [0])
        with program.when(program.map(lambda key: key > 0, best)):
            program.copy(first_position(program, leaders, best), group)
            rivals, leader, won = (program.take(view, 0, group)[0] for view in (keys, leaders, wins))
            program.copy(first_position(program, rivals, best), box)
            program.fill(program.take(rivals, 0, box), 0)  # a box without area does not overlap itself
            kept = program.take(corners, 1, box)
            sides = [view[side] for view in (kept, corners) for side in range(4)]
            program.map(strike, rivals, *sides, out=rivals)
            for counter in (won, picks.found):
                program.map(lambda count: count + 1, counter, out=counter)
            program.map(unless_full, program.reduce(np.maximum, rivals, [0]), won, out=leader)
    return picks
