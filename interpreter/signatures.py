"""Running a subgraph by the names of its signature."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ..schema import plain
from .details import Details

if TYPE_CHECKING:
    from .interpreter import Interpreter


class SignatureRunner:
    """Keywords in, a dict out. It resizes and allocates by itself, and shares its interpreter's state."""

    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        signatures = {found.signature_key: found for found in interpreter.model.signature_defs}
        if signature_key not in signatures:
            raise ValueError(f"Invalid signature_key {signature_key!r}: the model has {list(signatures)}")
        names = interpreter._get_full_signature_list()[signature_key]
        self._interpreter, self._key = interpreter, signature_key
        self._inputs, self._outputs = names["inputs"], names["outputs"]
        self._indices = list(self._inputs.values())
        self._runner = interpreter._runner(signatures[signature_key].subgraph_index)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        values, outputs = [], {}
        for name in self._inputs:  # plain loops: up to Python 3.11 a comprehension is a call
            if name in inputs:
                values.append(inputs[name])
        if not len(values) == len(inputs) == len(self._indices):
            wanted, given = (plain(", ".join(names)) for names in (self._inputs, inputs))
            raise ValueError(
                f"Invalid inputs for signature {self._key!r}: it takes ({wanted}), not ({given})"
            )
        self._runner.call(self._indices, values, False)
        for name, index in self._outputs.items():
            outputs[name] = self._runner.read(index)
        return outputs

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._runner.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._runner.details(index) for name, index in self._outputs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._key)
