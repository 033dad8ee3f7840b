"""Running a subgraph by the names of its signature."""

from typing import Any, Protocol

from ..schema import Model, SignatureDef, escape_controls
from .details import Details
from .runner import Runner


class Owner(Protocol):
    """What a signature runner needs of its interpreter."""

    model: Model

    def _runner(self, subgraph: int) -> Runner: ...


def tensors_by_name(signature: SignatureDef) -> dict[str, dict[str, int]]:
    roles = {"inputs": signature.inputs, "outputs": signature.outputs}
    return {role: dict(sorted((x.name, x.tensor_index) for x in entries)) for role, entries in roles.items()}


class SignatureRunner:
    """Keywords in, a dict out. It resizes and allocates by itself, and shares its interpreter's state."""

    def __init__(self, interpreter: Owner, signature_key: str | None = None) -> None:
        signatures = {found.signature_key: found for found in interpreter.model.signature_defs}
        if signature_key is None or signature_key not in signatures:
            raise ValueError(f"Invalid signature_key {signature_key!r}: the model has {list(signatures)}")
        names = tensors_by_name(signatures[signature_key])
        self._interpreter, self._key = interpreter, signature_key
        self._inputs, self._outputs = names["inputs"], names["outputs"]
        self._indices = list(self._inputs.values())
        self._subgraph_index = signatures[signature_key].subgraph_index  # LiteRT's name, which scripts read
        self._runner = interpreter._runner(self._subgraph_index)

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        values = []
        for name in self._inputs:  # plain loops: up to Python 3.11 a comprehension is a call
            if name in inputs:
                values.append(inputs[name])
        if not len(values) == len(inputs) == len(self._indices):
            wanted, given = (escape_controls(", ".join(names)) for names in (self._inputs, inputs))
            raise ValueError(
                f"Invalid inputs for signature {self._key!r}: it takes ({wanted}), not ({given})"
            )
        outputs = self._runner.call(self._indices, values, self._outputs.values(), False)
        return dict(zip(self._outputs, outputs, strict=False))

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._runner.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._runner.details(index) for name, index in self._outputs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return SignatureRunner, (self._interpreter, self._key)
