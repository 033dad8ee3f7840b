"""A model's inputs and outputs as users meet them: names, shapes, and conversion of real values to codes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from ...backends import Shape
from ...ops.numerics.quantization import dequantize, quantize
from ...schema import Model, ModelError, Tensor, escape_controls
from ...schema.metadata import TensorMetadata, tensor_metadata

Shapes = Sequence[int] | Sequence[Sequence[int]] | Mapping[str | int, Sequence[int]]
"""The shape of the only input, the inputs' shapes in order, or shapes by an input's name or position."""


@dataclass(frozen=True, eq=False)
class Port:
    """One input or output."""

    model: Model
    subgraph: int
    index: int  # of the tensor
    name: str
    aliases: frozenset[str]  # the tensor's own name, and those that signatures give it

    @cached_property
    def tensor(self) -> Tensor:
        return self.model.subgraphs[self.subgraph].tensors[self.index]

    @cached_property
    def metadata(self) -> TensorMetadata:
        return tensor_metadata(self.model, self.subgraph, self.index)

    @cached_property
    def dtype(self) -> np.dtype:
        return self.tensor.dtype

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def open_shape(self) -> Shape:
        """The shape, with -1 where the model leaves a dimension open."""
        signature = self.tensor.shape_signature
        return signature if len(signature) == len(self.shape) else self.shape

    @cached_property
    def quantization(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Scales and zero points that broadcast against the tensor, if it holds codes."""
        stored = self.tensor.quantization
        if stored is None or not stored.scale.any() or self.dtype.kind not in "iu":
            return None
        zero_point = np.resize(stored.zero_point, stored.scale.shape)
        later_axes = len(self.shape) - stored.quantized_dimension - 1
        shape = (-1,) + (1,) * later_axes if stored.scale.size > 1 else ()
        return stored.scale.reshape(shape), zero_point.reshape(shape)

    @property
    def is_real(self) -> bool:
        """Whether it holds real numbers, as floats or as codes."""
        return self.dtype.kind == "f" or self.quantization is not None

    @cached_property
    def real_range(self) -> tuple[float, float]:
        """The real values of an integer tensor's lowest and highest codes."""
        low, high = self._real_ends
        return float(low.min()), float(high.max())

    @cached_property
    def _real_ends(self) -> list[np.ndarray]:
        (scale, zero_point), limits = self.quantization or (np.ones(1), np.zeros(1)), np.iinfo(self.dtype)
        return [scale * (code - zero_point.astype(float)) for code in (limits.min, limits.max)]

    def __str__(self) -> str:
        return f"input '{self.name}' ({self.tensor.type.lower()} {list(self.open_shape)})"

    def fit(self, data: np.ndarray) -> np.ndarray:
        """Give `data` this input's shape, by adding, merging or splitting axes. Open ones follow the data."""
        wanted = self.open_shape
        padded = (1,) * (len(wanted) - data.ndim) + data.shape
        matches = all(want in (-1, size) for want, size in zip(wanted, padded, strict=False))
        if padded == self.shape or (matches and len(padded) == len(wanted)):
            return data.reshape(padded)
        fixed = math.prod(size for size in wanted if size != -1)
        if data.size == self.size:
            given, stored = _boundaries(data.shape), _boundaries(self.shape)
            if given <= stored or stored <= given:
                return data.reshape(self.shape)
        elif wanted.count(-1) == 1 and fixed and data.size % fixed == 0:
            fitted = data.reshape(wanted)
            if _boundaries(data.shape) <= _boundaries(fitted.shape):
                return fitted
        whole, row, own = (sorted(long_axes(x)) for x in (data.shape, data.shape[1:], self.shape))
        if own == whole or (own == row and long_axes(data.shape[1:]) != long_axes(self.shape)):
            raise ValueError(
                f"{self} has its axes in another order than data shaped {list(data.shape)}: transpose it"
            )
        if data.size == self.size:
            raise ValueError(f"{self} would scramble the rows of data shaped {list(data.shape)}: reshape it")
        raise ValueError(f"{self} takes {self.size} values, not {data.size} shaped {list(data.shape)}")

    def fits(self, shape: Shape) -> bool:
        """Whether `fit` would take data of this shape."""
        try:
            self.fit(np.broadcast_to(False, shape))
        except ValueError:
            return False
        return True

    def encode(self, values: np.ndarray, notes: list[str], raw: bool = False, slack: int = 0) -> np.ndarray:
        """Turn real values into this tensor's type. Values of that type already are its codes.

        Clipping leaves a warning in `notes`, unless it moves no value by more than `slack` codes.
        """
        kind, given = self.dtype.kind, values.dtype.kind
        if values.dtype == self.dtype:
            return values
        if kind == "O" and given in "SU":
            return (np.char.encode(values) if given == "U" else values).astype(object)
        if given not in {"O": "", "V": "", "c": "biufc"}.get(kind, "biuf"):
            raise ValueError(f"{self} cannot take values of type {values.dtype}")
        if self.quantization and not raw:
            return self._quantize(values, notes, slack)
        with np.errstate(all="ignore"):
            converted = values.astype(self.dtype)
        lost = converted != values if kind in "biu" else np.isfinite(values) & ~np.isfinite(converted)
        if lost.any():
            raise ValueError(f"{self} cannot hold the value {values[lost][0]}")
        return converted

    def _quantize(self, values: np.ndarray, notes: list[str], slack: int) -> np.ndarray:
        assert self.quantization
        scale, zero_point = self.quantization
        if np.isnan(values).any():
            raise ValueError(f"{self} is quantized, so it cannot hold NaN")
        low, high = self._real_ends
        margin = scale * (slack + 0.5)
        if clipped := np.count_nonzero((values <= low - margin) | (values >= high + margin)):
            notes.append(
                f"warning: {clipped} of {values.size} values were clipped to "
                f"{low.min():.4g}..{high.max():.4g}, the range of input '{self.name}'"
            )
        with np.errstate(all="ignore"):
            return np.asarray(quantize(values, scale, zero_point, self.dtype))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The real values that this tensor's contents stand for."""
        return np.asarray(dequantize(codes, *self.quantization)) if self.quantization else codes


