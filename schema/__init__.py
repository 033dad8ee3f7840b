"""The .tflite file format: reading, checking and writing a `Model`. No other package uses flatbuffers."""

from .archive import associated_files
from .enums import BUILTIN_CODES, DTYPES, ENUMS, PACKED_BITS, type_name
from .errors import ModelError, escape_controls
from .fields import OPTIONS_TABLES, Options, fused_activation
from .files import SCHEMA_VERSION, Source, dump, load, save, write_atomically
from .flexbuffer import read_flexbuffer, write_flexbuffer
from .memory_plan import PLAN_METADATA, stored_plan
from .tables import (
    Buffer,
    DimensionMetadata,
    Metadata,
    Model,
    Operator,
    OperatorCode,
    Quantization,
    SignatureDef,
    Sparsity,
    SubGraph,
    Tensor,
    TensorMap,
)
from .validation import called_subgraphs, validate
from .values import MAX_RANK, encode_values, stored_size

__all__ = [
    "BUILTIN_CODES",
    "DTYPES",
    "ENUMS",
    "MAX_RANK",
    "OPTIONS_TABLES",
    "PACKED_BITS",
    "PLAN_METADATA",
    "SCHEMA_VERSION",
    "Buffer",
    "DimensionMetadata",
    "Metadata",
    "Model",
    "ModelError",
    "Operator",
    "OperatorCode",
    "Options",
    "Quantization",
    "SignatureDef",
    "Source",
    "Sparsity",
    "SubGraph",
    "Tensor",
    "TensorMap",
    "associated_files",
    "called_subgraphs",
    "dump",
    "encode_values",
    "escape_controls",
    "fused_activation",
    "load",
    "read_flexbuffer",
    "save",
    "stored_plan",
    "stored_size",
    "type_name",
    "validate",
    "write_atomically",
    "write_flexbuffer",
]
