"""One signature of a `CompiledModel`: its tensors by name and by position, and running it on buffers."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from ...backends import Array, Shape
from ...schema import SignatureDef, SubGraph, TensorMap, escape_controls
from ..details import Details
from ..interpreter import Interpreter
from .buffers import TensorBuffer

Role: TypeAlias = Literal["inputs", "outputs"]
PLACEHOLDER_KEY = "<placeholder signature>"
HOST_MEMORY = 1  # LiteRT's number for this type of buffer


def placeholder(graph: SubGraph) -> SignatureDef:
    """The signature that LiteRT gives to a model without any."""
    inputs, outputs = (
        [TensorMap(graph.tensors[index].name, index) for index in side]
        for side in (graph.inputs, graph.outputs)
    )
    return SignatureDef(inputs, outputs, PLACEHOLDER_KEY, 0)


class Signature:
    """Positions follow the subgraph's order, as in LiteRT, and not that of the signature's entries."""

    def __init__(self, interpreter: Interpreter, definition: SignatureDef) -> None:
        self.key, self._interpreter = definition.signature_key, interpreter
        self._runner = interpreter._runner(definition.subgraph_index)
        self.names: dict[Role, list[str]] = {}
        self.indices: dict[Role, list[int]] = {}
        graph = self._runner.graph.spec
        self._add("inputs", definition.inputs, graph.inputs)
        self._add("outputs", definition.outputs, graph.outputs)

    def summary(self) -> dict[str, list[str]]:
        return {role: list(names) for role, names in self.names.items()}

    def find(self, role: Role, key: int | str) -> int:
        """The index of the tensor at a position, or of a name."""
        names = self.names[role]
        if key not in (names if isinstance(key, str) else range(len(names))):
            raise RuntimeError(
                f"Signature {self.key!r} has the {role} ({escape_controls(', '.join(names))}), not {key!r}"
            )
        return self.indices[role][names.index(key) if isinstance(key, str) else key]

    def details(self, role: Role) -> dict[str, Details]:
        pairs = zip(self.names[role], self.indices[role], strict=True)
        return {name: self._details(role, index) for name, index in pairs}

    def create_buffer(self, role: Role, key: int | str) -> TensorBuffer:
        index = self.find(role, key)
        tensor, shape = self._runner.graph.declared(index), self._shape(role, index)
        self._runner.session.recorder.limits.check_tensor(shape, tensor.dtype.itemsize, tensor)
        return TensorBuffer(
            np.full(shape, b"", object) if tensor.dtype.hasobject else np.zeros(shape, tensor.dtype)
        )

    def create_buffers(self, role: Role) -> list[TensorBuffer]:
        return [self.create_buffer(role, position) for position in range(len(self.names[role]))]

    def requirements(self, role: Role, position: int) -> dict[str, Any]:
        return {
            "buffer_size": self.create_buffer(role, position).array.nbytes,
            "supported_types": [HOST_MEMORY],
        }

    def resize(self, index: int, shape: Sequence[int], strict: bool) -> None:
        with self._interpreter._guard.held():
            self._runner.resize(index, tuple(map(int, shape)), strict)

    def run(
        self, indices: Sequence[int], inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]
    ) -> None:
        """Set some inputs and fill every output. An input's open dimensions follow its buffer's shape."""
        if len(inputs) != len(indices) or len(outputs) != len(self.indices["outputs"]):
            raise RuntimeError(
                f"Signature {self.key!r} needs {len(indices)} input and {len(self.indices['outputs'])} output"
                f" buffers, but got {len(inputs)} and {len(outputs)}"
            )
        arrays: list[Array] = []
        for buffer in inputs:  # plain loops, since on a tiny model a zip costs as much as a layer
            index, array = indices[len(arrays)], buffer.array
            if array.shape != self._runner.shapes.get(index):
                self.resize(index, array.shape, strict=True)
            arrays.append(array)
        for position, result in enumerate(self._runner.call(indices, arrays, self.indices["outputs"], False)):
            outputs[position].write(result)

    def _add(self, role: Role, entries: list[TensorMap], order: Sequence[int]) -> None:
        places = {index: place for place, index in enumerate(dict.fromkeys(order))}
        entries = sorted(entries, key=lambda entry: places.get(entry.tensor_index, len(order)))
        self.names[role] = [entry.name for entry in entries]
        self.indices[role] = [entry.tensor_index for entry in entries]

    def _details(self, role: Role, index: int) -> Details:
        tensor, shape = self._runner.graph.spec.tensors[index], list(self._shape(role, index))
        return {"name": tensor.name, "index": index, "dtype": tensor.type.lower(), "shape": shape}

    def _shape(self, role: Role, index: int) -> Shape:
        if role == "outputs":  # only allocation works out their shapes
            with self._interpreter._guard.held():
                self._runner.allocate()
        return self._runner.shape(index)
