"""The tables of a model. Each field is annotated with its slot and kind (see fields.py)."""

import dataclasses
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np

from .enums import DTYPES
from .errors import ModelError, escape_controls
from .fields import Field, Options
from .values import decode_values

Integers = tuple[int, ...]


class At(NamedTuple):
    """Where and how a field is stored."""

    slot: int
    kind: str
    required: bool = False


def _no_floats() -> np.ndarray:
    return np.empty(0, np.float32)


@dataclass(eq=False)
class Quantization:
    """real = scale * (code - zero_point), with one pair in all or one for each slice of an axis."""

    scale: Annotated[np.ndarray, At(2, "float[]")] = field(default_factory=_no_floats)
    zero_point: Annotated[np.ndarray, At(3, "long[]")] = field(default_factory=lambda: np.empty(0, np.int64))
    quantized_dimension: Annotated[int, At(6, "int")] = 0
    details: Annotated[Options | None, At(4, "QuantizationDetails")] = None
    min: Annotated[np.ndarray, At(0, "float[]")] = field(default_factory=_no_floats)
    max: Annotated[np.ndarray, At(1, "float[]")] = field(default_factory=_no_floats)


@dataclass(eq=False)
class DimensionMetadata:
    """One axis of a sparse tensor: dense, or compressed into segments and indices (each has `.values`)."""

    format: Annotated[str, At(0, "DimensionType")] = "DENSE"
    dense_size: Annotated[int, At(1, "int")] = 0
    array_segments: Annotated[Options | None, At(2, "SparseIndexVector")] = None
    array_indices: Annotated[Options | None, At(4, "SparseIndexVector")] = None


@dataclass(eq=False)
class Sparsity:
    """Where a sparse tensor's stored values belong."""

    traversal_order: Annotated[Integers, At(0, "[int]")] = ()
    block_map: Annotated[Integers, At(1, "[int]")] = ()
    dim_metadata: Annotated[list[DimensionMetadata], At(2, "[DimensionMetadata]")] = field(
        default_factory=list
    )


@dataclass(eq=False)
class VariantSubType:
    """The elements of a VARIANT tensor."""

    shape: Annotated[Integers, At(0, "[int]")] = ()
    type: Annotated[str, At(1, "TensorType")] = "FLOAT32"
    has_rank: Annotated[bool, At(2, "bool")] = False


@dataclass(eq=False)
class Tensor:
    """A tensor's description. In `shape_signature`, -1 marks a dimension that is left open."""

    shape: Annotated[Integers, At(0, "[int]", required=True)] = ()
    type: Annotated[str, At(1, "TensorType")] = "FLOAT32"
    buffer: Annotated[int, At(2, "uint")] = 0
    name: Annotated[str, At(3, "string")] = ""
    quantization: Annotated[Quantization | None, At(4, "Quantization")] = None
    is_variable: Annotated[bool, At(5, "bool")] = False
    sparsity: Annotated[Sparsity | None, At(6, "Sparsity")] = None
    shape_signature: Annotated[Integers, At(7, "[int]")] = ()
    has_rank: Annotated[bool, At(8, "bool")] = False
    variant_tensors: Annotated[list[VariantSubType], At(9, "[VariantSubType]")] = field(default_factory=list)
    external_buffer: Annotated[int, At(10, "uint")] = 0

    @property
    def dtype(self) -> np.dtype:
        """The NumPy type that holds this tensor's values in memory."""
        if self.type not in DTYPES:
            raise ModelError(f"tensor '{escape_controls(self.name)}' has the unknown type {self.type}")
        return DTYPES[self.type]


@dataclass(eq=False)
class OperatorCode:
    """A kind of operator. Loading and saving keep the old one-byte code in step with `builtin_code`."""

    builtin_code: Annotated[str, At(3, "BuiltinOperator")] = "ADD"
    custom_code: Annotated[str, At(1, "string")] = ""
    version: Annotated[int, At(2, "int")] = 1
    deprecated_builtin_code: Annotated[int, At(0, "byte")] = 0


@dataclass(eq=False)
class Operator:
    """One operator of a subgraph. An input of -1 is absent."""

    opcode_index: Annotated[int, At(0, "uint")] = 0
    inputs: Annotated[Integers, At(1, "[int]", required=True)] = ()
    outputs: Annotated[Integers, At(2, "[int]", required=True)] = ()
    options: Annotated[Options | None, At(3, "BuiltinOptions"), At(11, "BuiltinOptions2")] = None
    custom_options: Annotated[bytes, At(5, "bytes")] = b""
    intermediates: Annotated[Integers, At(8, "[int]")] = ()
    custom_options_format: Annotated[str, At(6, "CustomOptionsFormat")] = "FLEXBUFFERS"
    mutating_variable_inputs: Annotated[tuple[bool, ...], At(7, "[bool]")] = ()
    # Loading moves what these two point at into `custom_options`.
    large_custom_options_offset: Annotated[int, At(9, "ulong")] = 0
    large_custom_options_size: Annotated[int, At(10, "ulong")] = 0
    debug_metadata_index: Annotated[int, At(13, "int")] = -1


