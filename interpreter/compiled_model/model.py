"""`CompiledModel`: LiteRT's methods, each handed on to a signature."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ...backends import OperatorError
from ...schema import ModelError
from ..details import Details
from ..interpreter import Interpreter
from .buffers import TensorBuffer
from .options import Closable, Environment, HardwareAccelerator, Options
from .signature import Signature, placeholder


class CompiledModel(Closable):
    """Runs a model's signatures on tensor buffers. Make one with `from_file` or `from_buffer`.

    Both pass further keywords, such as `backend` and `limits`, to `Interpreter`.
    """

    def __init__(self, interpreter: Interpreter, environment: Environment | None = None) -> None:
        model = interpreter.model
        definitions = model.signature_defs or [placeholder(model.subgraphs[0])]
        self.environment = environment or Environment.create()
        self._signatures = [Signature(interpreter, definition) for definition in definitions]
        self._positions = {signature.key: position for position, signature in enumerate(self._signatures)}
        self._positions.setdefault("", 0)
        subgraphs = {definition.subgraph_index for definition in definitions}
        self._operator_counts = [len(model.subgraphs[index].operators) for index in subgraphs]

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **keywords: Any,
    ) -> Self:
        return cls(_open(hardware_accel, options, model_path=model_path, **keywords), environment)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **keywords: Any,
    ) -> Self:
        return cls(_open(hardware_accel, options, model_content=model_data, **keywords), environment)

    def close(self) -> None:
        self._signatures = []

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {signature.key: signature.summary() for signature in self._signatures}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        signature = self._at(index)
        return {"key": signature.key, **signature.summary()}

    def get_signature_index(self, key: str) -> int:
        """-1 if there is no such signature. The empty key names the first."""
        return self._positions.get(key, -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Details]:
        return self._named(signature_key).details("inputs")

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Details]:
        return self._named(signature_key).details("outputs")

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        return self._at(signature_index).requirements("inputs", input_index)

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        return self._at(signature_index).requirements("outputs", output_index)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return self._at(signature_index).create_buffers("inputs")

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return self._at(signature_index).create_buffers("outputs")

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        return self._named(signature_key).create_buffer("inputs", input_name)

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        return self._named(signature_key).create_buffer("outputs", output_name)

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """With `strict`, only dimensions that the model leaves open may change."""
        signature = self._at(signature_index)
        signature.resize(signature.find("inputs", input_index), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        try:
            signature = self._named(signature_key)
            index = signature.find("inputs", input_name)
        except RuntimeError as error:  # LiteRT reports an unknown name differently in this one method
            raise ValueError(str(error)) from None
        signature.resize(index, dims, strict)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        signature = self._at(signature_index)
        signature.run(signature.indices["inputs"], input_buffers, output_buffers)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        """An input that is left out keeps its last value. Every output needs a buffer."""
        signature = self._named(signature_key)
        indices = [signature.find("inputs", name) for name in input_map]
        try:
            outputs = [output_map[name] for name in signature.names["outputs"]]
        except KeyError as error:
            raise RuntimeError(f"Signature {signature.key!r} needs a buffer for its output {error}") from None
        signature.run(indices, list(input_map.values()), outputs)

    def is_fully_accelerated(self) -> bool:
        """True, since LiteRT counts the CPU as an accelerator."""
        return True

    def is_non_cpu_fully_accelerated(self) -> bool:
        return False

    def get_delegation_metrics(self) -> dict[str, Any]:
        """The CPU has every operator, in one partition for each subgraph of a signature."""
        cpu = {
            "accelerator_name": "CpuAccelerator",
            "hardware_type": HardwareAccelerator.CPU.value,
            "delegated_node_count": sum(self._operator_counts),
            "partition_count": len(self._operator_counts),
        }
        return {"total_node_count": sum(self._operator_counts), "accelerators": [cpu]}

    def _at(self, index: int) -> Signature:
        if 0 <= index < len(self._signatures):
            return self._signatures[index]
        if not self._signatures:
            raise RuntimeError("This CompiledModel has been closed")
        raise RuntimeError(f"Signature index {index} is out of range: there are {len(self._signatures)}")

    def _named(self, key: str) -> Signature:
        if key not in self._positions:
            raise RuntimeError(
                f"Signature {key!r} not found: the model has {list(self.get_signature_list())}"
            )
        return self._at(self._positions[key])


def _open(accelerators: HardwareAccelerator | None, options: Options | None, **keywords: Any) -> Interpreter:
    if options is not None and accelerators is not None:
        raise ValueError("Pass either options or hardware_accel, not both")
    options = options or Options(accelerators or HardwareAccelerator.CPU)
    if not options.hardware_accelerators & HardwareAccelerator.CPU:
        raise RuntimeError("minirt runs on the CPU; add HardwareAccelerator.CPU to the accelerators")
    threads = options.cpu_options.num_threads
    try:
        return Interpreter(num_threads=threads if threads > 0 else None, **keywords)
    except ModelError as error:  # an OperatorError is also the RuntimeError that scripts catch
        raise OperatorError(str(error)) from None
