"""A model as C source, with golden inputs and outputs for a test on the device."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..backends.device.c_text import check_identifier, check_includable, comment_text, element_type, elements
from ..schema import validate
from .data.c_arrays import ModelSource, model_bytes, open_model
from .data.ports import Port
from .data.preparation import Preparation
from .data.samples import Samples
from .data.sources import Sources
from .graph.caller import ModelCaller
from .micro import check_micro

ALIGNMENT = 16  # what TFLite Micro asks of a model's bytes

_HEADER = """\
/* Written by minirt export. */
#ifndef {guard}
#define {guard}

#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""
_SOURCE = """\
/* Written by minirt export. */
#include "{header}"
{includes}
#ifdef __cplusplus
#define MINIRT_ALIGNED alignas({alignment})
#else
#define MINIRT_ALIGNED _Alignas({alignment})
#endif

{definitions}"""


@dataclass(frozen=True)
class ExportedModel:
    """Two files that compile as C11 and as C++11."""

    source: str
    header: str
    arrays: dict[str, int]  # each array's name and length; `NAME_len` holds the length in C
    notes: list[str]  # what TFLite Micro will refuse, get wrong or need, and how the inputs were read


def export_model(
    model: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    name: str = "model",
    header_name: str = "model.h",
    backend: str = "auto",
) -> ExportedModel:
    """A model's bytes as the array `NAME_data`. Inputs, or a fill, add `NAME_input_0` and `NAME_output_0`."""
    check_identifier(name)
    check_includable(header_name)
    preparation, opened = preparation or Preparation(), open_model(model)
    validate(opened)
    data = model_bytes(model)
    arrays = {f"{name}_data": ("The .tflite file", "unsigned char", _hexadecimal(data), len(data))}
    notes = check_micro(opened).notes
    if isinstance(inputs, Path | np.ndarray) or inputs or preparation.fill:
        samples = Samples(opened, inputs, preparation, backend, batches=True)
        sample = next(iter(samples))
        notes += samples.notes + sample.notes
        notes += [f"only the first of {len(samples)} samples is exported"] * (len(samples) > 1)
        notes += ["only the first window is exported"] * (sample.count > 1)
        caller, given = ModelCaller(opened, preparation.signature, backend), sample.first
        for side, ports, tensors in (
            ("input", caller.inputs, given),
            ("output", caller.outputs, caller(given)),
        ):
            for position, (port, values) in enumerate(zip(ports, tensors, strict=True)):
                arrays[f"{name}_{side}_{position}"] = _golden(port, values)
    elif preparation != Preparation() or backend != "auto":
        raise ValueError("the options for golden inputs would have no effect: give an INPUT, or --fill")

    declarations, definitions = [], []
    for array, (comment, c_type, body, length) in arrays.items():
        head, size = f"const {c_type} {array}[{max(length, 1)}]", f"const unsigned int {array}_len"
        declarations.append(f"/* {comment} */\nextern {head};\nextern {size};\n")
        definitions.append(f"MINIRT_ALIGNED {head} = {{\n  {body}\n}};\n{size} = {length};\n")
    text = "\n".join(definitions)
    includes = "\n#include <math.h>\n" * any(word in text for word in ("NAN,", "INFINITY,"))
    return ExportedModel(
        _SOURCE.format(header=header_name, includes=includes, alignment=ALIGNMENT, definitions=text),
        _HEADER.format(guard=f"MINIRT_{name.upper()}_H", declarations="\n".join(declarations)),
        {array: length for array, (*_, length) in arrays.items()},
        notes,
    )


def _hexadecimal(data: bytes) -> str:
    rows = (data[start : start + 16].hex(" ") for start in range(0, len(data), 16))
    return "\n  ".join(f"0x{row.replace(' ', ', 0x')}," for row in rows)


def _golden(port: Port, values: np.ndarray) -> tuple[str, str, str, int]:
    """A tensor's comment, C type, initializer and length. The array has the same bytes as the tensor."""
    if values.dtype.kind not in "biufc":
        raise ValueError(f"'{port.name}' holds {port.tensor.type} values, which a C array cannot")
    comment = f"{comment_text(port.name)}: {values.dtype} {list(values.shape)}"
    if port.quantization and port.quantization[0].size == 1:
        comment += f", scale {port.quantization[0]:.9g}, zero point {port.quantization[1]}"
    return comment, element_type(values.dtype), *elements(values)