def long_axes(shape: Shape) -> Shape:
    """The shape without its axes of size 1."""
    return tuple(size for size in shape if size != 1)


def _boundaries(shape: Shape) -> set[int]:
    """The running products of a shape. Merging axes only removes some, while transposing changes them."""
    return {1, *accumulate(shape, mul)}


def find_ports(model: Model, signature: str | None = None) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs of a signature, or else of the main subgraph."""
    signatures = {entry.signature_key: entry for entry in model.signature_defs}
    if signature is not None and signature not in signatures:
        raise ValueError(f"the model has no signature '{signature}'; it has {list(signatures) or 'none'}")
    subgraph = 0 if signature is None else signatures[signature].subgraph_index
    tensors = model.subgraphs[subgraph].tensors

    def side(which: str) -> list[Port]:
        if signature is None:
            named = [(index, tensors[index].name) for index in getattr(model.subgraphs[0], which)]
        else:
            named = [(entry.tensor_index, entry.name) for entry in getattr(signatures[signature], which)]
        aliases = {index: {name, tensors[index].name} for index, name in named}
        for other in (other for other in signatures.values() if other.subgraph_index == subgraph):
            for entry in getattr(other, which):
                aliases.get(entry.tensor_index, set()).add(entry.name)
        return [Port(model, subgraph, index, name, frozenset(aliases[index])) for index, name in named]

    return side("inputs"), side("outputs")


def unsized_inputs(model: Model, signature: str | None = None) -> list[str]:
    """A sentence for each input that has only a placeholder for a size. An open batch is one sample."""
    return [
        f"the input '{escape_controls(x.name)}' has the open shape {list(x.open_shape)}"
        for x in find_ports(model, signature)[0]
        if (-1, 1) in zip(x.open_shape[1:], x.shape[1:], strict=True)
    ]


def port_named(name: str, ports: Sequence[Port]) -> Port | None:
    matches = [port for port in ports if port.name == name] or [x for x in ports if name in x.aliases]
    return matches[0] if matches else None


def assign_shapes(shapes: Shapes, ports: Sequence[Port]) -> dict[Port, Shape]:
    """The inputs that are given a shape, and those shapes."""
    known = ", ".join(f"'{port.name}'" for port in ports)
    keyed: Mapping[Any, Any] = shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes))
    if any(np.ndim(shape) == 0 for shape in keyed.values()):
        if len(ports) != 1:
            raise ModelError(f"say which input the shape is for: its inputs are {known}")
        keyed = {0: shapes}
    by_position, assigned = {str(at): port for at, port in enumerate(ports)}, {}
    for key, sizes in keyed.items():
        if not (port := port_named(key, ports) or by_position.get(str(key))):
            raise ModelError(f"the model has no input {key!r}: its inputs are {known}")
        if port in assigned:
            raise ModelError(f"{port} is given two shapes")
        if not all(0 < size < 2**31 for size in sizes):
            raise ModelError(f"{port} cannot have the shape {list(sizes)}")
        assigned[port] = tuple(map(int, sizes))
    return assigned
