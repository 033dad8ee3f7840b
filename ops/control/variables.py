"""VAR_HANDLE, READ_VARIABLE and ASSIGN_VARIABLE: state that all subgraphs share by name.

A variable has a home, of the first shape that it is seen with, which generated code reads and writes.
A value of any other shape is kept aside, and read from Python.
"""

from collections.abc import Hashable

import numpy as np

from ...backends import Array, DType, Program, View
from ...schema import ModelError
from ..core.node import Eager, Node
from ..core.registry import register
from ..core.tensor import Tensor

UNASSIGNED, AT_HOME, ASIDE = range(3)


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
        self.place = self.context.state((self.name, "place"), (), np.int32, UNASSIGNED)

    def find(self, part: str) -> View | None:
        state = self.context.resources.get((self.name, part))
        return state.view if state else None

    def home_for(self, tensor: Tensor) -> View | None:
        """The variable's home, if the tensor fits it."""
        home = self.context.state((self.name, "home"), tensor.shape, tensor.dtype)
        if home.dtype != tensor.dtype:
            raise ModelError(f"{tensor} is {tensor.dtype}, but the variable is {home.dtype}")
        return home if home.shape == tensor.shape else None

    def aside(self) -> View:
        """An object scalar that holds an array."""
        return self.context.state((self.name, "aside"), (), np.object_)

    def read(self, dtype: DType) -> Array:
        place, home = self.place.array(), self.find("home")
        if home is None or place == UNASSIGNED:
            raise ModelError("the variable is read before anything is assigned to it")
        if home.dtype != dtype:
            raise ModelError(f"its output is {dtype}, but the variable is {home.dtype}")
        values: Array = home.array() if place == AT_HOME else self.aside().array().item()
        return values


def prepare_handle(node: Node) -> bytes:
    node.define((), np.object_)
    return f"variable {node.options.container!r} {node.options.shared_name!r}".encode()


@register("VAR_HANDLE", prepare_handle, inputs=0)
def eval_handle(node: Node, program: Program, name: bytes) -> None:
    node.output.assign(program, View.of(name, np.object_))


def prepare_read(node: Node) -> tuple[Variable, View]:
    variable, output = Variable(node), node.output
    if output.inferred and (known := variable.find("home")):
        node.define(known.shape, known.dtype)
    elif -1 in output.spec.shape_signature or not (output.shape or output.spec.has_rank):
        raise Eager(lambda _: [variable.read(output.dtype)])
    home = variable.home_for(node.define(output.shape))
    if home is None or variable.find("aside"):
        raise Eager(lambda _: [variable.read(output.dtype)])
    return variable, home


@register("READ_VARIABLE", prepare_read, inputs=1, stateful=True)
def eval_read(node: Node, program: Program, plan: tuple[Variable, View]) -> None:
    variable, home = plan
    message = f"the variable has not been assigned a value of the shape {list(home.shape)} of {node.output}"
    program.check(lambda place: place == AT_HOME, variable.place, message=message)
    program.copy(home, node.output.view)


@register("ASSIGN_VARIABLE", Variable, inputs=2, outputs=0, stateful=True)
def eval_assign(node: Node, program: Program, variable: Variable) -> None:
    value = node.input(1)
    if home := variable.home_for(value):
        program.copy(value.view, home)
    else:
        aside = variable.aside().array().reshape(1)
        program.host(lambda values: aside.__setitem__(0, values.copy()), [value.view], [])
    program.fill(variable.place, AT_HOME if home else ASIDE)
