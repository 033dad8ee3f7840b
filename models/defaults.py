"""The options and quantization that the builder fills in where the caller gives none."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ops.core.registry import range_quantization
from ..schema import ENUMS, OPTIONS_TABLES, ModelError, Options, type_name
from .values import TensorRef

# Short keywords, and the fields that each stands for. A single number serves every axis.
_SHORT_KEYWORDS = {
    "stride": ("stride_d", "stride_h", "stride_w"),
    "dilation": ("dilation_d_factor", "dilation_h_factor", "dilation_w_factor"),
    "filter": ("filter_height", "filter_width"),
    "activation": ("fused_activation_function",),
}
_OUTPUT_TYPE_FIELDS = ("output_type", "out_type", "out_data_type")


def make_options(
    table: str, keywords: dict[str, Any], inputs: Sequence[TensorRef | None], outputs: int | None, dtype: Any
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
    if "depth_multiplier" in declared and shapes[0] and shapes[1]:
        fields["depth_multiplier"] = shapes[1][-1] // max(shapes[0][-1], 1)
    if "num" in declared and -len(shapes[0]) <= (axis := keywords.get("axis", 0)) < len(shapes[0]):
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


def output_quantization(
    fixed_range: tuple[float, float] | None, dtype: np.dtype, inputs: Sequence[TensorRef]
) -> tuple[float, int] | None:
    """That of the range that the format fixes, or else that of the first input of the same type."""
    inherited = next((x.quantization for x in inputs if x.dtype == dtype and x.quantization), None)
    return range_quantization(fixed_range, dtype) if inherited and fixed_range else inherited
