"""Giving a model's inputs other sizes."""

from dataclasses import replace

import numpy as np

from ....backends import Shape
from ....models import drop_unused, with_batch_size
from ....models.edit import add_constant, editable
from ....schema import Model, ModelError, Options, Tensor, escape_controls
from ...data.ports import Shapes, assign_shapes, find_ports
from ...graph.nodes import StoredNode, nodes
from ...graph.prepared import prepare_nodes, with_computed_shapes


def with_input_shapes(model: Model, shapes: Shapes) -> tuple[Model, list[str]]:
    """The model for inputs of these shapes, and the operators whose stored sizes had to follow them.

    If the model can take the shapes as it is, it answers as it does after `resize_tensor_input`.
    """
    ports = find_ports(model)[0]
    wanted = {ports.index(port): shape for port, shape in assign_shapes(shapes, ports).items()}
    for position, shape in wanted.items():
        x = ports[position]
        if len(shape) != len(x.shape):
            raise ModelError(f"{x} needs {len(x.shape)} sizes, not {list(shape)}")
        if position == 0 and shape[:1] != x.shape[:1] and x.open_shape[:1] != (-1,):
            model = with_batch_size(model, shape[0])  # a fixed batch size is also stored in the reshapes
    result, followers = editable(model), []
    graph = result.subgraphs[0]
    for position, shape in wanted.items():
        index = graph.inputs[position]
        graph.tensors[index] = replace(graph.tensors[index], shape=shape, shape_signature=())
    sized = with_computed_shapes(model)
    if _objection(sized, result):
        for position, old in enumerate(nodes(sized, sized.subgraphs[0])):
            if _follow(result, position, old):
                followers.append(old.name)
    if objection := _objection(sized, result):
        raise ModelError(f"the model cannot take that shape, so convert it again at that size: {objection}")
    return drop_unused(result), followers


def _objection(old: Model, new: Model) -> str | None:
    """Why the new model does not work. A reshape to [-1, ...] would hide a misfit by making more samples."""
    prepared = prepare_nodes(new)
    if error := next((node.error for graph in prepared for node in graph if node.error), None):
        return str(error)
    before, after = old.subgraphs[0], with_computed_shapes(new, prepared).subgraphs[0]
    first, batch = before.tensors[before.inputs[0]], after.tensors[after.inputs[0]].shape[:1]
    for was, now in ((before.tensors[index], after.tensors[index]) for index in before.outputs):
        is_batched = len(was.shape) > 1 and was.shape[:1] == first.shape[:1]
        if is_batched and -1 not in first.shape_signature[1:] and now.shape[:1] not in (batch, was.shape[:1]):
            return f"its output '{escape_controls(now.name)}' would have the shape {list(now.shape)}"
    return None


def _follow(model: Model, position: int, old: StoredNode) -> bool:
    """Rewrite, in place, a size that the converter worked out from that of the operator's old input."""
    is_pool = old.registration.window_padding and not old.registration.weights
    is_global_pool = is_pool and old.output.shape[1:3] == (1, 1)
    if not (is_global_pool or old.name in ("RESHAPE", "TRANSPOSE_CONV") or old.registration.role == "resize"):
        return False
    graph, operator = model.subgraphs[0], model.subgraphs[0].operators[position]
    before = old.graph.tensors[old.data].shape
    after = with_computed_shapes(model).subgraphs[0].tensors[old.data].shape
    if after == before:
        return False
    if is_global_pool and operator.options:
        window = {"filter_height": after[1], "filter_width": after[2], "padding": "VALID"}
        operator.options = Options(operator.options.table, **operator.options.fields | window)
        return True
    if (sizes := _followed_sizes(old, before, after)) is None:
        return False
    inputs, at = list(operator.inputs), 0 if old.name == "TRANSPOSE_CONV" else 1
    like = Tensor(type="INT32", name=f"sizes_{position}")
    inputs[at : at + 1] = [add_constant(model, graph, like, np.array(sizes))]
    operator.inputs = tuple(inputs)
    if old.name == "RESHAPE":
        operator.options = None
    return True


def _followed_sizes(old: StoredNode, before: Shape, after: Shape) -> list[int] | None:
    """The sizes that give the new input the treatment that the old one had, if that is clear."""
    result = old.output.shape
    if old.name == "TRANSPOSE_CONV":
        growth = np.subtract(after[1:3], before[1:3]) * (old.option("stride_h"), old.option("stride_w"))
        return [after[0], *(growth + result[1:3]).tolist(), result[3]]
    if old.name != "RESHAPE":
        scaled, rests = np.divmod(np.multiply(result[1:3], after[1:3]), before[1:3])
        return None if rests.any() else scaled.tolist()
    # A reshape is clear if each of its sizes is the product of some neighbouring axes, or a new axis of 1.
    axes, sizes = list(zip(before[1:], after[1:], strict=True)), [after[0]]
    for size in result[1:]:
        was = now = 1
        while was < size and axes:
            was, now = np.multiply((was, now), axes.pop(0)).tolist()
        if was != size:
            return None
        sizes.append(now)
    return sizes if before[:1] == result[:1] else None
