"""What a user can do about a finding that no repair mends."""

from .findings import Finding

_CONVERT = "convert the model again"
_BY_KIND = {
    "invalid": f"The file contradicts itself: {_CONVERT}.",
    "unchecked": "Compare them on your own data with `minirt diff --against micro`, or test on the device.",
    "operator": "Use another layer, or remove it with `minirt.cut` and do its work in the firmware.",
    "type": f"TFLite Micro has the most kernels for int8 and float32: {_CONVERT} to one of those.",
    "hybrid": "Dynamic-range quantization has no exact equivalent: quantize the float model fully, to int8.",
    "indices": f"Cast the indices to int32 in the source model, and {_CONVERT}.",
    "dynamic": f"Make the sizes constants in the source model, and {_CONVERT} with a fixed input shape.",
    "stale_shape": "Mend the other problems first, as they keep the right shape from being worked out.",
    "rank": f"Reshape the data to 4 dimensions or fewer in the source model, and {_CONVERT}.",
    "signature": f"Keep only one signature, and {_CONVERT}.",
    "arithmetic": "See whether your own data is affected with `minirt diff --against micro`.",
    "quantization": "Quantize the float model again, with representative data.",
}
_BY_OPERATOR = {
    ("GELU", "operator"): f"Quantize the model to int8, or use GELU with approximate=True and {_CONVERT}.",
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "state"): (
        "That is harmless if each Invoke starts a new sequence. Otherwise build the firmware with the "
        "reference kernel for this operator."
    ),
}


def advice(finding: Finding) -> str:
    """A sentence or two."""
    if specific := _BY_OPERATOR.get((finding.operator, finding.kind)):
        return specific
    if finding.kernels == "CMSIS-NN":
        return "Build the firmware with the reference kernel for this operator."
    return _BY_KIND.get(finding.kind, f"Do without that option in the source model, and {_CONVERT}.")
