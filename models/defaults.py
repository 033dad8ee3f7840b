"""What the builder fills in, so that an operator can be written in one short line."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..schema import ENUMS, OPTIONS_TABLES, ModelError, Options, type_name
from .values import Value

# Short keywords, and the fields that each stands for. A single number serves every axis.
_SHORT_KEYWORDS = {
    "stride": ("stride_d", "stride_h", "stride_w"),
    "dilation": ("dilation_d_factor", "dilation_h_factor", "dilation_w_factor"),
    "filter": ("filter_height", "filter_width"),
    "activation": ("fused_activation_function",),
}
_OUTPUT_TYPE_FIELDS = ("output_type", "out_type", "out_data_type")

# Where a Python number is data, and takes its neighbours' type, rather than a size or an index.
_ALL_INPUTS_ARE_DATA = """
    ADD ADD_N ATAN2 BITWISE_XOR CONCATENATION DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS
    LESS_EQUAL MAXIMUM MINIMUM MUL NOT_EQUAL PACK POW PRELU RANGE RIGHT_SHIFT SQUARED_DIFFERENCE SUB
"""
_DATA_INPUTS = {
    **dict.fromkeys(_ALL_INPUTS_ARE_DATA.split(), slice(None)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), slice(1, None)),
    "PADV2": slice(0, None, 2),
}

# The real range that the format fixes for an operator's 8-bit output.
_FIXED_RANGES = {
    **{"SOFTMAX": (0, 1), "LOGISTIC": (0, 1), "LOG_SOFTMAX": (-15.9375, 0.0625)},
    **{"TANH": (-1, 1), "L2_NORMALIZATION": (-1, 1)},
}


def data_positions(name: str, count: int) -> range:
    """The inputs of an operator that all have one type."""
    return range(count)[_DATA_INPUTS.get(name, slice(0))]


def as_array(values: Any) -> np.ndarray:
    """An array keeps its type, and Python's numbers take 32 bits."""
    array = np.asarray(values)
    if isinstance(values, np.ndarray | np.generic):
        return array
    if not array.size or (array.dtype.kind == "i" and np.array_equal(array, array.astype(np.int32))):
        return array.astype(np.int32)
    if array.dtype.kind in "SU":
        return np.array(values, object)  # NumPy's own strings lose their trailing zero bytes
    return array.astype({"f": np.float32, "c": np.complex64}.get(array.dtype.kind, array.dtype))


def as_array_like(values: Any, like: Value) -> np.ndarray:
    """Python's numbers in another tensor's type. For a quantized one, floats are real and ints are codes."""
    array = np.asarray(values)
    if array.dtype.kind == "f" and like.quantization:
        scale, zero_point = like.quantization
        array = np.round(array / scale) + zero_point
    with np.errstate(invalid="ignore"):
        cast = array.astype(like.dtype)
    if like.dtype.kind in "iub" and not np.array_equal(cast, array):
        raise ModelError(f"{values} does not fit the type of {like}")
    return cast


def zero_bias(x: Value, weights: Value) -> tuple[np.ndarray, Any]:
    """The values and quantization of a bias that changes nothing."""
    if x.quantization is None:
        return np.zeros(weights.shape[:1], np.float32), None
    scales = x.quantization[0] * weights.trials[0].scales
    return np.zeros(weights.shape[:1], np.int64 if x.dtype == np.int16 else np.int32), (scales, 0)


def make_options(
    table: str, keywords: dict[str, Any], inputs: Sequence[Value | None], outputs: int | None, dtype: Any
) -> Options:
    """An options table from an operator's keywords, with working values for the fields that have none."""
    declared = OPTIONS_TABLES[table]
    shapes = [value.shape if value else () for value in inputs] + [(), ()]
    fields: dict[str, Any] = {
        **dict.fromkeys(_SHORT_KEYWORDS["stride"], 1),
        **dict.fromkeys((*_OUTPUT_TYPE_FIELDS, "idx_out_type"), "INT32"),
        "beta": 1.0,
        "values_count": len(inputs),
        "num_splits": outputs or 1,
    }
    if table == "DepthwiseConv2DOptions" and shapes[0] and shapes[1]:
        fields["depth_multiplier"] = shapes[1][-1] // max(shapes[0][-1], 1)
    if table == "UnpackOptions" and -len(shapes[0]) <= (axis := keywords.get("axis", 0)) < len(shapes[0]):
        fields["num"] = outputs or shapes[0][axis]
    if inputs and inputs[0]:
        fields["in_data_type"] = inputs[0].spec.type
    if dtype is not None and not isinstance(dtype, list):
        fields |= dict.fromkeys(_OUTPUT_TYPE_FIELDS, dtype)
    fields = {name: value for name, value in fields.items() if name in declared}
    for keyword, value in keywords.items():
        names = [name for name in _SHORT_KEYWORDS.get(keyword, ()) if name in declared]
        if names:
            fields |= zip(names, np.broadcast_to(value, len(names)).tolist(), strict=True)
        else:
            fields[keyword] = value
    for name, value in fields.items():
        kind = declared[name].kind if name in declared else ""
        if kind == "TensorType":
            fields[name] = type_name(value)
        elif kind in ENUMS:
            fields[name] = {known.upper(): known for known in ENUMS[kind]}.get(str(value).upper())
            if fields[name] is None:
                raise ModelError(f"{name} is {value!r}, but must be one of {', '.join(ENUMS[kind])}")
    return Options(table, **fields)


def stated_output_type(options: Options | None) -> str | None:
    """The output's type, if the options give it."""
    fields = options.fields if options else {}
    return next((fields[name] for name in _OUTPUT_TYPE_FIELDS if name in fields), None)


def output_quantization(name: str, dtype: np.dtype, inputs: Sequence[Value]) -> tuple[float, int] | None:
    """What the format prescribes for the operator, or else that of the first input of the same type."""
    inherited = next((x.quantization for x in inputs if x.dtype == dtype and x.quantization), None)
    if inherited is None or name not in _FIXED_RANGES:
        return inherited
    if dtype == np.int16:
        return 2.0**-15, 0
    low, high = _FIXED_RANGES[name]
    scale = (high - low) / 256
    return scale, int(np.iinfo(dtype).min - low / scale)
