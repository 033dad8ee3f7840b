"""The repairs in the order in which they are tried, and the loop that applies them."""

from collections import Counter
from dataclasses import replace
from typing import Literal

from ....schema import Model
from ..check import MicroReport, check_micro
from . import constants, elementwise, interface, layers, movement, patterns, tables
from .faults import Repair, diagnose

REPAIRS: dict[Repair, str] = {
    constants.close_open_dimensions: "fixed the open dimensions at their stored sizes",
    constants.store_shapes: "stored the shapes that the operators compute",
    constants.fold_constants: "computed constants ahead of time",
    constants.drop_dead_operators: "dropped operators whose results are not used",
    constants.densify: "stored sparse weights in full",
    constants.narrow_indices: "stored int64 indices as int32",
    interface.narrow_arg_max: "made the results of ARG_MAX and ARG_MIN int32 instead of int64",
    patterns.dilate_convolutions: "wrote convolutions over batched blocks as dilated ones",
    patterns.resize_upsampling: "wrote upsampling as a resize",
    patterns.update_lists: "wrote a loop's results in place",
    tables.look_up: "looked up functions of 8-bit data in tables",
    elementwise.separate_activation: "made fused activations operators of their own",
    elementwise.bound_by_extremes: "wrote activations as a maximum and a minimum",
    elementwise.expand_gelu: "wrote GELU in terms of TANH",
    elementwise.expand_power: "wrote powers as products",
    elementwise.select_v2: "used the newer form of SELECT",
    elementwise.select_by_arithmetic: "chose between int32 values by multiplying them",
    elementwise.dequantize_bytes: "wrote a CAST of uint8 as a DEQUANTIZE",
    elementwise.any_as_all: "wrote REDUCE_ANY in terms of REDUCE_ALL",
    elementwise.merge_axes: "merged the axes of elementwise operators",
    elementwise.saturate_sum: "kept a sum from overflowing",
    layers.complete_lstm_inputs: "completed the lists of old LSTMs' inputs",
    layers.add_bias: "added biases of zeros",
    layers.rescale_bias: "gave biases the scale of their sums",
    layers.flatten_rows: "gave dense layers two dimensions",
    layers.flatten_batches: "gave matrix products one batch axis",
    layers.dense_as_convolution: "ran int16 dense layers as 1x1 convolutions",
    layers.split_groups: "ran each group of a convolution by itself",
    layers.builtin_transpose_conv: "used the builtin form of MediaPipe's transposed convolution",
    layers.transpose_conv_as_convolution: "ran transposed convolutions as ordinary ones",
    movement.convert_scales: "converted scales before operators that only move codes",
    movement.pad_before_batching: "padded before SPACE_TO_BATCH_ND",
    movement.nest_concatenation: "concatenated in several steps",
    movement.unpack_as_slices: "unpacked booleans by slicing",
    movement.tile_by_axis: "tiled by broadcasting",
    movement.pad_by_axis: "padded an axis at a time",
    movement.slice_by_axis: "sliced an axis at a time",
    movement.transpose_by_axis: "transposed an axis at a time",
    movement.move_as_floats: "moved int16 or boolean data as float32, which holds it exactly",
    movement.compare_as_floats: "compared int16 data as float32, which holds it exactly",
}
MAX_STEPS = 200  # far more than any model needs: a step repairs all the faults of one kind


def repair(model: Model) -> tuple[Model, list[str]]:
    """The repaired model and a line for each kind of change. If there are none, it is the same model."""
    current = replace(model)  # a new object, so that no earlier diagnosis is taken for its own
    changes: dict[Repair, Counter[str]] = {}
    try:
        if any(node.error for graph in diagnose(current).nodes for node in graph):
            return model, []  # what minirt cannot run, it cannot verify
        for _ in range(MAX_STEPS):
            # One repair may leave work for any other, so each step starts from the top of the list.
            steps = ((each, result) for each in REPAIRS if (result := each(current)) is not current)
            if not (step := next(steps, None)):
                break
            applied, result = step
            changes.setdefault(applied, Counter()).update(_operator_counts(result))
            changes[applied].subtract(_operator_counts(current))
            current = result
    finally:
        diagnose.cache_clear()
    if changes.keys() <= {constants.close_open_dimensions}:  # TFLite Micro never reads which are open
        return model, []
    return current, [REPAIRS[each] + _describe(counts) for each, counts in changes.items()]


def mended_share(model: Model, report: MicroReport) -> Literal["all", "some"] | None:
    """How many of the findings in a model's report the repairs would mend, if any."""
    left = check_micro(repair(model)[0]).fault_count if report.fault_count else 0
    return None if left >= report.fault_count else "some" if left else "all"


def _operator_counts(model: Model) -> Counter[str]:
    return Counter(model.operator_name(operator) for graph in model.subgraphs for operator in graph.operators)


def _describe(counts: Counter[str]) -> str:
    removed_first = sorted(counts, key=counts.__getitem__)
    listed = ", ".join(f"{counts[name]:+} {name}" for name in removed_first if counts[name])
    return f" ({listed})" if listed else ""
