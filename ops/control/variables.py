"""VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE: state that all subgraphs share by name.

A variable has a fixed buffer, of the first shape that it is seen with, which generated code reads and writes.
A value of any other shape is kept as a Python object, and read by a Python step.
"""

from collections.abc import Hashable

import numpy as np

from ...backends import Array, DType, Program, View
from ...schema import ModelError
from ..core.node import Eager, Node
from ..core.registry import quantized, register
from ..core.tensor import Tensor

UNASSIGNED, IN_BUFFER, IN_OBJECT = range(3)


def resource(node: Node) -> Hashable:
    """The name of the resource that the first input stands for."""
    handle = node.input(0)
    node.expect(handle, np.object_, np.int32)
    node.require(handle.size == 1, f"{handle} has {handle.size} values, but a resource's handle is one")
    name: Hashable = node.value(handle).item()
    return name


class Variable:
    def __init__(self, node: Node) -> None:
        self.context, self.name = node.context, resource(node)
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
        return values


def prepare_handle(node: Node) -> bytes:
    node.define((), np.object_)
    return f"variable {node.options.container!r} {node.options.shared_name!r}".encode()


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
    program.copy(buffer, node.output.view)


@register("ASSIGN_VARIABLE", Variable, inputs=2, outputs=0, stateful=True, type_versions=quantized(1, 1))
def eval_assign(node: Node, program: Program, variable: Variable) -> None:
    value = node.input(1)
    if buffer := variable.buffer_for(value):
        program.copy(value.view, buffer)
    else:
        holder = variable.holder().array().reshape(1)
        program.host(lambda values: holder.__setitem__(0, values.copy()), [value.view], [])
    program.fill(variable.location, IN_BUFFER if buffer else IN_OBJECT)
