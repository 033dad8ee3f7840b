"""Runs of operators that the converter writes for a single layer, and that one operator can replace."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ....models import Builder
from ....models.replace import Build, Positions
from ....models.values import TensorRef
from ....ops.control.tensor_list import list_writes
from ....ops.numerics.window import Window
from ....schema import Model, Options
from ...graph.prepared import PreparedNode
from ..operands import coding, integers
from .faults import Rebuilt, diagnose, keywords_like, replacing, reshape

MAX_CHAIN = 12  # operators; Keras writes six for one upsampling


def _chain(nodes: Sequence[PreparedNode], start: int, names: str) -> list[int]:
    """From `start` on: reshapes and operators of these names, each the only reader of the one before."""
    chain = [start]
    while len(chain) < MAX_CHAIN and (index := nodes[chain[-1]].writes[0]) not in nodes[start].graph.outputs:
        readers = [position for position in range(chain[-1], len(nodes)) if index in nodes[position].reads]
        if len(readers) != 1 or not _is_link(nodes[readers[0]], names) or nodes[readers[0]].data != index:
            break
        chain += readers
    return chain


def _is_link(node: PreparedNode, names: str) -> bool:
    keeps_codes = bool(node.registration.weights) or coding(node.input(0)) == coding(node.output)
    is_wanted = node.name in names.split() or node.registration.role == "reshape"
    return bool(node.prepared) and keeps_codes and is_wanted


@replacing
def dilate_convolutions(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
    """Keras writes a dilated convolution as SPACE_TO_BATCH_ND, a plain one, and BATCH_TO_SPACE_ND."""
    nodes = diagnose(model).nodes[number]
    for start, first in enumerate(nodes):
        if first.name != "SPACE_TO_BATCH_ND" or not _is_link(first, first.name):
            continue
        chain = _chain(nodes, start, "CONV_2D DEPTHWISE_CONV_2D BATCH_TO_SPACE_ND")
        steps = [at for at in chain[1:] if nodes[at].registration.role != "reshape"][:2]
        if [nodes[at].name == "BATCH_TO_SPACE_ND" for at in steps] != [False, True]:
            continue
        if window := _dilated_window(model, first, nodes[steps[0]], nodes[steps[1]]):
            build = partial(_dilated, nodes[steps[0]], window, nodes[steps[1]].output.shape)
            yield tuple(at for at in chain if at <= steps[1]), build


def _dilated_window(
    model: Model, first: PreparedNode, layer: PreparedNode, last: PreparedNode
) -> Window | None:
    """The window that does the work of all three operators, if one can."""
    block, size = integers(model, first.input(1)), layer.input(1).shape[1:3]
    paddings, crops = (np.reshape(integers(model, node.input(2)), (-1, 2)) for node in (first, last))
    factors = ["stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"]
    # A hybrid layer quantizes each picture of its batch by itself, so its answers depend on the blocks.
    if layer.input(0).type == "FLOAT32" != layer.input(1).type:
        return None
    is_plain = layer.option("padding") == "VALID" and all(layer.option(name) == 1 for name in factors)
    is_undone = block == integers(model, last.input(1)) and len(block) == len(paddings) == len(crops)
    if not (is_plain and is_undone):
        return None
    # A 1-D convolution runs on a picture of one row, or of one column.
    for axes in {1: ([1], [0]), 2: ([0, 1],)}.get(len(block), ()):
        views = [(layer.input(0).shape, first.output.shape), (layer.output.shape, last.input(0).shape)]
        fits = all(tuple(picture[at] for at in (0, *np.add(axes, 1), 3)) == shape for picture, shape in views)
        if fits and (paddings >= crops).all():
            dilations, margins = np.ones(2, int), np.zeros((2, 2), int)
            dilations[axes], margins[axes] = block, paddings - crops
            return Window(size, None, dilations.tolist(), "EXPLICIT", [(a, b) for a, b in margins.tolist()])
    return None


def _dilated(
    layer: PreparedNode, window: Window, shape: Sequence[int], b: Builder, x: TensorRef, *_: TensorRef
) -> TensorRef:
    if len(x.shape) == 3:
        x = b.expand_dims(x, 1 if layer.input(0).shape[1] == 1 == window.dilations[0] else 2)
    if not (padding := window.builtin_padding(x.shape[1:3])):
        x, padding = b.pad(x, [(0, 0), *window.explicit, (0, 0)]), "VALID"
    assert layer.operator.options
    fields = layer.operator.options.fields | {"padding": padding}
    fields["dilation_h_factor"], fields["dilation_w_factor"] = window.dilations
    parameters = [b.tensor(index) for index in layer.reads[1:]]
    options = Options(layer.operator.options.table, **fields)
    return reshape(b, b.op(layer.name, x, *parameters, options=options, **keywords_like(layer.output)), shape)


@replacing
def resize_upsampling(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
    """Keras writes UpSampling2D as reshapes and TILEs. Running those on cell numbers shows what they do."""
    nodes, done = diagnose(model).nodes[number], set[int]()
    if not any(node.name == "TILE" for node in nodes):
        return
    for start, first in enumerate(nodes):
        x = first.input(0)
        if start in done or len(x.shape) != 4 or x.type not in ("FLOAT32", "INT8", "INT16") or 0 in x.shape:
            continue
        chain = _chain(nodes, start, "TILE") if _is_link(first, "TILE") else []
        cells = moved = np.arange(np.prod(x.shape), dtype=np.int32).reshape(x.shape)
        found = None
        for length, node in enumerate((nodes[at] for at in chain), 1):
            if node.name == "TILE":
                moved = np.tile(moved, np.floor_divide(node.output.shape, moved.shape))
            moved = moved.reshape(node.output.shape)
            if moved.ndim == 4 and moved.size > cells.size:
                down, across = np.floor_divide(moved.shape[1:3], cells.shape[1:3])
                if np.array_equal(moved, cells.repeat(down, 1).repeat(across, 2)):
                    found = tuple(chain[:length]), partial(_resized, moved.shape[1:3])
        if found:
            done.update(found[0])
            yield found


def _resized(size: Sequence[int], b: Builder, x: TensorRef, *_: TensorRef) -> Rebuilt:
    # Sampling the middle of each pixel leaves no doubt about which way a position rounds.
    return b.resize_nearest_neighbor(x, list(size), half_pixel_centers=True)


@replacing
def update_lists(model: Model, number: int) -> Iterator[tuple[Positions, Build]]:
    """A converted RNN stores each step's result by joining slices whose sizes change from step to step."""
    operators = model.subgraphs[number].operators
    positions = list(list_writes(model, model.subgraphs[number]))
    for head, tail, join in zip(positions[::3], positions[1::3], positions[2::3], strict=True):
        items, _, head_size = operators[head].inputs
        yield (head, tail, join), partial(_updated, items, operators[join].inputs[1], head_size)


def _updated(items: int, item: int, head_size: int, b: Builder, *_: TensorRef) -> Rebuilt:
    """The size of the slice before the item is [step, -1, ...]."""
    whole, part = b.tensor(items), b.tensor(item)
    if part.shape != (1, *whole.shape[1:]):
        return None
    return b.dynamic_update_slice(whole, part, b.maximum(b.tensor(head_size), 0))