@dataclass(eq=False)
class SubGraph:
    """Operators in the order that they run, and the tensors that they refer to by index."""

    tensors: Annotated[list[Tensor], At(0, "[Tensor]", required=True)] = field(default_factory=list)
    inputs: Annotated[Integers, At(1, "[int]", required=True)] = ()
    outputs: Annotated[Integers, At(2, "[int]", required=True)] = ()
    operators: Annotated[list[Operator], At(3, "[Operator]", required=True)] = field(default_factory=list)
    name: Annotated[str, At(4, "string")] = ""
    debug_metadata_index: Annotated[int, At(5, "int")] = -1


@dataclass(eq=False)
class Buffer:
    """The bytes of a constant or of a piece of metadata."""

    data: Annotated[bytes | memoryview, At(0, "view")] = b""
    # Loading moves what these two point at into `data`.
    offset: Annotated[int, At(1, "ulong")] = 0
    size: Annotated[int, At(2, "ulong")] = 0


@dataclass(eq=False)
class Metadata:
    """A named buffer."""

    name: Annotated[str, At(0, "string", required=True)] = ""
    buffer: Annotated[int, At(1, "uint")] = 0


@dataclass(eq=False)
class TensorMap:
    """A signature's name for a tensor."""

    name: Annotated[str, At(0, "string", required=True)] = ""
    tensor_index: Annotated[int, At(1, "uint")] = 0


@dataclass(eq=False)
class SignatureDef:
    """A named entry point: a subgraph, with names for its inputs and outputs."""

    inputs: Annotated[list[TensorMap], At(0, "[TensorMap]", required=True)] = field(default_factory=list)
    outputs: Annotated[list[TensorMap], At(1, "[TensorMap]", required=True)] = field(default_factory=list)
    signature_key: Annotated[str, At(2, "string", required=True)] = ""
    subgraph_index: Annotated[int, At(4, "uint")] = 0
    deprecated_tag: Annotated[str, At(3, "string")] = ""


@dataclass(eq=False, repr=False)
class Model:
    """A whole file. Subgraph 0 is the main one, and buffer 0 is empty by convention."""

    version: Annotated[int, At(0, "uint")] = 0
    operator_codes: Annotated[list[OperatorCode], At(1, "[OperatorCode]", required=True)] = field(
        default_factory=list
    )
    subgraphs: Annotated[list[SubGraph], At(2, "[SubGraph]", required=True)] = field(default_factory=list)
    description: Annotated[str, At(3, "string")] = ""
    buffers: Annotated[list[Buffer], At(4, "[Buffer]", required=True)] = field(default_factory=list)
    metadata_buffer: Annotated[Integers, At(5, "[int]")] = ()
    metadata: Annotated[list[Metadata], At(6, "[Metadata]")] = field(default_factory=list)
    signature_defs: Annotated[list[SignatureDef], At(7, "[SignatureDef]")] = field(default_factory=list)
    appendix: bytes = b""  # what follows the flatbuffer: a zip of associated files, such as labels
    unread: dict[str, str] = field(default_factory=dict)  # parts of the file that the reader skipped

    def operator_name(self, operator: Operator) -> str:
        """A builtin's name, like "CONV_2D", or a custom operator's own."""
        code = self.operator_codes[operator.opcode_index]
        return code.custom_code if code.builtin_code == "CUSTOM" else code.builtin_code

    def constant(self, tensor: Tensor) -> np.ndarray | None:
        """A tensor's stored values, read-only, or None if it has none. A sparse tensor's come flat."""
        data = self.buffers[tensor.buffer].data
        if not len(data):
            return None
        try:
            return decode_values(data, tensor.type, None if tensor.sparsity else tensor.shape)
        except ModelError as error:
            raise ModelError(f"tensor '{escape_controls(tensor.name)}' {error}") from None

    def metadata_bytes(self, name: str) -> bytes | None:
        """The metadata of that name, if there is any."""
        found = (bytes(self.buffers[entry.buffer].data) for entry in self.metadata if entry.name == name)
        return next(found, None)

    def __getstate__(self) -> dict[str, Any]:
        """Views cannot be pickled or copied, so each becomes bytes, once however many buffers share it."""
        views = {id(buffer.data): buffer.data for buffer in self.buffers}
        copies = {key: bytes(view) for key, view in views.items()}
        return vars(self) | {"buffers": [Buffer(copies[id(buffer.data)]) for buffer in self.buffers]}

    def __repr__(self) -> str:
        operators = sum(len(subgraph.operators) for subgraph in self.subgraphs)
        return f"<Model of {operators} operators in {len(self.subgraphs)} subgraphs>"


TABLES: dict[str, Any] = {
    table.__name__: table
    for table in (
        *(Model, OperatorCode, SubGraph, Operator, Buffer, Metadata, SignatureDef, TensorMap),
        *(Tensor, Quantization, Sparsity, DimensionMetadata, VariantSubType),
    )
}
TABLE_FIELDS = {
    name: [
        Field(declared.name, at.slot, at.kind, declared.default, at.required)
        for declared in dataclasses.fields(table)
        for at in getattr(declared.type, "__metadata__", ())
    ]
    for name, table in TABLES.items()
}
