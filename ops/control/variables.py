"""VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE: state that all subgraphs share by name.

A variable has a fixed buffer, of the first shape that it is seen with, which generated code reads and writes.
A value of any other shape is kept as a Python object, and read by a Python step.
Quantized values are kept in the scale of the model's first read of them, and converted for any other.
"""

from collections.abc import Hashable

import numpy as np

from ...backends import Array, DType, Formula, Program, View
from ...schema import Model, ModelError, Options
from ..core.node import Eager, Node
from ..core.registry import REGISTRY, quantized, register
from ..core.tensor import Tensor
from ..numerics.common_scale import SATURATING_RATIO, CommonScale, same_codes

UNASSIGNED, IN_BUFFER, IN_OBJECT = range(3)


def resource(node: Node) -> Hashable:
    """The name of the resource that the first input stands for."""
    handle = node.input(0)
    node.expect(handle, np.object_, np.int32)
    node.require(handle.size == 1, f"{handle} has {handle.size} values, but a resource's handle is one")
    name: Hashable = node.value(handle).item()
    return name


def _name(options: Options) -> bytes:
    return f"variable {options.container!r} {options.shared_name!r}".encode()


def _first_read(model: Model, name: Hashable) -> Tensor | None:
    """The output of the first operator that reads the variable, through a handle of its own subgraph."""
    for graph in model.subgraphs:
        handles: set[int] = set()
        for operator in graph.operators:
            kind, options = model.operator_name(operator), operator.options
            if kind == "VAR_HANDLE" and _name(REGISTRY[kind].read_options(options)) == name:
                handles.update(operator.outputs)
            elif kind == "READ_VARIABLE" and operator.outputs and handles.intersection(operator.inputs):
                return Tensor.declared(graph.tensors[operator.outputs[0]], operator.outputs[0])
    return None


def _conversion(node: Node, tensor: Tensor, is_read: bool) -> Formula | None:
    """From the variable's codes to the tensor's, or the other way. None if they are the same."""
    kept = _first_read(node.context.model, resource(node)) if tensor.holds_codes else None
    if kept is None or kept.dtype != tensor.dtype or not kept.holds_codes:
        return None
    source, target = (kept, tensor) if is_read else (tensor, kept)
    same_scales = np.array_equal(kept.scales, tensor.scales)
    if (same_scales and np.array_equal(kept.zero_points, tensor.zero_points)) or same_codes(source, target):
        return None
    is_zeros = source.is_constant and (source.view.array() == source.zero_point).all()
    if is_zeros and source.zero_point == target.zero_point:
        return None  # an initial value of zeros often has a scale of its own, which changes nothing
    node.departs("copies a variable's codes, though it is read and assigned with different scales")
    common = CommonScale([target], [source], 1, SATURATING_RATIO)
    widen, narrow = common.widener(source), common.narrower(target)
    return lambda code: narrow(widen(code)).astype(target.dtype)


class Variable:
    def __init__(self, node: Node) -> None:
        self.context, self.name = node.context, resource(node)
        self.convert = _conversion(node, node.output if node.outputs else node.input(1), bool(node.outputs))
        self.location = self.context.state((self.name, "location"), (), np.int32, UNASSIGNED)

    def find(self, part: str) -> View | None:
        state = self.context.resources.get((self.name, part))
        return state.view if state else None

    def buffer_for(self, tensor: Tensor) -> View | None:
        """The variable's fixed buffer, if the tensor fits it."""
        buffer = self.context.state((self.name, "buffer"), tensor.shape, tensor.dtype)
        if buffer.dtype != tensor.dtype:
            raise ModelError(f"{tensor} is {tensor.dtype}, but the variable is {buffer.dtype}")
        return buffer if buffer.shape == tensor.shape else None

    def holder(self) -> View:
        """An object scalar that holds an array."""
        return self.context.state((self.name, "holder"), (), np.object_)

    def read(self, dtype: DType) -> Array:
        location, buffer = self.location.array(), self.find("buffer")
        if buffer is None or location == UNASSIGNED:
            raise ModelError("the variable is read before anything is assigned to it")
        if buffer.dtype != dtype:
            raise ModelError(f"its output is {dtype}, but the variable is {buffer.dtype}")
        values: Array = buffer.array() if location == IN_BUFFER else self.holder().array().item()
        return self.convert(values) if self.convert else values


def prepare_handle(node: Node) -> bytes:
    node.define((), np.object_)
    return _name(node.options)


@register("VAR_HANDLE", prepare_handle, inputs=0, output_types=("RESOURCE",))
def eval_handle(node: Node, program: Program, name: bytes) -> None:
    node.output.assign(program, View.of(name, np.object_))


def prepare_read(node: Node) -> tuple[Variable, View]:
    variable, output = Variable(node), node.output
    if output.inferred and (known := variable.find("buffer")):
        node.define(known.shape, known.dtype)
    elif -1 in output.spec.shape_signature or not (output.shape or output.spec.has_rank):
        raise Eager(lambda _: [variable.read(output.dtype)])
    buffer = variable.buffer_for(node.define(output.shape))
    if buffer is None or variable.find("holder"):
        raise Eager(lambda _: [variable.read(output.dtype)])
    return variable, buffer


@register("READ_VARIABLE", prepare_read, inputs=1, stateful=True, data=(), type_versions=quantized(1, 1))
def eval_read(node: Node, program: Program, plan: tuple[Variable, View]) -> None:
    variable, buffer = plan
    message = f"the variable has not been assigned a value of the shape {list(buffer.shape)} of {node.output}"
    program.check(lambda location: location == IN_BUFFER, variable.location, message=message)
    program.copy(program.map(variable.convert, buffer) if variable.convert else buffer, node.output.view)


@register("ASSIGN_VARIABLE", Variable, inputs=2, outputs=0, stateful=True, type_versions=quantized(1, 1))
def eval_assign(node: Node, program: Program, variable: Variable) -> None:
    value = node.input(1)
    codes = program.map(variable.convert, value.view) if variable.convert else value.view
    if buffer := variable.buffer_for(value):
        program.copy(codes, buffer)
    else:
        holder = variable.holder().array().reshape(1)
        program.host(lambda values: holder.__setitem__(0, values.copy()), [codes], [])
    program.fill(variable.location, IN_BUFFER if buffer else IN_OBJECT)
